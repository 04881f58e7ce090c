//! PostgreSQL under the contract, and against SQLite. These need `psql`, and `RUNBUS_TEST_POSTGRES`
//! naming a server on which they may make databases.

use futures::executor::block_on;
use jiff::Timestamp;
use runbus_protocol::pieces::{Piece, PieceKey};
use runbus_protocol::types::TokenUsage;
use runbus_protocol::{Head, NodeRow, TreeChange};
use runbus_store::*;
use serde_json::json;
use strum::VariantArray;

use crate::database::{new_database, psql};
use crate::model::Model;
use crate::rules::{
    attachments, commits_all_or_nothing, compacts_closed_runs, keeps_attachments_apart,
    keeps_tenants_apart, matches_the_model, next_compactions,
};

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_keeps_the_contract() {
    let url = new_database();
    matches_the_model(0, Postgres::connect(&url).unwrap(), |_| Postgres::connect(&url).unwrap());
    let store = Postgres::connect(&url).unwrap();
    while store.clean_up().unwrap() {}
    assert_eq!(
        psql(
            &url,
            "SELECT count(*) FROM runbus.batches WHERE run NOT IN (SELECT id FROM runbus.runs)"
        ),
        "0"
    );
    keeps_tenants_apart(&store);
    commits_all_or_nothing(&store);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_attachment_is_stored_apart_from_the_others() {
    keeps_attachments_apart(&Postgres::connect(&new_database()).unwrap());
}

/// While a backup runs, a row's old versions stay, and each append and read would have to pass them
/// all.
#[test]
#[ignore = "needs PostgreSQL"]
fn appending_events_makes_no_new_version_of_the_runs_row() {
    let url = new_database();
    let store = Postgres::connect(&url).unwrap();
    let (mut run, create) = Model::create("a", "t");
    let version = || psql(&url, "SELECT xmin FROM runbus.runs");
    store.commit(&[create]).unwrap();
    let first = version();
    store.commit(&[run.append(2, false)]).unwrap();
    store.commit(&[run.append(1, false), run.append(3, false)]).unwrap();
    assert_eq!((version(), run.record(&store).unwrap().last_seq), (first, 6));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_tail_that_stops_short_says_that_there_is_more() {
    let store = Postgres::connect(&new_database()).unwrap();
    let mut run = Model::created_in(&store);
    store.commit(&(0..600).map(|_| run.append(1, false)).collect::<Vec<_>>()).unwrap();
    let id = run.key.id;
    let tail = |after| {
        let tail = block_on(store.cluster().unwrap().tail(vec![(id, after)])).unwrap().pop()?;
        Some((tail.batches.len(), tail.last_seq, tail.is_closed))
    };
    assert_eq!(tail(0), Some((512, Some(513), false)));
    assert_eq!((tail(512), tail(600)), (Some((88, Some(600), false)), None));
    store.commit(&[run.append(0, true)]).unwrap();
    assert_eq!(tail(600), Some((0, Some(600), true)));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_that_start_together_migrate_once_and_a_newer_layout_is_refused() {
    let url = new_database();
    let secrets: Vec<_> = std::thread::scope(|scope| {
        let starting: Vec<_> =
            (0..6).map(|_| scope.spawn(|| Postgres::connect(&url).unwrap().secret())).collect();
        starting.into_iter().map(|node| node.join().unwrap()).collect()
    });
    assert!(secrets.iter().all(|secret| *secret == secrets[0]));
    assert_eq!(psql(&url, "SELECT number FROM runbus.version"), "6");
    psql(&url, "UPDATE runbus.version SET number = 99");
    assert!(matches!(Postgres::connect(&url), Err(OpenError::TooNew)));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_expelled_node_writes_nothing_and_a_commit_is_never_made_twice() {
    let url = new_database();
    let store = Postgres::connect(&url).unwrap();
    let other = Postgres::connect(&url).unwrap();
    let node = store.cluster().unwrap();
    let (mut run, create) = Model::create("a", "t");
    store.commit(&[create, run.append(1, false)]).unwrap();

    // As if this commit had been made, and its answer lost.
    psql(
        &url,
        &format!("UPDATE runbus.commits SET count = count + 1 WHERE node = {}", node.node()),
    );
    store.commit(&[run.append(1, false)]).unwrap();
    assert_eq!(run.record(&other).unwrap().last_seq, 1);

    let member = block_on(node.membership()).unwrap().members.remove(0);
    block_on(node.renew_lease(Vec::new(), false)).unwrap();
    block_on(other.cluster().unwrap().expel(&member)).unwrap();
    store.commit(&[]).expect("it has renewed its lease since");
    let member = block_on(node.membership()).unwrap().members.remove(0);
    block_on(other.cluster().unwrap().expel(&member)).unwrap();
    assert!(store.commit(&[run.append(1, true)]).unwrap_err().is_transient());
    assert!(block_on(node.claim(&run.key.thread)).is_err());
    assert_eq!((run.record(&other).unwrap().last_seq, other.totals("a").unwrap().runs), (1, 1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_has_failed_to_leave_lets_its_lease_run_out() {
    let url = new_database();
    let store = Postgres::connect(&url).unwrap();
    let node = store.cluster().unwrap();
    psql(&url, "DROP FUNCTION runbus.expel");
    block_on(node.renew_lease(Vec::new(), false)).unwrap();
    assert!(block_on(node.leave()).is_err());
    block_on(node.renew_lease(Vec::new(), false)).unwrap();
    assert_eq!(psql(&url, "SELECT beats FROM runbus.nodes"), "1");
}

/// Text that PostgreSQL cannot hold as it is, and text that looks like its escape.
const NAMES: [&str; 4] = ["plain", "nul\0", "nul\u{1}0", "'; -- é"];
const TENANTS: [&str; 2] = ["default", "b"];

fn any_name(rng: &mut fastrand::Rng) -> String {
    NAMES[rng.usize(..NAMES.len())].to_owned()
}

fn maybe_name(rng: &mut fastrand::Rng) -> Option<String> {
    Some(any_name(rng)).filter(|_| rng.bool())
}

fn maybe_json(rng: &mut fastrand::Rng) -> Option<String> {
    maybe_name(rng).map(|text| json!(text).to_string())
}

/// A random write. Its structs are full literals, so that a new field has to be given values here.
fn any_write(rng: &mut fastrand::Rng, runs: &mut Vec<Model>, at: Timestamp) -> Write {
    let thread = ThreadKey::new(TENANTS[rng.usize(..2)], any_name(rng));
    let open = rng.choice(runs.iter_mut().filter(|run| run.is_open).collect::<Vec<_>>());
    match (rng.u8(..20), open) {
        (0, _) => {
            runs.retain(|run| run.key.thread != thread);
            let tombstone =
                Tombstone { digest: rng.i64(0..2), at, message_digests: vec![rng.u64(..)] };
            Write::DeleteThread(thread, Some(tombstone).filter(|_| rng.bool()))
        }
        (1, _) => Write::Setting { kind: "k", key: any_name(rng), value: maybe_name(rng) },
        (2, _) => {
            let archived = [None, Some(false), Some(true)][rng.usize(..3)];
            let metadata =
                Some([(any_name(rng), maybe_name(rng)), (any_name(rng), maybe_name(rng))].into());
            Write::ChangeThread(
                thread,
                ThreadChange { name: maybe_name(rng), archived, metadata, head: None },
            )
        }
        (3, _) => Write::ChangeTree(thread, any_tree_change(rng).into()),
        (7.., Some(run)) => {
            let closes = rng.u8(..3) == 0;
            let Write::Append(append) = run.append(rng.u64(..3), closes) else { unreachable!() };
            Write::Append(Append { changes: Some(any_changes(rng, closes, at).into()), ..append })
        }
        _ => {
            let (run, create) = Model::create(&thread.tenant, &thread.thread_id);
            let Write::CreateRun(new) = create else { unreachable!() };
            let is_first = runs.iter().all(|other| other.key.thread != thread);
            runs.push(run);
            let record = RunRecord {
                run_id: any_name(rng),
                agent: maybe_name(rng),
                user: maybe_name(rng),
                project: maybe_name(rng),
                status: [RunStatus::Queued, RunStatus::Running][rng.usize(..2)],
                agent_thread_id: maybe_name(rng),
                trace: maybe_name(rng).map(|trace_id| {
                    Box::new(TraceContext { trace_id, is_sampled: true, ..TraceContext::default() })
                }),
                created_at: at,
                calls_back: rng.bool(),
                fingerprint: Some(u64::MAX - rng.u64(..2)),
                ..new.record
            };
            Write::CreateRun(Box::new(NewRun {
                record,
                input: maybe_json(rng),
                opening: maybe_json(rng),
                tree: Some(any_tree_change(rng)).filter(|_| rng.bool()),
                answers: vec![any_name(rng), any_name(rng)],
                // Only a thread's first run brings one.
                agent_thread_id: maybe_name(rng).filter(|_| is_first),
            }))
        }
    }
}

fn any_tree_change(rng: &mut fastrand::Rng) -> TreeChange {
    let count = rng.u32(1..6);
    let node = |node| NodeRow {
        node,
        parent: rng.u32(..node),
        message_id: any_name(rng),
        digest: rng.u64(..),
        message: json!(any_name(rng)).to_string(),
    };
    let nodes = (1..=count).map(node).collect();
    let text = any_name(rng).repeat(rng.usize(1..3) * 100);
    TreeChange {
        pieces: vec![Piece { id: PieceKey::default().id_of(&text), text: text.into() }],
        nodes,
        states: Vec::from_iter(maybe_json(rng).map(|json| (rng.u32(..=count), json))),
        head: Some(Head { node: count, state_node: rng.u32(..=count), is_asking: rng.bool() })
            .filter(|_| rng.bool()),
        title: maybe_name(rng),
    }
}

fn any_changes(rng: &mut fastrand::Rng, closes: bool, at: Timestamp) -> Changes {
    let finding = json!({"seq": 1, "item": 1, "code": "invalid_json", "message": any_name(rng), "action": "flagged", "violation": true});
    // The input is set only when a run is created.
    let kinds = Attachment::VARIANTS.iter().filter(|&&which| which != Attachment::Input);
    let ending = [RunStatus::Finished, RunStatus::Failed][rng.usize(..2)];
    let close = Close {
        at,
        has_begun: rng.bool(),
        is_skipped: rng.bool(),
        last_request: Some(rng.u64(..)),
        unanswered: vec![any_name(rng), any_name(rng)],
        // The stores differ here on purpose: a node returns only notices that no node is
        // delivering.
        notices: Vec::new(),
        // `ledger.rs` checks these.
        charges: Vec::new(),
    };
    Changes {
        findings: vec![serde_json::from_value(finding).unwrap()],
        finding_count: 2,
        attachments: kinds.filter_map(|&which| Some((which, maybe_json(rng)?))).collect(),
        tree: (0..rng.u8(..3)).map(|_| any_tree_change(rng)).collect(),
        state: Some(RunState {
            status: if closes { ending } else { RunStatus::Running },
            error: maybe_name(rng).map(|message| RunFailure { code: maybe_name(rng), message }),
            usage: vec![
                TokenUsage::new().with_input_tokens(rng.u64(..9)).with_model(any_name(rng)),
            ],
        }),
        agent_thread_id: maybe_name(rng),
        close: closes.then_some(close),
    }
}

/// Each store numbers its runs in its own way.
fn without_run_numbers(mut thread: ThreadRecord) -> ThreadRecord {
    thread.position.last_closed_run = 0;
    thread.position.switched_after = 0;
    thread
}

fn tree(store: &dyn Store, thread: &ThreadKey) -> String {
    let ids = store.piece_ids(thread).unwrap();
    let mut pieces = store.pieces(thread, &ids).unwrap();
    pieces.sort_by_key(|piece| piece.id);
    let nodes =
        [NodeSelector::After { node: 1, limit: 3 }, NodeSelector::Upwards { node: 5, limit: 3 }];
    let nodes = nodes.map(|selector| store.nodes(thread, selector));
    let states = [0, 1, 2].map(|node| store.path_state(thread, node));
    format!(
        "{:?}",
        (ids, pieces, nodes, states, store.state_nodes(thread), store.children(thread, &[2, 0, 1]))
    )
}

/// The answer to every question that a store can be asked.
fn everything(store: &dyn Store, runs: &[Model]) -> Vec<String> {
    fn pages<T: std::fmt::Debug>(
        mut filter: Filter,
        list: impl Fn(&Filter) -> runbus_store::Page<T>,
    ) -> String {
        let mut entries = Vec::new();
        filter.limit = Some(3);
        loop {
            let page = list(&filter);
            entries.extend(page.entries);
            filter.cursor = page.next_cursor;
            if filter.cursor.is_none() {
                return format!("{entries:?}");
            }
        }
    }
    let mut settings = store.settings("k").unwrap();
    let mut tenants = store.tenants().unwrap();
    settings.sort();
    tenants.sort();
    let mut replies =
        vec![format!("{settings:?} {tenants:?} {}", store.open_runs().unwrap().len())];
    for (tenant, name) in TENANTS.into_iter().flat_map(|tenant| NAMES.map(|name| (tenant, name))) {
        let thread = ThreadKey::new(tenant, name);
        let mut filters = [(); 11].map(|()| Filter::default());
        filters[1].agent = Some(name.into());
        filters[2].user = Some(name.into());
        filters[3].project = Some(name.into());
        filters[4].thread_id = Some(name.into());
        filters[5].status = Some(RunStatus::Failed);
        filters[6].archived = Some(name == "plain");
        filters[8].metadata = vec![(name.into(), "plain".into())];
        filters[7].since = Timestamp::from_second(60).ok();
        filters[7].until = Timestamp::from_second(130).ok();
        filters[9].is_asking = true;
        filters[10].ended_since = Timestamp::from_second(100).ok();
        for filter in filters {
            replies.push(pages(filter.clone(), |filter| {
                let mut page = store.threads(tenant, filter).unwrap();
                page.entries = page.entries.into_iter().map(without_run_numbers).collect();
                page
            }));
            replies.push(pages(filter, |filter| store.runs(tenant, filter).unwrap()));
        }
        replies.push(format!(
            "{:?}",
            (
                store.thread(&thread).map(|record| record.map(without_run_numbers)),
                tree(store, &thread),
                store.is_retired(&thread),
                store.totals(tenant)
            )
        ));
        replies.push(format!(
            "{:?}",
            (store.projects(tenant, None), store.projects(tenant, Some(name)))
        ));
        replies.push(format!(
            "{:?}",
            NAMES.map(|id| (
                store.is_answered(&thread, id),
                store.run(&thread, RunSelector::Id(id))
            ))
        ));
        replies.push(format!("{:?}", store.run(&thread, RunSelector::Fingerprint(u64::MAX))));
    }
    for digest in 0..2 {
        let mut deleted =
            store.deleted_messages(digest, Timestamp::from_second(60).unwrap()).unwrap();
        deleted.sort_unstable();
        replies.push(format!("{deleted:?}"));
    }
    for Model { key, .. } in runs {
        let number = store.run_number(key).unwrap().unwrap();
        assert_eq!(store.next_run(&key.thread, number - 1).unwrap().unwrap().1.id, key.id);
        let attachments = attachments(store, key);
        replies
            .push(format!("{:?}", (attachments, store.findings(key), store.read(key, 0, 1 << 20))));
    }
    replies
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_compacted_run_reads_as_before() {
    compacts_closed_runs(&Postgres::connect(&new_database()).unwrap());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn both_stores_and_a_transferred_copy_answer_every_question_alike() {
    for seed in 0..3 {
        answers_as_sqlite_does(seed, &new_database(), &new_database());
    }
}

/// Makes random writes to SQLite and to the database at `written_url`, copies SQLite to `url`, and
/// compares all three.
pub fn answers_as_sqlite_does(seed: u64, written_url: &str, url: &str) {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let mut runs = Vec::new();
    let sqlite = Sqlite::temporary().unwrap();
    let postgres = Postgres::connect(written_url).unwrap();
    for step in 0..40 {
        let at = |nth: i64| Timestamp::from_second(4 * step + nth).unwrap();
        let writes: Vec<Write> = (0..4).map(|nth| any_write(rng, &mut runs, at(nth))).collect();
        sqlite.commit(&writes).and(postgres.commit(&writes)).unwrap();
    }
    sqlite.commit(&[next_compactions(&sqlite)]).unwrap();
    let copied = Postgres::transfer(&sqlite, url).unwrap();
    assert_eq!(copied.runs, runs.len() as u64);
    assert!(Postgres::transfer(&sqlite, url).unwrap_err().to_string().contains("in use"));
    let copy = Postgres::connect(url).unwrap();
    assert_eq!(copy.secret(), sqlite.secret());
    let closed = runs.iter().filter(|run| !run.is_open).count();
    assert_eq!(copy.uncompacted(1000).unwrap().len(), closed);
    copy.commit(&[next_compactions(&copy)]).unwrap();
    let expected = everything(&sqlite, &runs);
    assert!(!expected.concat().contains("Err("));
    for store in [&postgres, &copy] {
        for (reply, expected) in everything(store, &runs).iter().zip(&expected) {
            assert_eq!(reply, expected, "seed {seed}");
        }
        let names = TENANTS.map(Into::into);
        let stored = block_on(store.cluster().unwrap().stored_bytes(&names)).unwrap();
        assert_eq!(stored, TENANTS.map(|tenant| store.totals(tenant).unwrap().stored_bytes));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_copy_of_the_settings_is_told_the_latest_changes_or_else_to_read_all() {
    let store = Postgres::connect(&new_database()).unwrap();
    let set = |kind, key: &str, value: Option<&str>| Write::Setting {
        kind,
        key: key.into(),
        value: value.map(Into::into),
    };
    let changed = |version| {
        let mut changed = store.changed_settings("k", version).unwrap().changed?;
        changed.sort();
        Some(changed)
    };
    store.commit(&[set("k", "old", Some("1")), set("k", "gone", Some("2"))]).unwrap();
    assert_eq!(
        store.changed_settings("k", None).unwrap(),
        SettingChanges { version: 2, changed: None }
    );
    assert_eq!((changed(Some(2)), changed(Some(3))), (Some(vec![]), None));

    store.commit(&[set("k", "gone", None), set("k", "new", Some("3"))]).unwrap();
    store.commit(&Vec::from_iter((0..4094).map(|_| set("other", "key", Some("4"))))).unwrap();
    assert_eq!(
        changed(Some(2)),
        Some(vec![("gone".into(), None), ("new".into(), Some("3".into()))])
    );
    assert_eq!(changed(Some(1)), None);
}
