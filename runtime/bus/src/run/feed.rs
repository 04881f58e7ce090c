//! The durable end of a live run's log, shared by its viewers.
//!
//! Only committed frames get here. They are kept while a viewer that is close behind still needs
//! them, up to a limit. A viewer that has fallen further behind reads the store, and holds nothing.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use runbus_protocol::sse::Frames;
use slab::Slab;
use tokio_util::sync::CancellationToken;

use crate::error::HubError;

/// Twice the default queue, so that a viewer who keeps up on average never needs the store.
const MAX_TAIL_BYTES: usize = 2 << 20;

/// Another node tells of its viewers twice a second.
const REMOTE_VIEWER_LASTS: Duration = Duration::from_secs(2);

pub(crate) struct Feed {
    state: Mutex<State>,
    ended: CancellationToken,
}

struct State {
    /// Each entry holds the events after the one before it; the first, those after `tail_after`.
    tail: VecDeque<(u64, Frames)>,
    tail_after: u64,
    tail_bytes: usize,
    last_seq: u64,
    cursors: Slab<Cursor>,
    /// How many cursors have a waker.
    waiting: usize,
    alone_since: Instant,
    /// `Ok` once the log is closed; an error if this process will show no more of it.
    end: Option<Result<(), Box<HubError>>>,
}

struct Cursor {
    position: u64,
    waker: Option<Waker>,
}

/// What follows a viewer's position.
pub(crate) enum Next {
    /// These frames, which end at this sequence number.
    Frames(Frames, u64),
    InStore,
    /// Nothing yet. The viewer will be woken.
    Pending,
    End(Result<(), HubError>),
}

impl Feed {
    pub fn new(last_seq: u64) -> Self {
        let state = State {
            tail: VecDeque::new(),
            tail_after: last_seq,
            tail_bytes: 0,
            last_seq,
            cursors: Slab::with_capacity(1),
            waiting: 0,
            alone_since: Instant::now(),
            end: None,
        };
        Self { state: Mutex::new(state), ended: CancellationToken::new() }
    }

    /// Shows committed frames, and, with `closes`, the end of the log along with them.
    pub fn show(&self, frames: Frames, last_seq: u64, closes: bool) {
        let mut state = self.state.lock();
        if last_seq > state.last_seq {
            state.last_seq = last_seq;
            state.tail_bytes += frames.bytes().len();
            state.tail.push_back((last_seq, frames));
            state.trim();
        }
        if closes {
            state.end.get_or_insert(Ok(()));
        }
        self.wake(state);
    }

    /// Tells viewers that the rest of the run, if there is any, will not come from here.
    pub fn abandon(&self, reason: HubError) {
        let mut state = self.state.lock();
        state.end.get_or_insert(Err(Box::new(reason)));
        self.wake(state);
    }

    fn wake(&self, mut state: parking_lot::MutexGuard<'_, State>) {
        let wakers: Vec<Waker> =
            state.cursors.iter_mut().filter_map(|(_, cursor)| cursor.waker.take()).collect();
        state.waiting = 0;
        let has_ended = state.end.is_some();
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        if has_ended {
            self.ended.cancel();
        }
    }

    /// Resolves when the log is closed and durable, or fails if the run was abandoned.
    pub async fn closed(&self) -> Result<(), HubError> {
        self.ended.cancelled().await;
        self.state.lock().ending().unwrap_or(Ok(()))
    }

    pub fn last_seq(&self) -> u64 {
        self.state.lock().last_seq
    }

    /// Since when the run has had no viewer, if it has none.
    pub fn alone_since(&self) -> Option<Instant> {
        let state = self.state.lock();
        state.cursors.is_empty().then_some(state.alone_since)
    }

    pub fn note_remote_viewer(&self) {
        self.state.lock().alone_since = Instant::now() + REMOTE_VIEWER_LASTS;
    }

    /// How many events the slowest viewer is behind.
    pub fn lag(&self) -> u64 {
        let state = self.state.lock();
        state
            .cursors
            .iter()
            .map(|(_, cursor)| state.last_seq.saturating_sub(cursor.position))
            .max()
            .unwrap_or(0)
    }

    pub fn add_cursor(&self, position: u64) -> usize {
        self.state.lock().cursors.insert(Cursor { position, waker: None })
    }

    pub fn remove_cursor(&self, cursor: usize) {
        let mut state = self.state.lock();
        state.waiting -= usize::from(state.cursors.remove(cursor).waker.is_some());
        state.alone_since = state.alone_since.max(Instant::now());
        state.forget_if_all_seen();
    }

    /// What follows `position`, which becomes that of `cursor`.
    pub fn next(&self, cursor: usize, position: u64, waker: &Waker) -> Next {
        let state = &mut *self.state.lock();
        state.cursors[cursor].position = position;
        if position < state.tail_after {
            return Next::InStore;
        }
        let at = state.tail.partition_point(|(last_seq, _)| *last_seq <= position);
        if let Some((last_seq, frames)) = state.tail.get(at) {
            let begins_after =
                at.checked_sub(1).map_or(state.tail_after, |before| state.tail[before].0);
            state.cursors[cursor].position = *last_seq;
            return Next::Frames(
                if begins_after == position { frames.clone() } else { frames.after(position) },
                *last_seq,
            );
        }
        if let Some(ending) = state.ending() {
            return Next::End(ending);
        }
        state.waiting += usize::from(state.cursors[cursor].waker.replace(waker.clone()).is_none());
        state.forget_if_all_seen();
        Next::Pending
    }
}

impl State {
    fn ending(&self) -> Option<Result<(), HubError>> {
        self.end.clone().map(|end| end.map_err(|reason| *reason))
    }

    fn trim(&mut self) {
        let within_tail = self
            .cursors
            .iter()
            .map(|(_, cursor)| cursor.position)
            .filter(|&position| position >= self.tail_after);
        let needed_after = within_tail.min().unwrap_or(u64::MAX);
        while let Some((last_seq, frames)) = self.tail.front()
            && (*last_seq <= needed_after
                || (self.tail_bytes > MAX_TAIL_BYTES && self.tail.len() > 1))
        {
            self.tail_after = *last_seq;
            self.tail_bytes -= frames.bytes().len();
            self.tail.pop_front();
        }
    }

    /// An idle run holds no frames.
    fn forget_if_all_seen(&mut self) {
        if self.waiting == self.cursors.len() {
            self.tail.clear();
            (self.tail_after, self.tail_bytes) = (self.last_seq, 0);
        }
    }
}
