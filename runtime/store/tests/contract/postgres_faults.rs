//! A node whose connections fall silent, or whose commits fail.

use std::io::{BufRead, BufReader, Write as _};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::executor::block_on;
use runbus_store::cluster::Wakeup;
use runbus_store::*;

use crate::database::{new_database, psql};
use crate::model::Model;
use crate::pooler::Pooler;
use crate::proxy::Proxy;

/// It bounds a failure, and times nothing.
const TIMEOUT: Duration = Duration::from_secs(60);

fn setting(key: &str, value: &str) -> Write {
    Write::Setting { kind: "k", key: key.into(), value: Some(value.into()) }
}

/// Silences the first connection to carry `marker`: its answers, and its requests from that packet
/// on or from the next.
fn silence_at(proxy: &Proxy, marker: &'static str, passes_marker: bool) {
    let chosen = AtomicUsize::new(usize::MAX);
    proxy.silence(move |packet| {
        let is_first = packet.holds(marker)
            && chosen.compare_exchange(usize::MAX, packet.connection, SeqCst, SeqCst).is_ok();
        chosen.load(SeqCst) == packet.connection && !(is_first && passes_marker)
    });
}

/// The commit is larger than a packet, so its backend is left in the middle of a message, and with
/// the fence's lock.
fn commits_past_a_stranded_backend(url: &str) {
    let proxy = Proxy::to(url);
    let store = Postgres::connect(&proxy.url).unwrap();
    silence_at(&proxy, "marker", true);
    store.commit(&[setting("large", &format!("marker{}", "x".repeat(1 << 20)))]).unwrap();
    assert_eq!(store.settings("k").unwrap().len(), 1);
    assert_eq!(
        psql(
            url,
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL AND backend_type = 'client backend'"
        ),
        "0"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_gets_past_the_backend_that_it_left_behind() {
    commits_past_a_stranded_backend(&new_database());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_gets_past_the_backend_that_it_left_behind_a_pooler() {
    commits_past_a_stranded_backend(&Pooler::to(&new_database(), "").url);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn expelling_a_node_behind_a_pooler_ends_its_own_transaction_and_no_other() {
    let url = new_database();
    let pooler = Pooler::to(&url, "");
    let proxy = Proxy::to(&pooler.url);
    let cut_off = Postgres::connect(&proxy.url).unwrap();
    let other = Postgres::connect(&pooler.url).unwrap();
    let other = other.cluster().unwrap();
    let member = block_on(other.membership()).unwrap().members.remove(0);
    let is_cut = AtomicBool::new(false);
    proxy.silence(move |packet| is_cut.fetch_or(packet.holds("marker"), SeqCst));
    let wait_until = |condition: &str| {
        format!(
            "DO $$ BEGIN FOR turn IN 1..6000 LOOP
                 PERFORM pg_stat_clear_snapshot(); EXIT WHEN {condition}; PERFORM pg_sleep(0.01);
             END LOOP; END $$"
        )
    };
    let is_old = |condition: &str| {
        wait_until(&format!(
            "EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND {condition}
                 AND pid <> pg_backend_pid() AND state_change < clock_timestamp() - interval '1 second')"
        ))
    };

    std::thread::scope(|scope| {
        let large = setting("large", &format!("marker{}", "x".repeat(1 << 20)));
        let committing = scope.spawn(|| cut_off.commit(&[large]));
        // Another program is at work on one of the pooler's backends until the node has gone.
        let bystander = scope
            .spawn(|| psql(&pooler.url, &wait_until("(SELECT count(*) FROM runbus.nodes) = 1")));
        psql(&url, &is_old("backend_xid IS NOT NULL"));
        psql(&url, &is_old("query LIKE 'DO %'"));
        let expelled = block_on(other.expel(&member));
        proxy.silence(|_| false);
        expelled.unwrap();
        assert_eq!(bystander.join().unwrap(), "DO");
        assert!(committing.join().unwrap().unwrap_err().is_transient());
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_whose_answer_is_lost_is_made_once() {
    let url = new_database();
    let proxy = Proxy::to(&url);
    let store = Postgres::connect(&proxy.url).unwrap();
    store.commit(&[setting("first", "1")]).unwrap();
    let count = proxy.connections();
    proxy.silence(move |packet| packet.connection < count && !packet.is_request);
    store.commit(&[setting("second", "2")]).unwrap();
    store.commit(&[setting("third", "3")]).unwrap();
    assert_eq!(psql(&url, "SELECT settings_version FROM runbus.meta"), "3");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn one_silent_connection_has_the_idle_ones_replaced_and_the_listener_comes_back() {
    let proxy = Proxy::to(&new_database());
    let store = Postgres::connect(&proxy.url).unwrap();
    let node = store.cluster().unwrap();
    let (heard, wakeups) = std::sync::mpsc::channel();
    node.listen(Box::new(move |wakeup| drop(heard.send(wakeup))));
    assert!(matches!(wakeups.recv_timeout(TIMEOUT), Ok(Wakeup::Missed)));
    block_on(futures::future::try_join_all((0..8).map(|_| node.active_runs("a", None)))).unwrap();

    proxy.silence_present();
    assert!(matches!(wakeups.recv_timeout(TIMEOUT), Ok(Wakeup::Missed)));
    // A message is never sent twice, so it fails if it is given a silent connection.
    for _ in 0..8 {
        block_on(node.send(node.node(), Vec::new())).unwrap();
    }
    assert!(matches!(wakeups.recv_timeout(TIMEOUT), Ok(Wakeup::Message(_))));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_waits_for_a_lock_keeps_its_connection() {
    let url = new_database();
    let store = Postgres::connect(&url).unwrap();
    let mut holder = Command::new("psql");
    holder.args([&url, "-XAtq"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut holder = holder.spawn().unwrap();
    let waiter =
        "SELECT pid FROM pg_locks WHERE NOT granted AND relation = 'runbus.commits'::regclass
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    // The lock is held for longer than it takes to give up a silent connection.
    let script = format!(
        "BEGIN; LOCK runbus.commits; SELECT 'held';
         DO $$ BEGIN FOR turn IN 1..6000 LOOP EXIT WHEN EXISTS ({waiter}); PERFORM pg_sleep(0.01); END LOOP; END $$;
         {waiter}; DO $$ BEGIN PERFORM pg_sleep(3); END $$; {waiter}; COMMIT;"
    );
    holder.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    let mut lines = BufReader::new(holder.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "held");
    store.commit(&[setting("large", &"x".repeat(8 << 20))]).unwrap();
    let waiters: Vec<String> = lines.collect();
    assert!(holder.wait().unwrap().success());
    assert!(matches!(&waiters[..], [early, late] if early == late), "{waiters:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn notices_whose_answer_was_lost_are_given_again() {
    let url = new_database();
    let proxy = Proxy::to(&url);
    let store = Postgres::connect(&proxy.url).unwrap();
    assert!(store.notices().unwrap().is_empty());
    psql(&url, "INSERT INTO runbus.notices VALUES ('id', NULL, 'left over')");
    proxy.silence(|packet| packet.holds("left over"));
    assert!(store.notices().is_err());
    proxy.silence(|_| false);
    assert_eq!(store.notices().unwrap(), ["left over"]);
    assert!(store.notices().unwrap().is_empty());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_frozen_first_host_is_tried_once() {
    let url = new_database();
    let frozen = Proxy::to(&url);
    frozen.silence(|_| true);
    let both = url.replace('@', &format!("@{},", frozen.address));
    let store = Postgres::connect(&format!("{both}?connect_timeout=1")).unwrap();
    store.commit(&[setting("key", "value")]).unwrap();
    assert_eq!(store.settings("k").unwrap().len(), 1);
    assert_eq!(frozen.connections(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_migration_that_falls_silent_is_sent_again() {
    let proxy = Proxy::to(&new_database());
    silence_at(&proxy, "CREATE SCHEMA", false);
    Postgres::connect(&proxy.url).unwrap().commit(&[setting("key", "value")]).unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn content_that_the_database_turns_down_is_a_refusal_and_harms_no_later_commit() {
    let url = new_database();
    let store = Postgres::connect(&url).unwrap();
    let mut run = Model::created_in(&store);
    psql(&url, "ALTER TABLE runbus.settings ADD CHECK (key <> 'bad')");
    let (mut absent, _) = Model::create("a", "absent");
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(9000).collect();
    let (_, too_long) = Model::create("a", &noise);
    for bad in [setting("bad", "1"), absent.append(1, false), too_long] {
        let error = store.commit(&[setting("lost", "1"), bad]).unwrap_err();
        assert!(error.is_refusal() && !error.is_transient(), "{error}");
        store.commit(&[run.append(1, false)]).unwrap();
    }
    assert_eq!((run.record(&store).unwrap().last_seq, store.settings("k").unwrap()), (3, vec![]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn reopening_leaves_one_lease_and_fails_for_as_long_as_commits_would() {
    let url = new_database();
    let role = url.rsplit('/').next().unwrap();
    psql(&url, &format!("CREATE ROLE {role} LOGIN; GRANT CREATE ON DATABASE {role} TO {role}"));
    let store = Postgres::connect(&url.replace("postgres@", &format!("{role}@"))).unwrap();
    let leases = || psql(&url, "SELECT id FROM runbus.nodes");

    psql(&url, &format!("REVOKE INSERT ON runbus.settings FROM {role}"));
    let failure = store.commit(&[setting("key", "value")]).unwrap_err();
    assert!(!failure.is_refusal() && !failure.is_transient());
    assert!(store.reopen().unwrap_err().to_string().contains("INSERT on settings"));
    assert_eq!(leases(), "");
    psql(&url, &format!("GRANT INSERT ON runbus.settings TO {role}"));

    // This is a lease whose answer was lost.
    store.reopen().unwrap();
    psql(
        &url,
        "INSERT INTO runbus.nodes (name, public_key) SELECT name, public_key FROM runbus.nodes",
    );
    store.reopen().unwrap();
    assert_eq!(leases(), store.cluster().unwrap().node().to_string());
    store.commit(&[setting("key", "value")]).unwrap();

    psql(&url, "UPDATE runbus.version SET number = 99");
    assert!(store.reopen().unwrap_err().to_string().contains("a newer runbus"));
}
