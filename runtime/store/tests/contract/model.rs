//! A plain model of one run.

use jiff::Timestamp;
use runbus_protocol::sse::{self, Frames};
use runbus_store::*;
use uuid::Uuid;

/// A run as the store should have it.
pub struct Model {
    pub key: RunKey,
    pub events: u64,
    pub offset: u64,
    pub bytes: u64,
    pub is_open: bool,
}

impl Model {
    /// A new run, and the write that adds it to a store.
    pub fn create(tenant: &str, thread_id: &str) -> (Self, Write) {
        let record = RunRecord {
            id: Uuid::now_v7(),
            tenant: tenant.into(),
            thread_id: thread_id.into(),
            run_id: "r".into(),
            ..RunRecord::default()
        };
        let model =
            Self { key: RunKey::from(&record), events: 0, offset: 0, bytes: 0, is_open: true };
        (model, Write::CreateRun(Box::new(NewRun { record, ..NewRun::default() })))
    }

    /// Commits a new run on the thread `t` of the tenant `a`.
    pub fn created_in(store: &impl Store) -> Self {
        let (run, create) = Self::create("a", "t");
        store.commit(&[create]).unwrap();
        run
    }

    pub fn event(&self, seq: u64) -> String {
        format!(r#"{{"type":"CUSTOM","name":"{}","value":{seq}}}"#, self.key.id)
    }

    /// Adds `count` events to the model, and returns the write that adds them to a store.
    pub fn append(&mut self, count: u64, closes: bool) -> Write {
        let mut frames = Vec::new();
        for seq in self.events + 1..=self.events + count {
            sse::write_frame(&mut frames, Some(seq), &self.event(seq));
        }
        self.events += count;
        self.offset += 1;
        self.is_open = !closes;
        self.bytes += frames.len() as u64;
        let batch = Batch::new(Frames::from_written(frames), self.events, time_of(self.events));
        let mut append = Append::new(self.key.clone(), batch, self.offset);
        if closes {
            append.changes.get_or_insert_default().close = Some(Close::default());
        }
        Write::Append(append)
    }

    pub fn record(&self, store: &dyn Store) -> Option<RunRecord> {
        store.run(&self.key.thread, RunSelector::Id(&self.key.id.to_string())).unwrap()
    }

    /// Asserts that `store` has this run, reading its events from `after` in steps of `max_bytes`.
    pub fn check(&self, store: &dyn Store, after: u64, max_bytes: usize) {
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
                assert_eq!((batch.last_seq, batch.at), (reached, time_of(reached)));
            }
        }
        assert!(store.read(&self.key, self.events, max_bytes).unwrap().is_empty());
    }
}

/// When the batch that ends at `last_seq` came. A clock may also go back.
fn time_of(last_seq: u64) -> Timestamp {
    Timestamp::from_millisecond(1_800_000_000_000 + (last_seq * 37 % 1000) as i64).unwrap()
}
