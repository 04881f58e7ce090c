//! The SQLite store's group commit. A round is one commit, with its sync, of a batch from each run.

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, Throughput};
use jiff::Timestamp;
use runbus::Sqlite;
use runbus::protocol::sse::{self, Frames};
use runbus::store::{Append, Batch, NewRun, RunKey, Store, Write};
use uuid::Uuid;

use crate::script;

/// How many runs share a commit, and how many events each of them brings.
const SHAPES: [(u64, u64); 4] = [(1, 1), (1, 64), (64, 1), (16, 64)];

pub fn commit(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("commit");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for (runs, events) in SHAPES {
        group.throughput(Throughput::Elements(runs * events));
        group.bench_function(format!("runs={runs},events={events}"), |bencher| {
            bencher.iter_custom(|rounds| sample(runs, events, rounds));
        });
    }
}

/// Times the store alone, on a new database, and then reads all of it back from the disk.
fn sample(runs: u64, events: u64, rounds: u64) -> Duration {
    // The system's temporary directory is often in memory, where a sync costs nothing.
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a directory");
    let store = Sqlite::open(&directory).expect("a new store opens");
    let keys: Vec<_> = (0..runs).map(|number| create_run(&store, number)).collect();
    let token = script::token("message");

    let mut spent = Duration::ZERO;
    for round in 0..rounds {
        let last_seq = (round + 1) * events;
        let mut frames = Vec::new();
        for seq in round * events + 1..=last_seq {
            sse::write_frame(&mut frames, Some(seq), &token);
        }
        let batch = Batch::new(Frames::from_written(frames), last_seq, Timestamp::now());
        let append = |key: &RunKey| Append::new(key.clone(), batch.clone(), last_seq);
        let writes: Vec<_> = keys.iter().map(append).map(Write::Append).collect();

        let start = Instant::now();
        store.commit(&writes).expect("the commit is made");
        spent += start.elapsed();
    }

    drop(store);
    let store = Sqlite::open(&directory).expect("the store opens again");
    for key in &keys {
        assert_eq!(count_in_order(&store, key, &token), rounds * events);
    }
    spent
}

fn create_run(store: &impl Store, number: u64) -> RunKey {
    let mut run = NewRun::default();
    run.record.id = Uuid::now_v7();
    run.record.tenant = "default".into();
    run.record.thread_id = format!("thread-{number}");
    let key = RunKey::from(&run.record);
    store.commit(&[Write::CreateRun(Box::new(run))]).expect("the run is created");
    key
}

/// The number of a run's stored events. Each must be `event`, under the next sequence number.
fn count_in_order(store: &impl Store, run: &RunKey, event: &str) -> u64 {
    let mut count = 0;
    loop {
        let batches = store.batches(run, count, 1 << 20).expect("the log can be read");
        if batches.is_empty() {
            return count;
        }
        for frame in batches.iter().flat_map(|batch| batch.frames.iter()) {
            count += 1;
            assert_eq!((frame.seq, frame.json), (Some(count), event));
        }
    }
}
