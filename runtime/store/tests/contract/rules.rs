//! The checks that every store must pass.

use runbus_store::*;
use strum::VariantArray;

use crate::model::Model;

/// Makes random commits, deletions and restarts. `restart` returns the store as a new process would
/// find it.
pub fn matches_the_model<S: Store>(seed: u64, mut store: S, restart: impl Fn(S) -> S) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut runs = Vec::<Model>::new();
    for step in 0..120 {
        let mut writes = Vec::new();
        if runs.len() < 3 || rng.u8(..8) == 0 {
            let (run, create) = Model::create(["a", "b"][rng.usize(..2)], &format!("t{step}"));
            runs.push(run);
            writes.push(create);
        }
        for _ in 0..rng.usize(..60) {
            let at = rng.usize(..runs.len());
            if runs[at].is_open {
                writes.push(runs[at].append(rng.u64(..4), rng.u16(..600) == 0));
            }
        }
        let mut deleted = None;
        if runs.len() > 1 && rng.u8(..25) == 0 {
            let run = deleted.insert(runs.swap_remove(rng.usize(..runs.len())));
            writes.push(Write::DeleteThread(run.key.thread.clone(), None));
        }
        store.commit(&writes).unwrap();
        match rng.u8(..20) {
            0 => store = restart(store),
            1..5 => while store.clean_up().unwrap() && rng.bool() {},
            5..8 => store.commit_upkeep(&next_compactions(&store)).unwrap(),
            _ => {}
        }

        if let Some(run) = deleted {
            assert!(run.record(&store).is_none());
            assert!(<dyn Store>::read(&store, &run.key, 0, 1).unwrap().is_empty());
        }
        let run = &runs[rng.usize(..runs.len())];
        run.check(&store, rng.u64(..=run.events), rng.usize(1..5000));
        let own = || runs.iter().filter(|other| other.key.thread.tenant == run.key.thread.tenant);
        let totals = store.totals(&run.key.thread.tenant).unwrap();
        let want = (
            own().count() as u64,
            own().map(|run| run.events).sum(),
            own().map(|run| run.bytes).sum(),
        );
        assert_eq!((totals.runs, totals.events, totals.stored_bytes), want, "seed {seed}");
    }
    assert_eq!(store.open_runs().unwrap().len(), runs.iter().filter(|run| run.is_open).count());
}

pub fn keeps_tenants_apart(store: &dyn Store) {
    let (mut run, create) = Model::create("a", "t");
    store.commit(&[create, run.append(1, false)]).unwrap();
    for step in 0..3 {
        let write = if run.is_open { run.append(1, step == 1) } else { next_compactions(store) };
        store.commit(&[write]).unwrap();
        let mut key = run.key.clone();
        key.thread = ThreadKey::new("b", "t");
        assert!(store.read(&key, 0, 1000).unwrap().is_empty());
        assert!(store.run(&key.thread, RunSelector::Id(&key.id.to_string())).unwrap().is_none());
        assert!(store.thread(&key.thread).unwrap().is_none());
    }
}

pub fn commits_all_or_nothing(store: &dyn Store) {
    let (mut run, create) = Model::create("a", "whole");
    store.commit(&[create]).unwrap();
    let (mut never_created, _) = Model::create("a", "absent");
    assert!(store.commit(&[run.append(2, false), never_created.append(1, false)]).is_err());
    assert_eq!(run.record(store).unwrap().last_seq, 0);
    assert!(store.read(&run.key, 0, 1000).unwrap().is_empty());

    let (mut closed, create) = Model::create("a", "closed");
    store.commit(&[create, closed.append(1, true)]).unwrap();
    assert!(store.commit(&[closed.append(1, false)]).is_err());
    assert_eq!(closed.record(store).unwrap().last_seq, 1);
}

/// One step for each run that has yet to be compacted.
pub fn next_compactions(store: &dyn Store) -> Write {
    let found = store.uncompacted(1000).unwrap();
    Write::Compact(found.iter().map(|run| store.compaction(run).unwrap()).collect())
}

pub fn compacts_closed_runs(store: &dyn Store) {
    let (mut long, create_long) = Model::create("a", "long");
    let (mut bulk, create_bulk) = Model::create("a", "bulk");
    let (mut empty, create_empty) = Model::create("a", "empty");
    store.commit(&[create_long, create_bulk, create_empty]).unwrap();
    store.commit(&(0..3000).map(|nth| long.append(nth % 5, false)).collect::<Vec<_>>()).unwrap();
    assert_eq!(store.uncompacted(10).unwrap(), [], "open runs are left alone");
    store.commit(&[long.append(0, true), bulk.append(4000, true), empty.append(0, true)]).unwrap();
    let totals = store.totals("a").unwrap();

    let mut steps = Vec::new();
    while !store.uncompacted(1).unwrap().is_empty() {
        steps.push(next_compactions(store));
        // Another node may have made the same steps, and commit them at any later time.
        store.commit(&steps).unwrap();
        long.check(store, 0, 100_000);
        long.check(store, long.events / 2, usize::MAX);
    }
    assert_eq!(steps.len(), 3);
    assert_eq!(store.batches(&long.key, 0, 1).unwrap(), []);
    assert_eq!(store.read(&long.key, 0, usize::MAX).unwrap().len(), 2400);
    assert!(store.segment(&bulk.key, 0).unwrap().is_none());
    bulk.check(store, 0, 1);
    assert_eq!(store.totals("a").unwrap(), totals);

    store.commit(&[Write::DeleteThread(long.key.thread.clone(), None)]).unwrap();
    store.commit(&steps).unwrap();
    assert_eq!(store.read(&long.key, 0, 1).unwrap(), []);
}

pub fn keeps_attachments_apart(store: &impl Store) {
    let (mut run, create_run) = Model::create("a", "attached");
    let (other, create_other) = Model::create("a", "attached");
    store.commit(&[create_run, create_other]).unwrap();
    let mut expected = vec![None; Attachment::VARIANTS.len()];
    // Each kind is set and then replaced, and neither step may change another kind.
    for version in 0..2 {
        for (position, &which) in Attachment::VARIANTS.iter().enumerate() {
            let json = format!(r#"["{which:?}",{version}]"#);
            let Write::Append(mut append) = run.append(0, false) else { unreachable!() };
            append.changes.get_or_insert_default().attachments.push((which, json.clone()));
            store.commit(&[Write::Append(append)]).unwrap();
            expected[position] = Some(json);
            assert_eq!(attachments(store, &run.key), expected);
        }
    }
    assert!(attachments(store, &other.key).iter().all(Option::is_none));

    store.commit(&[run.append(0, true)]).unwrap();
    for (&which, before) in Attachment::VARIANTS.iter().zip(expected) {
        let expected = match which {
            Attachment::Input | Attachment::Opening => before,
            Attachment::ResumeState | Attachment::Checkpoint | Attachment::Handover => None,
        };
        assert_eq!(store.attachment(&run.key, which).unwrap(), expected, "{which:?}, once closed");
    }
}

/// A run's attachment of each kind.
pub fn attachments(store: &dyn Store, run: &RunKey) -> Vec<Option<String>> {
    Attachment::VARIANTS.iter().map(|&which| store.attachment(run, which).unwrap()).collect()
}
