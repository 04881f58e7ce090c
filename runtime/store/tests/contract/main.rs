//! What every store must do, checked against a plain model, and what SQLite must do besides.

#[path = "../../../../tests/hub/support/database.rs"]
mod database;
mod postgres;

use jiff::Timestamp;
use runbus_protocol::sse::{self, Frames};
use runbus_store::RunRecord;
use runbus_store::*;
use runbus_store::{OpenError, Sqlite};
use uuid::Uuid;

/// A run as the store should have it.
struct Model {
    key: RunKey,
    events: u64,
    offset: u64,
    bytes: u64,
    is_open: bool,
}

impl Model {
    fn create(tenant: &str, thread_id: &str) -> (Self, Write) {
        let mut new = NewRun::default();
        (new.record.id, new.record.tenant) = (Uuid::now_v7(), tenant.into());
        (new.record.thread_id, new.record.run_id) = (thread_id.into(), "r".into());
        let model =
            Self { key: RunKey::from(&new.record), events: 0, offset: 0, bytes: 0, is_open: true };
        (model, Write::CreateRun(Box::new(new)))
    }

    fn event(&self, seq: u64) -> String {
        format!(r#"{{"type":"CUSTOM","name":"{}","value":{seq}}}"#, self.key.id)
    }

    fn append(&mut self, count: u64, closes: bool) -> Write {
        let mut frames = Vec::new();
        for seq in self.events + 1..=self.events + count {
            sse::write_frame(&mut frames, Some(seq), &self.event(seq));
        }
        (self.events, self.offset, self.is_open) = (self.events + count, self.offset + 1, !closes);
        self.bytes += frames.len() as u64;
        let batch = Batch::new(Frames::from_written(frames), self.events, Timestamp::UNIX_EPOCH);
        let mut append = Append::new(self.key.clone(), batch, self.offset);
        if closes {
            append.changes.get_or_insert_default().close = Some(Close::default());
        }
        Write::Append(append)
    }

    fn record(&self, store: &impl Store) -> Option<RunRecord> {
        store.run(&self.key.thread, RunSelector::Id(&self.key.id.to_string())).unwrap()
    }

    fn check(&self, store: &impl Store, after: u64, max_bytes: usize) {
        let record = self.record(store).unwrap();
        assert_eq!(
            (record.last_seq, record.next_offset, record.ended_at.is_none()),
            (self.events, self.offset, self.is_open)
        );
        let mut reached = after;
        while reached < self.events {
            let batches = store.read(&self.key, reached, max_bytes).unwrap();
            assert!(!batches.is_empty(), "the events after {reached} are missing");
            for batch in batches {
                for frame in batch.frames.after(reached).iter() {
                    reached += 1;
                    assert_eq!((frame.seq, frame.json), (Some(reached), &*self.event(reached)));
                }
                assert_eq!(batch.last_seq, reached);
            }
        }
        assert!(store.read(&self.key, self.events, max_bytes).unwrap().is_empty());
    }
}

/// Random commits, deletions and restarts. `restart` gives the store as a new process would find it.
fn matches_the_model<S: Store>(seed: u64, mut store: S, restart: impl Fn(S) -> S) {
    let (rng, mut runs) = (&mut fastrand::Rng::with_seed(seed), Vec::<Model>::new());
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
        let deleted = (runs.len() > 1 && rng.u8(..25) == 0)
            .then(|| runs.swap_remove(rng.usize(..runs.len())));
        writes.extend(deleted.as_ref().map(|run| Write::DeleteThread(run.key.thread.clone())));
        store.commit(&writes).unwrap();
        match rng.u8(..20) {
            0 => store = restart(store),
            1..5 => while store.clean_up().unwrap() && rng.bool() {},
            _ => {}
        }

        assert!(
            deleted.is_none_or(|run| run.record(&store).is_none()
                && store.read(&run.key, 0, 1).unwrap().is_empty())
        );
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

fn keeps_tenants_apart(store: &impl Store) {
    let (mut run, create) = Model::create("a", "t");
    store.commit(&[create, run.append(1, false)]).unwrap();
    for closes in [false, true] {
        store.commit(&[run.append(1, closes)]).unwrap();
        let mut key = run.key.clone();
        key.thread = ThreadKey::new("b", "t");
        assert!(store.read(&key, 0, 1000).unwrap().is_empty());
        assert!(store.run(&key.thread, RunSelector::Id(&key.id.to_string())).unwrap().is_none());
        assert!(store.thread(&key.thread).unwrap().is_none());
    }
}

fn commits_all_or_nothing(store: &impl Store) {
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

fn reopened(store: Sqlite, directory: &tempfile::TempDir) -> Sqlite {
    drop(store);
    Sqlite::open(directory).unwrap()
}

#[test]
fn sqlite_on_disk_keeps_the_contract() {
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
fn temporary_sqlite_keeps_the_contract() {
    matches_the_model(4, Sqlite::temporary().unwrap(), |store| store);
    keeps_tenants_apart(&Sqlite::temporary().unwrap());
    commits_all_or_nothing(&Sqlite::temporary().unwrap());
}

#[test]
fn an_idle_run_is_found_after_a_restart_however_far_the_log_has_moved_on() {
    let directory = tempfile::tempdir().unwrap();
    let store = Sqlite::open(&directory).unwrap();
    let ((mut idle, create_idle), (mut busy, create_busy)) =
        (Model::create("a", "idle"), Model::create("a", "busy"));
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
    assert_eq!(raw.pragma_query_value(None, "user_version", |row| row.get(0)), Ok(2));
    raw.pragma_update(None, "user_version", 99).unwrap();
    assert!(matches!(Sqlite::open(&directory), Err(OpenError::TooNew)));
}

#[test]
fn the_wal_outlasts_closing_only_after_a_failed_commit() {
    let directory = tempfile::tempdir().unwrap();
    let wal = directory.path().join("runbus.db-wal");
    let store = Sqlite::open(&directory).unwrap();
    let (mut run, create) = Model::create("a", "kept");
    store.commit(&[create, run.append(3, false)]).unwrap();
    commits_all_or_nothing(&store);
    store.close();
    assert!(wal.exists());

    let store = Sqlite::open(&directory).unwrap();
    run.check(&store, 0, usize::MAX);
    store.close();
    assert!(!wal.exists());
}

#[test]
fn after_closing_the_database_needs_no_journal() {
    let directory = tempfile::tempdir().unwrap();
    let (store, (mut run, create)) = (Sqlite::open(&directory).unwrap(), Model::create("a", "t"));
    store.commit(&[create]).unwrap();
    store.commit(&[run.append(3, false)]).unwrap();
    store.close();
    std::fs::remove_file(directory.path().join("runbus.journal")).unwrap();
    run.check(&Sqlite::open(&directory).unwrap(), 0, usize::MAX);
}

#[test]
fn a_read_opens_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let (before, after) = (directory.path().join("before"), directory.path().join("after"));
    let (store, (mut run, create)) = (Sqlite::open(&before).unwrap(), Model::create("a", "t"));
    store.commit(&[create, run.append(3, false)]).unwrap();
    std::fs::rename(before, after).unwrap();
    run.check(&store, 0, usize::MAX);
}

#[test]
fn a_deleted_runs_events_leave_the_journal() {
    let directory = tempfile::tempdir().unwrap();
    let (store, (mut run, create)) = (Sqlite::open(&directory).unwrap(), Model::create("a", "t"));
    store.commit(&[create]).unwrap();
    store.commit(&[run.append(1, false)]).unwrap();
    let is_in_journal = || {
        let journal = std::fs::read(directory.path().join("runbus.journal")).unwrap();
        String::from_utf8_lossy(&journal).contains(&run.event(1))
    };
    assert!(is_in_journal());
    store.commit(&[Write::DeleteThread(run.key.thread.clone())]).unwrap();
    while store.clean_up().unwrap() {}
    assert!(!is_in_journal());
}

#[test]
fn a_reader_misses_nothing_while_the_journal_is_folded() {
    let directory = tempfile::tempdir().unwrap();
    let (store, (mut run, create)) = (Sqlite::open(&directory).unwrap(), Model::create("a", "t"));
    store.commit(&[create]).unwrap();
    let (key, (committed, commits)) = (run.key.clone(), std::sync::mpsc::sync_channel(0));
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
            assert_eq!(store.read(&key, seq - 1, 1).unwrap()[0].last_seq, seq);
        }
    });
}

#[test]
fn reads_backups_and_totals_are_whole_while_folds_go_on_beside_the_commits() {
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("source");
    let store = Sqlite::open(&source).unwrap();
    let (mut runs, creates): (Vec<_>, Vec<_>) =
        ["t1", "t2", "t3"].map(|thread| Model::create("a", thread)).into_iter().unzip();
    store.commit(&creates).unwrap();
    for commit in 0..200 {
        store.commit(&(0..20).map(|at| runs[at % 3].append(2, false)).collect::<Vec<_>>()).unwrap();
        runs.iter().for_each(|run| run.check(&store, run.events.saturating_sub(600), 5000));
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

#[test]
fn commits_go_on_while_a_fold_is_held_up_and_a_crash_then_loses_neither_half() {
    let directory = tempfile::tempdir().unwrap();
    let [source, crashed] = ["source", "crashed"].map(|name| directory.path().join(name));
    let (store, (mut run, create)) = (Sqlite::open(&source).unwrap(), Model::create("a", "t"));
    store.commit(&[create]).unwrap();
    let other_writer = rusqlite::Connection::open(source.join("runbus.db")).unwrap();
    other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    for _ in 0..4 {
        store.commit(&(0..600).map(|_| run.append(1, false)).collect::<Vec<_>>()).unwrap();
    }
    Sqlite::backup(&source, &crashed).unwrap();
    drop(other_writer);
    run.check(&Sqlite::open(&crashed).unwrap(), 0, usize::MAX);
    run.check(&store, 0, usize::MAX);
}

#[test]
fn a_fold_that_fails_beside_the_commits_fails_all_later_ones_and_loses_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let (store, (mut run, create)) = (Sqlite::open(&directory).unwrap(), Model::create("a", "t"));
    store.commit(&[create]).unwrap();
    let raw = rusqlite::Connection::open(directory.path().join("runbus.db")).unwrap();
    let refuse =
        "CREATE TRIGGER refuse BEFORE INSERT ON batches BEGIN SELECT raise(ABORT, 'full'); END";
    raw.execute_batch(refuse).unwrap();
    for _ in 0..2 {
        store.commit(&(0..600).map(|_| run.append(1, false)).collect::<Vec<_>>()).unwrap();
    }
    let error = store.commit(&[Model::create("a", "later").1]).unwrap_err();
    assert!(error.to_string().contains("full"), "{error}");
    raw.execute_batch("DROP TRIGGER refuse").unwrap();
    assert!(store.commit(&[Model::create("a", "later").1]).is_err());
    run.check(&reopened(store, &directory), 0, usize::MAX);
}

#[test]
fn a_backup_of_a_store_in_use_has_every_commit_so_far() {
    let directory = tempfile::tempdir().unwrap();
    let (source, copy) = (directory.path().join("source"), directory.path().join("it's a copy"));
    let (store, (mut run, create)) = (Sqlite::open(&source).unwrap(), Model::create("a", "t"));
    store.commit(&[create]).unwrap();
    (0..300).for_each(|_| store.commit(&[run.append(2, false)]).unwrap());
    Sqlite::backup(&source, &copy).unwrap();
    assert!(Sqlite::backup(&source, &copy).is_err());

    let restored = Sqlite::open(&copy).unwrap();
    assert_eq!(restored.secret(), store.secret());
    restored.commit(&[run.append(1, true)]).unwrap();
    run.check(&restored, 0, 1000);
}
