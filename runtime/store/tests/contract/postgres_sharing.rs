//! A database that runbus shares with other programs: through a pooler, and under a publication.

use std::time::Duration;

use futures::executor::block_on;
use runbus_store::cluster::Wakeup;
use runbus_store::*;

use crate::database::{new_database, psql};
use crate::model::Model;
use crate::pooler::Pooler;
use crate::postgres::answers_as_sqlite_does;
use crate::rules::commits_all_or_nothing;

/// What a backend holds that another client of the pooler could come upon.
const LEFT_BEHIND: &str = "SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')
    UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT pg_listening_channels()
    UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT application_name FROM pg_stat_activity JOIN runbus.nodes ON starts_with(application_name, name)
        WHERE is_polling AND state = 'idle'";

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_behind_a_pooler_hears_wakeups_and_leaves_nothing_on_its_backends() {
    // PgBouncer refuses start-up options, or can be told to drop them.
    for settings in ["", "ignore_startup_parameters = options"] {
        let url = new_database();
        let pooler = Pooler::to(&url, settings);
        let pooled = Postgres::connect(&pooler.url).unwrap();
        commits_all_or_nothing(&pooled);
        let node = pooled.cluster().unwrap();
        let (heard, wakeups) = std::sync::mpsc::channel();
        node.listen(Box::new(move |wakeup| drop(heard.send(wakeup))));
        let mut wakeups = std::iter::from_fn(|| wakeups.recv_timeout(Duration::from_secs(60)).ok());
        assert!(matches!(wakeups.next(), Some(Wakeup::Missed)));

        let direct = Postgres::connect(&url).unwrap();
        // A node learns from its heartbeat that another one polls.
        block_on(direct.cluster().unwrap().membership()).unwrap();
        let mut run = Model::created_in(&direct);
        direct.commit(&[run.append(1, false)]).unwrap();
        assert!(wakeups.any(|it| matches!(it, Wakeup::Runs(ids) if ids.contains(&run.key.id))));
        block_on(direct.cluster().unwrap().send(node.node(), vec![1])).unwrap();
        assert!(wakeups.any(|it| matches!(it, Wakeup::Message(to) if to == node.node())));
        assert_eq!(block_on(node.collect()).unwrap(), [[1]]);

        // The pooler hands its four backends out in turn.
        for _ in 0..8 {
            assert_eq!(psql(&pooler.url, LEFT_BEHIND), "");
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_statement_works_through_a_pooler() {
    let poolers = [(); 2].map(|()| Pooler::to(&new_database(), ""));
    answers_as_sqlite_does(3, &poolers[0].url, &poolers[1].url);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_direct_connection_has_its_settings_from_the_start_and_commits_wait_for_the_disk() {
    let url = new_database();
    let store = Postgres::connect(&format!("{url}?options=-c%20synchronous_commit%3Doff")).unwrap();
    psql(
        &url,
        "ALTER TABLE runbus.settings ADD seen text DEFAULT current_setting('synchronous_commit') || ' ' || current_setting('enable_seqscan')",
    );
    store
        .commit(&[Write::Setting { kind: "k", key: "a".into(), value: Some("b".into()) }])
        .unwrap();
    assert_eq!(psql(&url, "SELECT seen FROM runbus.settings"), "on off");
    let named = "SELECT count(*) > 0 FROM pg_stat_activity JOIN runbus.nodes ON starts_with(application_name, name) WHERE state = 'idle'";
    assert_eq!(
        psql(&url, named),
        "t",
        "only a direct connection has its name between transactions"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_table_has_a_primary_key_so_that_a_publication_harms_nothing() {
    let urls = [(); 2].map(|()| new_database());
    for url in &urls {
        psql(url, "CREATE PUBLICATION everything FOR ALL TABLES");
    }
    answers_as_sqlite_does(4, &urls[0], &urls[1]);
    let keyless =
        "SELECT relname FROM pg_class WHERE relnamespace = 'runbus'::regnamespace AND relkind = 'r'
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)";
    assert_eq!(psql(&urls[0], keyless), "");
}
