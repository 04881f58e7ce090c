//! SQLite under the contract, and its journal, index and backups.

use runbus_store::*;

use crate::model::Model;
use crate::rules::{
    commits_all_or_nothing, compacts_closed_runs, keeps_attachments_apart, keeps_tenants_apart,
    matches_the_model,
};

fn reopened(store: Sqlite, directory: &tempfile::TempDir) -> Sqlite {
    drop(store);
    Sqlite::open(directory).unwrap()
}

#[test]
fn a_store_on_disk_keeps_the_contract() {
    for seed in 0..4 {
        let directory = tempfile::tempdir().unwrap();
        matches_the_model(seed, Sqlite::open(&directory).unwrap(), |store| {
            reopened(store, &directory)
        });
    }
    let directory = tempfile::tempdir().unwrap();
    let store = Sqlite::open(&directory).unwrap();
    keeps_tenants_apart(&store);
    commits_all_or_nothing(&store);
}

#[test]
fn a_temporary_store_keeps_the_contract() {
    matches_the_model(4, Sqlite::temporary().unwrap(), |store| store);
    keeps_tenants_apart(&Sqlite::temporary().unwrap());
    commits_all_or_nothing(&Sqlite::temporary().unwrap());
}

#[test]
fn each_attachment_is_stored_apart_from_the_others() {
    keeps_attachments_apart(&Sqlite::temporary().unwrap());
}

#[test]
fn a_compacted_run_reads_as_before_and_leaves_no_rows_behind() {
    let directory = tempfile::tempdir().unwrap();
    let store = Sqlite::open(&directory).unwrap();
    compacts_closed_runs(&store);
    let raw = rusqlite::Connection::open(directory.path().join("runbus.db")).unwrap();
    let count = |table| {
        raw.query_one(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, i64>(0))
    };
    // The two runs that were not compacted have one batch each.
    assert_eq!(["batches", "extents", "segments"].map(|table| count(table).unwrap()), [2, 2, 0]);
}

#[test]
fn an_idle_run_is_found_after_a_restart_however_far_the_log_has_moved_on() {
    let directory = tempfile::tempdir().unwrap();
    let store = Sqlite::open(&directory).unwrap();
    let (mut idle, create_idle) = Model::create("a", "idle");
    let (mut busy, create_busy) = Model::create("a", "busy");
    store.commit(&[create_idle, create_busy, idle.append(3, false)]).unwrap();
    for _ in 0..14 {
        store.commit(&(0..10_000).map(|_| busy.append(0, false)).collect::<Vec<_>>()).unwrap();
        while store.clean_up().unwrap() {}
    }
    store.commit(&[idle.append(1, false), busy.append(1, false)]).unwrap();

    let store = reopened(store, &directory);
    idle.check(&store, 0, 1);
    busy.check(&store, 0, 1);
    let raw = rusqlite::Connection::open(directory.path().join("runbus.db")).unwrap();
    assert!(
        raw.query_one("SELECT indexed_through FROM meta", [], |row| row.get::<_, i64>(0)).unwrap()
            > 60_000
    );
}

#[test]
fn the_schema_has_a_version_and_a_newer_one_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let secret = Sqlite::open(&directory).unwrap().secret();
    assert_eq!(Sqlite::open(&directory).unwrap().secret(), secret);
    assert_ne!(Sqlite::temporary().unwrap().secret(), secret);

    let raw = rusqlite::Connection::open(directory.path().join("runbus.db")).unwrap();
    assert_eq!(raw.pragma_query_value(None, "user_version", |row| row.get(0)), Ok(7));
    raw.pragma_update(None, "user_version", 99).unwrap();
    assert!(matches!(Sqlite::open(&directory), Err(OpenError::TooNew)));
}

#[test]
fn the_wal_outlasts_closing_only_after_a_failure_that_may_have_broken_something() {
    let directory = tempfile::tempdir().unwrap();
    let wal = directory.path().join("runbus.db-wal");
    let store = Sqlite::open(&directory).unwrap();
    let (mut run, create) = Model::create("a", "kept");
    store.commit(&[create, run.append(3, false)]).unwrap();
    let raw = rusqlite::Connection::open(directory.path().join("runbus.db")).unwrap();
    raw.execute_batch("ALTER TABLE settings RENAME TO gone").unwrap();
    let setting = Write::Setting { kind: "any", key: "key".into(), value: None };
    assert!(!store.commit(&[setting]).unwrap_err().is_refusal());
    raw.execute_batch("ALTER TABLE gone RENAME TO settings").unwrap();
    drop(raw);
    store.close();
    assert!(wal.exists());

    let store = Sqlite::open(&directory).unwrap();
    run.check(&store, 0, usize::MAX);
    commits_all_or_nothing(&store);
    store.close();
    assert!(!wal.exists());
}

#[test]
fn after_closing_the_database_needs_no_journal() {
    let directory = tempfile::tempdir().unwrap();
    let store = Sqlite::open(&directory).unwrap();
    let mut run = Model::created_in(&store);
    store.commit(&[run.append(3, false)]).unwrap();
    store.close();
    std::fs::remove_file(directory.path().join("runbus.journal")).unwrap();
    run.check(&Sqlite::open(&directory).unwrap(), 0, usize::MAX);
}

#[test]
fn a_read_opens_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let before = directory.path().join("before");
    let store = Sqlite::open(&before).unwrap();
    let (mut run, create) = Model::create("a", "t");
    store.commit(&[create, run.append(3, false)]).unwrap();
    std::fs::rename(before, directory.path().join("after")).unwrap();
    run.check(&store, 0, usize::MAX);
}

#[test]
fn a_deleted_runs_events_leave_the_journal() {
    let directory = tempfile::tempdir().unwrap();
    let store = Sqlite::open(&directory).unwrap();
    let mut run = Model::created_in(&store);
    store.commit(&[run.append(1, false)]).unwrap();
    let is_in_journal = || {
        let journal = std::fs::read(directory.path().join("runbus.journal")).unwrap();
        String::from_utf8_lossy(&journal).contains(&run.event(1))
    };
    assert!(is_in_journal());
    store.commit(&[Write::DeleteThread(run.key.thread.clone(), None)]).unwrap();
    while store.clean_up().unwrap() {}
    assert!(!is_in_journal());
}

#[test]
fn a_reader_misses_nothing_while_the_journal_is_flushed() {
    let directory = tempfile::tempdir().unwrap();
    let store = Sqlite::open(&directory).unwrap();
    let mut run = Model::created_in(&store);
    let key = run.key.clone();
    let (committed, commits) = std::sync::mpsc::sync_channel(0);
    std::thread::scope(|scope| {
        let store = &store;
        scope.spawn(move || {
            for number in 0..300 {
                store.commit(&[run.append(1, false)]).unwrap();
                committed.send(run.events).unwrap();
                store.commit(&[Model::create("a", &format!("other-{number}")).1]).unwrap();
            }
        });
        for seq in commits {
            assert_eq!(store.batches(&key, seq - 1, 1).unwrap()[0].last_seq, seq);
        }
    });
}

#[test]
fn reads_backups_and_totals_are_whole_while_flushes_go_on_beside_the_commits() {
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("source");
    let store = Sqlite::open(&source).unwrap();
    let (mut runs, creates): (Vec<_>, Vec<_>) =
        ["t1", "t2", "t3"].map(|thread| Model::create("a", thread)).into_iter().unzip();
    store.commit(&creates).unwrap();
    for commit in 0..200 {
        store.commit(&(0..20).map(|at| runs[at % 3].append(2, false)).collect::<Vec<_>>()).unwrap();
        for run in &runs {
            run.check(&store, run.events.saturating_sub(600), 5000);
        }
        if commit % 26 < 2 {
            let copy = directory.path().join(commit.to_string());
            Sqlite::backup(&source, &copy).unwrap();
            runs[0].check(&Sqlite::open(&copy).unwrap(), 0, usize::MAX);
        }
    }
    store.commit(&[runs[0].append(1, true)]).unwrap();
    let totals = store.totals("a").unwrap();
    let sum = |of: fn(&Model) -> u64| runs.iter().map(of).sum();
    assert_eq!((totals.events, totals.stored_bytes), (sum(|run| run.events), sum(|run| run.bytes)));
}

/// Commits enough events that a flush is due.
fn fill_half(store: &Sqlite, run: &mut Model) {
    store.commit(&(0..1900).map(|_| run.append(1, false)).collect::<Vec<_>>()).unwrap();
}

/// Another program's connection, once the store has flushed and so holds no lock.
fn other_program(store: &Sqlite, directory: impl AsRef<std::path::Path>) -> rusqlite::Connection {
    store.tenants().unwrap();
    rusqlite::Connection::open(directory.as_ref().join("runbus.db")).unwrap()
}

#[test]
fn events_are_committed_while_a_flush_is_held_up_and_a_crash_then_loses_none() {
    let directory = tempfile::tempdir().unwrap();
    let [source, crashed] = ["source", "crashed"].map(|name| directory.path().join(name));
    let store = Sqlite::open(&source).unwrap();
    let mut run = Model::created_in(&store);
    let other_writer = other_program(&store, &source);
    other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    fill_half(&store, &mut run);
    store.commit(&[run.append(1, false)]).unwrap();
    Sqlite::backup(&source, &crashed).unwrap();
    drop(other_writer);
    run.check(&Sqlite::open(&crashed).unwrap(), 0, usize::MAX);
    run.check(&store, 0, usize::MAX);
}

#[test]
fn after_a_flush_has_failed_the_store_is_read_whole_and_takes_no_commit_until_it_is_reopened() {
    let directory = tempfile::tempdir().unwrap();
    let [source, crashed] = ["source", "crashed"].map(|name| directory.path().join(name));
    let store = Sqlite::open(&source).unwrap();
    let raw = other_program(&store, &source);
    let refuse =
        "CREATE TRIGGER refuse BEFORE INSERT ON batches BEGIN SELECT raise(ABORT, 'full'); END";
    raw.execute_batch(refuse).unwrap();
    let (mut open, create_open) = Model::create("a", "open");
    let (mut closed, create_closed) = Model::create("a", "closed");
    let writes = [create_open, create_closed, open.append(2, false), closed.append(3, true)];
    store.commit(&writes).unwrap();
    for run in [&open, &closed] {
        run.check(&store, 0, usize::MAX);
    }
    assert_eq!(store.totals("a").unwrap().events, 5);

    let error = store.commit(&[Model::create("a", "later").1]).unwrap_err();
    assert!(error.to_string().contains("full"), "{error}");
    assert!(!error.is_refusal(), "the commit itself was not at fault");
    Sqlite::backup(&source, &crashed).unwrap();
    assert!(store.reopen().is_err());
    raw.execute_batch("DROP TRIGGER refuse").unwrap();
    assert!(store.commit(&[Model::create("a", "later").1]).is_err());
    store.reopen().unwrap();
    let copy = rusqlite::Connection::open(crashed.join("runbus.db")).unwrap();
    copy.execute_batch("DROP TRIGGER refuse").unwrap();
    closed.check(&Sqlite::open(&crashed).unwrap(), 0, usize::MAX);
    store.commit(&[open.append(1, false)]).unwrap();
    open.check(&store, 0, usize::MAX);
    closed.check(&store, 0, usize::MAX);
}

#[test]
fn a_flush_that_was_blocked_is_made_up_for() {
    let directory = tempfile::tempdir().unwrap();
    let store = Sqlite::open(&directory).unwrap();
    let mut run = Model::created_in(&store);
    let other_writer = other_program(&store, &directory);
    other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    fill_half(&store, &mut run);
    // This outlasts the flusher's wait for the lock, and its own.
    assert!(store.reopen().is_err());
    drop(other_writer);
    fill_half(&store, &mut run);
    fill_half(&store, &mut run);
    let crashed = directory.path().join("crashed");
    Sqlite::backup(&directory, &crashed).unwrap();
    run.check(&Sqlite::open(&crashed).unwrap(), 0, usize::MAX);
    store.commit(&[run.append(1, true)]).unwrap();
    run.check(&reopened(store, &directory), 0, usize::MAX);
}

#[test]
fn a_refused_commit_takes_none_of_the_unflushed_ones_with_it_and_never_reaches_the_journal() {
    let directory = tempfile::tempdir().unwrap();
    let [source, crashed] = ["source", "crashed"].map(|name| directory.path().join(name));
    let store = Sqlite::open(&source).unwrap();
    let (mut first, create_first) = Model::create("a", "first");
    let (mut later, create_later) = Model::create("a", "later");
    let (refused, create_refused) = Model::create("a", "refused");
    store.commit(&[create_first.clone(), first.append(2, true)]).unwrap();
    assert!(store.commit(&[create_refused, create_first]).unwrap_err().is_refusal());
    store.commit(&[create_later, later.append(1, false)]).unwrap();
    Sqlite::backup(&source, &crashed).unwrap();
    for store in [store, Sqlite::open(&crashed).unwrap()] {
        first.check(&store, 0, usize::MAX);
        later.check(&store, 0, usize::MAX);
        assert!(refused.record(&store).is_none());
        assert_eq!(store.totals("a").unwrap().threads, 2);
    }
}

#[test]
fn another_program_gets_to_see_a_run_and_to_write_though_nobody_reads_the_store() {
    let directory = tempfile::tempdir().unwrap();
    let store = Sqlite::open(&directory).unwrap();
    Model::created_in(&store);
    let raw = rusqlite::Connection::open(directory.path().join("runbus.db")).unwrap();
    raw.busy_timeout(std::time::Duration::from_secs(30)).unwrap();
    raw.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(raw.query_one("SELECT count(*) FROM runs", [], |row| row.get(0)), Ok(1));
}

#[test]
fn a_backup_of_a_store_in_use_has_every_commit_so_far() {
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("source");
    let copy = directory.path().join("it's a copy");
    let store = Sqlite::open(&source).unwrap();
    let mut run = Model::created_in(&store);
    for _ in 0..300 {
        store.commit(&[run.append(2, false)]).unwrap();
    }
    Sqlite::backup(&source, &copy).unwrap();
    assert!(Sqlite::backup(&source, &copy).is_err());

    let restored = Sqlite::open(&copy).unwrap();
    assert_eq!(restored.secret(), store.secret());
    restored.commit(&[run.append(1, true)]).unwrap();
    run.check(&restored, 0, 1000);
}

#[test]
fn a_directory_with_only_a_part_of_a_store_is_refused_with_the_cause() {
    type Damage<'d> = &'d dyn Fn(&std::path::Path);
    let cut_to = |length| {
        move |file: &std::path::Path| {
            std::fs::File::options().write(true).open(file).unwrap().set_len(length).unwrap()
        }
    };
    let damages: [(Damage<'_>, _); 5] = [
        (&|file| std::fs::rename(file, file.with_file_name("partial")).unwrap(), "cut short"),
        (&|file| std::fs::remove_file(file).unwrap(), "is missing"),
        (&cut_to(0), "truncated"),
        (&cut_to(4096), "has no tables"),
        (&cut_to(8192), "malformed"),
    ];
    let directory = tempfile::tempdir().unwrap();
    let store = Sqlite::open(directory.path().join("data")).unwrap();
    Model::created_in(&store);
    for (damage, cause) in damages {
        let copy = directory.path().join(cause);
        Sqlite::backup(directory.path().join("data"), &copy).unwrap();
        damage(&copy.join("runbus.db"));
        // A refusal must leave nothing behind that lets the next start through.
        for _ in 0..2 {
            let error = Sqlite::open(&copy).err().unwrap().to_string();
            assert!(error.replace(&*copy.to_string_lossy(), "").contains(cause), "{error}");
        }
    }
}

#[test]
fn a_first_start_that_crashed_is_no_obstacle() {
    for statements in ["", "PRAGMA journal_mode = WAL"] {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("lock"), "").unwrap();
        let begun = rusqlite::Connection::open(directory.path().join("runbus.db")).unwrap();
        begun.execute_batch(statements).unwrap();
        drop(begun);
        let store = Sqlite::open(&directory).unwrap();
        Model::created_in(&store).check(&store, 0, usize::MAX);
    }
}
