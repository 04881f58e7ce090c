//! What holds of validation for every stream.

use runbus_protocol::{Action, Ending, Limits, Pipeline, Validation};

use crate::generate::{self, Case};
use crate::served::*;

#[test]
fn whatever_is_sent_a_client_accepts_the_output_and_holds_the_same_thread() {
    for seed in seeds() {
        let case = generate::any(seed);
        for served in [repair(&case), strict(&case)] {
            let read = read(baseline(&case), &served.events, Limits::default());
            assert_eq!(read, Ok(served.thread), "seed {seed}");
        }
    }
}

#[test]
fn a_stream_that_is_stopped_at_any_point_is_whole() {
    let failure = Ending::Failed { code: "lost".into(), message: "the agent was lost".into() };
    for seed in seeds() {
        let case = generate::any(seed);
        for ending in [Ending::Cancelled, failure.clone()] {
            let validation = [Validation::Repair, Validation::Strict][seed as usize / 4 % 2];
            let mut pipeline = Pipeline::new(settings(validation), baseline(&case), "made");
            push_all(&mut pipeline, &case.items[..seed as usize % case.items.len()]);
            pipeline.end(ending);
            let served = finish(pipeline, &[]);
            let read = read(baseline(&case), &served.events, Limits::default());
            assert_eq!(read, Ok(served.thread), "seed {seed}");
        }
    }
}

#[test]
fn a_run_that_is_cut_off_never_ends_as_a_success() {
    for seed in seeds() {
        let mut case = generate::orderly(seed);
        case.items.truncate(seed as usize % case.items.len());
        assert_eq!(repair(&case).last()["code"], "stream_truncated", "seed {seed}");
    }
}

#[test]
fn repairing_twice_changes_nothing_more() {
    for seed in seeds() {
        let case = generate::any(seed);
        let once = repair(&case);
        let twice = repair(&Case { items: once.events.clone(), ..case });
        assert_eq!(twice.events, once.events, "seed {seed}: {:?}", twice.findings);
        assert!(!twice.has(Action::Repaired), "seed {seed}: {:?}", twice.findings);
    }
}

#[test]
fn a_clean_stream_keeps_its_meaning_and_has_no_findings() {
    for seed in seeds() {
        let case = generate::orderly(seed);
        let meant = read(baseline(&case), &case.items, Limits::default()).unwrap();
        let served = repair(&case);
        assert_eq!((served.findings, served.thread), (vec![], meant), "seed {seed}");
    }
}

#[test]
fn a_clean_stream_without_chunks_keeps_its_bytes() {
    for seed in seeds() {
        let mut case = generate::orderly(seed);
        case.items.retain(|item| !item.contains("_CHUNK"));
        for item in case.items.iter_mut() {
            *item = item.replacen('{', "{ ", 1);
        }
        assert_eq!(repair(&case).events, case.items, "seed {seed}");
        assert_eq!(strict(&case).events, case.items, "seed {seed}");
    }
}

#[test]
fn strict_takes_just_what_a_client_takes_and_changes_no_meaning() {
    for seed in seeds() {
        let case = generate::tangled(seed);
        let served = strict(&case);
        assert!(!served.has(Action::Repaired), "seed {seed}");
        match read(baseline(&case), &case.items, Limits::default()) {
            Ok(meant) => assert_eq!(
                (served.has(Action::Refused), served.thread),
                (false, meant),
                "seed {seed}"
            ),
            Err(_) => assert!(served.has(Action::Refused), "seed {seed}"),
        }
    }
}

#[test]
fn whatever_strict_refuses_is_a_finding_in_repair() {
    for seed in seeds() {
        let case = generate::any(seed);
        let strict = strict(&case);
        let repaired = repair(&case);
        assert!(
            !strict.has(Action::Refused) || !repaired.findings.is_empty(),
            "seed {seed}: {:?}",
            strict.findings
        );
    }
}
