//! The usage ledger and users' accounts, against a plain list of charges.

use std::collections::BTreeMap;

use jiff::Timestamp;
use runbus_protocol::TreeChange;
use runbus_protocol::types::TokenUsage;
use runbus_store::*;
use strum::VariantArray;

use crate::database::new_database;
use crate::model::Model;

const TENANTS: [&str; 2] = ["a", "b"];
const NAMES: [&str; 4] = ["Zoe", "ada", "nul\0", "'; -- é"];
const HOUR: i64 = 3_600_000;

/// One charge, with all that it can be grouped by.
struct Line {
    at: Timestamp,
    row: UsageRow,
}

#[derive(Default)]
struct Books {
    lines: Vec<Line>,
    /// Each thread's user and size.
    threads: Vec<(ThreadKey, Option<String>, u64)>,
}

fn maybe_name(rng: &mut fastrand::Rng) -> Option<String> {
    NAMES.get(rng.usize(..=NAMES.len())).map(|name| (*name).to_owned())
}

/// Within four days, and often just at midnight.
fn any_time(rng: &mut fastrand::Rng) -> Timestamp {
    Timestamp::from_millisecond(rng.i64(1..16) * 6 * HOUR + rng.i64(-1..=1)).unwrap()
}

impl Books {
    /// The writes for a whole run on a new thread.
    fn add_run(&mut self, rng: &mut fastrand::Rng, thread_id: &str) -> [Write; 2] {
        let tenant = TENANTS[rng.usize(..2)];
        let (mut run, mut create) = Model::create(tenant, thread_id);
        let Write::CreateRun(new) = &mut create else { unreachable!() };
        new.record.user = maybe_name(rng);
        new.record.agent = maybe_name(rng);
        new.input = Some("{}".into());
        new.tree = Some(TreeChange { states: vec![(0, "[1]".into())], ..TreeChange::default() });
        let mut usage = vec![TokenUsage::new(); rng.usize(..3)];
        for entry in &mut usage {
            entry.model = maybe_name(rng);
            entry.input_tokens = Some(rng.u64(..100));
            entry.reasoning_tokens = Some(rng.u64(..100));
        }
        let at = any_time(rng);
        let charges = Charge::for_run(&usage, true);
        for Charge { model, counts } in charges.clone() {
            let row = UsageRow {
                tenant: Some(tenant.into()),
                day: Some(Day::of(at)),
                user: new.record.user.clone(),
                agent: new.record.agent.clone(),
                model: Some(model).filter(|model| !model.is_empty()),
                counts,
            };
            self.lines.push(Line { at, row });
        }
        let Write::Append(mut append) = run.append(2, true) else { unreachable!() };
        append.changes.get_or_insert_default().close =
            Some(Close { at, charges, ..Close::default() });
        self.threads.push((
            run.key.thread,
            new.record.user.clone(),
            run.bytes + new.bytes() as u64,
        ));
        [create, Write::Append(append)]
    }

    fn erase(&mut self, user: &UserKey) -> Vec<Write> {
        let name = Some(user.user.to_string());
        for Line { row, .. } in &mut self.lines {
            if row.tenant.as_deref() == Some(&user.tenant) && row.user == name {
                row.user = None;
            }
        }
        let own = self
            .threads
            .extract_if(.., |(key, owner, _)| key.tenant == user.tenant && *owner == name);
        let erasure = Erasure { user: user.clone(), agent_threads: Vec::new(), notice: None };
        own.map(|(key, ..)| Write::DeleteThread(key, None))
            .chain([Write::EraseUser(erasure.into())])
            .collect()
    }

    /// The runs, unknown runs, total tokens and reasoning tokens of each group, by its keys.
    fn sums(&self, tenant: Option<&str>, query: &UsageQuery) -> Vec<(Vec<String>, [u64; 4])> {
        let mut sums: BTreeMap<_, [u64; 4]> = BTreeMap::new();
        if query.group_by.is_empty() {
            sums.insert(Vec::new(), [0; 4]);
        }
        for Line { at, row } in &self.lines {
            let wanted =
                [(&query.user, &row.user), (&query.agent, &row.agent), (&query.model, &row.model)];
            if wanted.iter().all(|(wanted, actual)| wanted.is_none() || wanted == actual)
                && tenant.is_none_or(|tenant| row.tenant.as_deref() == Some(tenant))
                && query.since.is_none_or(|since| *at >= since)
                && query.until.is_none_or(|until| *at < until)
            {
                let (keys, figures) = brief(query, row);
                for (sum, figure) in sums.entry(keys).or_default().iter_mut().zip(figures) {
                    *sum += figure;
                }
            }
        }
        sums.into_iter().collect()
    }

    fn check(&self, store: &dyn Store, rng: &mut fastrand::Rng) {
        for _ in 0..60 {
            let mut group_by = UsageKey::VARIANTS.to_vec();
            rng.shuffle(&mut group_by);
            group_by.truncate(rng.usize(..4));
            let query = UsageQuery {
                user: maybe_name(rng).filter(|_| rng.u8(..4) == 0),
                agent: maybe_name(rng).filter(|_| rng.u8(..4) == 0),
                model: maybe_name(rng).filter(|_| rng.u8(..4) == 0),
                since: Some(any_time(rng)).filter(|_| rng.bool()),
                until: Some(any_time(rng)).filter(|_| rng.bool()),
                group_by,
                ..UsageQuery::default()
            };
            let tenant = TENANTS.get(rng.usize(..3)).copied();
            let rows = store.usage(tenant, &query).unwrap();
            let rows: Vec<_> = rows.iter().map(|row| brief(&query, row)).collect();
            assert_eq!(rows, self.sums(tenant, &query), "{tenant:?} {query:?}");
        }
        let day = Day::of(any_time(rng));
        for tenant in TENANTS {
            self.check_users(store, tenant, day);
        }
    }

    fn check_users(&self, store: &dyn Store, tenant: &str, day: Day) {
        let tokens_of = |user: Option<&str>| {
            let since = Some(day.start());
            let until = Some(day.end());
            let query =
                UsageQuery { user: user.map(Into::into), since, until, ..UsageQuery::default() };
            self.sums(Some(tenant), &query)[0].1[2]
        };
        assert_eq!(store.tokens_on(tenant, day).unwrap(), tokens_of(None));
        let users = store.users(tenant, UserSelector::After { name: "", limit: 9 }, day).unwrap();
        let mut expected = BTreeMap::new();
        let charged = self.lines.iter().filter(|line| line.row.tenant.as_deref() == Some(tenant));
        for user in charged.filter_map(|line| line.row.user.clone()) {
            let own = self
                .threads
                .iter()
                .filter(|(key, owner, _)| *key.tenant == *tenant && *owner == Some(user.clone()));
            let sizes: Vec<u64> = own.map(|(.., bytes)| *bytes).collect();
            let tokens = tokens_of(Some(&user));
            let totals = UserTotals {
                user,
                threads: sizes.len() as u64,
                stored_bytes: sizes.iter().sum(),
                tokens,
            };
            expected.insert(totals.user.clone(), totals);
        }
        assert_eq!(users, Vec::from_iter(expected.into_values()));
        assert_eq!(
            store.users(tenant, UserSelector::Named(&NAMES.map(Into::into)), day).unwrap(),
            users
        );
        let after_first = UserSelector::After { name: &users[0].user, limit: 1 };
        assert_eq!(store.users(tenant, after_first, day).unwrap(), users[1..2]);
    }
}

fn brief(query: &UsageQuery, row: &UsageRow) -> (Vec<String>, [u64; 4]) {
    let value_of = |key: &UsageKey| match key {
        UsageKey::Tenant => row.tenant.clone(),
        UsageKey::Day => row.day.map(|day| day.start().to_string()),
        UsageKey::User => row.user.clone(),
        UsageKey::Agent => row.agent.clone(),
        UsageKey::Model => row.model.clone(),
    };
    let UsageCounts { runs, unknown_runs, total_tokens, reasoning_tokens, .. } = row.counts;
    let keys = query.group_by.iter().map(|key| value_of(key).unwrap_or_default()).collect();
    (keys, [runs, unknown_runs, total_tokens, reasoning_tokens])
}

/// Makes random runs, deletions and erasures, each through any of the `nodes`.
fn fill(nodes: &[&dyn Store], books: &mut Books, rng: &mut fastrand::Rng) {
    for _ in 0..100 {
        let writes = match rng.u8(..40) {
            0 => books.erase(&UserKey::new(TENANTS[rng.usize(..2)], NAMES[rng.usize(..2)])),
            1..6 if !books.threads.is_empty() => {
                let (key, ..) = books.threads.swap_remove(rng.usize(..books.threads.len()));
                vec![Write::DeleteThread(key, None)]
            }
            _ => {
                let thread_id = rng.u64(..).to_string();
                books.add_run(rng, &thread_id).into()
            }
        };
        nodes[rng.usize(..nodes.len())].commit(&writes).unwrap();
    }
}

/// An account stays for as long as a thread or an agent's id of the user does.
fn erases_a_user_last(store: &dyn Store) {
    let user = UserKey::new("c", "ada\0");
    let (run, mut create) = Model::create("c", "t");
    let Write::CreateRun(new) = &mut create else { unreachable!() };
    new.record.user = Some(user.user.to_string());
    let ids = NAMES.map(|name| AgentThread { agent: "agent".into(), thread_id: name.into() });
    let keep = Write::KeepAgentThreads(user.clone(), ids.to_vec());
    store.commit(&[create, keep.clone(), keep]).unwrap();
    let erase = |agent_threads: Vec<AgentThread>| {
        let erasure = Erasure { user: user.clone(), agent_threads, notice: None };
        store.commit(&[Write::EraseUser(erasure.into())]).unwrap();
        let everyone = UserSelector::After { name: "", limit: 9 };
        (
            store.agent_threads(&user, 9).unwrap().len(),
            store.users("c", everyone, Day::default()).unwrap().len(),
        )
    };
    assert_eq!(erase(store.agent_threads(&user, 1).unwrap()), (3, 1));
    store.commit(&[Write::DeleteThread(run.key.thread, None)]).unwrap();
    assert_eq!(erase(store.agent_threads(&user, 2).unwrap()), (1, 1));
    assert_eq!(erase(ids.to_vec()), (0, 0));
}

#[test]
fn sqlite_adds_up_as_the_list_does_also_after_a_restart() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let directory = tempfile::tempdir().unwrap();
    let mut books = Books::default();
    for _ in 0..2 {
        let store = Sqlite::open(&directory).unwrap();
        fill(&[&store], &mut books, rng);
        books.check(&store, rng);
    }
    erases_a_user_last(&Sqlite::temporary().unwrap());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_transferred_ledger_goes_on_through_nodes_that_come_and_go() {
    let rng = &mut fastrand::Rng::with_seed(2);
    let url = new_database();
    let mut books = Books::default();
    let sqlite = Sqlite::temporary().unwrap();
    fill(&[&sqlite], &mut books, rng);
    Postgres::transfer(&sqlite, &url).unwrap();
    for _ in 0..2 {
        let nodes = [(); 2].map(|()| Postgres::connect(&url).unwrap());
        books.check(&nodes[0], rng);
        fill(&[&nodes[0], &nodes[1]], &mut books, rng);
        books.check(&nodes[1], rng);
        for node in nodes {
            futures::executor::block_on(node.cluster().unwrap().leave()).unwrap();
        }
    }
    let most = "SELECT max(count) FROM (SELECT count(*) FROM runbus.accounts GROUP BY tenant, name) AS each";
    assert_eq!(crate::database::psql(&url, most), "2");
    erases_a_user_last(&Postgres::connect(&url).unwrap());
}
