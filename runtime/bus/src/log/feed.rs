//! The newest committed frames of a live run, which its viewers share.
//!
//! Frames are kept while a viewer that is close behind still needs them, up to a limit. A viewer
//! that has fallen further behind reads the store, and holds nothing here.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use runbus_protocol::sse::Frames;
use runbus_store::RunKey;
use slab::Slab;
use tokio::sync::Notify;

use crate::error::HubError;

/// This is twice the default queue, so that a viewer who keeps up on average never needs the store.
const MAX_TAIL_BYTES: usize = 2 << 20;

/// Another node reports its viewers twice a second, so a few reports may be missed.
const REMOTE_VIEWER_LASTS: Duration = Duration::from_secs(2);

pub(crate) struct Feed {
    key: RunKey,
    state: Mutex<State>,
    /// This repeats part of `state`, so that looking a run up never waits for the lock.
    is_over: AtomicBool,
    ended: Notify,
}

/// Why this node shows no more of a run whose log is still open.
#[derive(Debug, Clone)]
pub(crate) enum Abandoned {
    /// This node has lost its lease, so the run goes on, or is ended, on another node.
    Moved,
    /// The hub is shutting down, and leaves the run's log open for the next process.
    Detached,
    Failed(Box<HubError>),
}

struct State {
    /// Each entry has the sequence number of its last frame. The first begins after `tail_after`.
    tail: VecDeque<(u64, Frames)>,
    tail_after: u64,
    tail_bytes: usize,
    last_seq: u64,
    viewers: Slab<Cursor>,
    /// How many of the viewers have a waker, and so have seen everything.
    waiting: usize,
    last_watched: Instant,
    /// This is `Ok` once the run's log is closed.
    end: Option<Result<(), Abandoned>>,
}

struct Cursor {
    position: u64,
    waker: Option<Waker>,
}

/// One viewer's place in a feed. The feed keeps frames for it until it is dropped.
pub(crate) struct FeedCursor {
    feed: Arc<Feed>,
    viewer: usize,
}

/// What follows a viewer's position.
pub(crate) enum Next {
    Frames {
        frames: Frames,
        last_seq: u64,
    },
    /// The feed has moved on, so the viewer must read the store.
    InStore,
    /// There is nothing yet. The viewer will be woken.
    Pending,
    End(Result<(), Abandoned>),
}

impl Feed {
    /// A feed for a run whose events through `last_seq` are in the store.
    pub fn new(key: RunKey, last_seq: u64) -> Self {
        let state = State {
            tail: VecDeque::new(),
            tail_after: last_seq,
            tail_bytes: 0,
            last_seq,
            viewers: Slab::with_capacity(1),
            waiting: 0,
            last_watched: Instant::now(),
            end: None,
        };
        Self { key, state: Mutex::new(state), is_over: false.into(), ended: Notify::new() }
    }

    pub fn key(&self) -> &RunKey {
        &self.key
    }

    /// Shows committed frames. With `closes`, viewers learn of the log's end along with them.
    pub fn show(&self, frames: Frames, last_seq: u64, closes: bool) {
        let mut state = self.state.lock();
        if last_seq > state.last_seq {
            state.last_seq = last_seq;
            state.tail_bytes += frames.bytes().len();
            state.tail.push_back((last_seq, frames));
            state.trim();
        }
        self.wake_viewers(state, closes.then_some(Ok(())));
    }

    /// Gives back the memory of all frames so far. A viewer who lacks them reads the store.
    pub fn forget_older(&self) {
        self.state.lock().forget_all();
    }

    /// Tells viewers that no more frames will come from this feed. Only the first reason counts.
    pub fn abandon(&self, reason: Abandoned) {
        self.wake_viewers(self.state.lock(), Some(Err(reason)));
    }

    fn wake_viewers(&self, mut state: MutexGuard<'_, State>, end: Option<Result<(), Abandoned>>) {
        let ends_now = end.is_some() && state.end.is_none();
        if ends_now {
            self.is_over.store(!matches!(end, Some(Err(Abandoned::Detached))), SeqCst);
            state.end = end;
        }
        let wakers: Vec<Waker> =
            state.viewers.iter_mut().filter_map(|(_, viewer)| viewer.waker.take()).collect();
        state.waiting = 0;
        drop(state);
        for waker in wakers {
            waker.wake();
        }
        if ends_now {
            self.ended.notify_waiters();
        }
    }

    /// Whether the run no longer occupies its thread on this node. This is true before any viewer
    /// sees the end, so whoever sees a run end finds its thread free. A detached run is not over.
    pub fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }

    /// Resolves once [`Self::is_over`] is true.
    pub async fn over(&self) {
        if let Err(Abandoned::Detached) = self.closed().await {
            std::future::pending().await
        }
    }

    /// Resolves when the run's log is durably closed, and fails if this node will not close it.
    pub async fn closed(&self) -> Result<(), Abandoned> {
        loop {
            let ended = self.ended.notified();
            if let Some(end) = self.state.lock().end.clone() {
                return end;
            }
            ended.await;
        }
    }

    pub fn last_seq(&self) -> u64 {
        self.state.lock().last_seq
    }

    /// Since when the run has had no viewer, if it has none.
    pub fn unwatched_since(&self) -> Option<Instant> {
        let state = self.state.lock();
        state.viewers.is_empty().then_some(state.last_watched)
    }

    /// Counts the run as watched for a short while, because it may have a viewer on another node.
    pub fn note_remote_viewer(&self) {
        self.state.lock().last_watched = Instant::now() + REMOTE_VIEWER_LASTS;
    }

    /// How many events the slowest viewer is behind.
    pub fn lag(&self) -> u64 {
        let state = self.state.lock();
        let slowest = state.viewers.iter().map(|(_, viewer)| viewer.position).min();
        slowest.map_or(0, |position| state.last_seq.saturating_sub(position))
    }

    /// A cursor for a viewer that has seen the events through `position`.
    pub fn cursor(self: &Arc<Self>, position: u64) -> FeedCursor {
        let viewer = self.state.lock().viewers.insert(Cursor { position, waker: None });
        FeedCursor { feed: self.clone(), viewer }
    }
}

impl From<Abandoned> for HubError {
    fn from(abandoned: Abandoned) -> Self {
        match abandoned {
            Abandoned::Moved => Self::unavailable("this node has lost its lease"),
            Abandoned::Detached => Self::ShuttingDown,
            Abandoned::Failed(error) => *error,
        }
    }
}

impl FeedCursor {
    pub fn feed(&self) -> &Feed {
        &self.feed
    }

    /// Moves the cursor to `position`, and gives what follows it.
    pub fn next(&self, position: u64, waker: &Waker) -> Next {
        let state = &mut *self.feed.state.lock();
        let viewer = &mut state.viewers[self.viewer];
        viewer.position = position;
        if position < state.tail_after {
            return Next::InStore;
        }
        let at = state.tail.partition_point(|(last_seq, _)| *last_seq <= position);
        if let Some((last_seq, frames)) = state.tail.get(at) {
            let begins_after = if at == 0 { state.tail_after } else { state.tail[at - 1].0 };
            let frames =
                if begins_after == position { frames.clone() } else { frames.after(position) };
            viewer.position = *last_seq;
            return Next::Frames { frames, last_seq: *last_seq };
        }
        if let Some(end) = &state.end {
            return Next::End(end.clone());
        }
        if viewer.waker.replace(waker.clone()).is_none() {
            state.waiting += 1;
        }
        state.forget_if_all_seen();
        Next::Pending
    }
}

impl Drop for FeedCursor {
    fn drop(&mut self) {
        let mut state = self.feed.state.lock();
        if state.viewers.remove(self.viewer).waker.is_some() {
            state.waiting -= 1;
        }
        state.last_watched = state.last_watched.max(Instant::now());
        state.forget_if_all_seen();
    }
}

impl State {
    /// Drops the frames that no viewer within the tail needs, and those past the limit.
    fn trim(&mut self) {
        let positions = self.viewers.iter().map(|(_, viewer)| viewer.position);
        let within_tail = positions.filter(|&position| position >= self.tail_after);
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

    /// Drops all frames once every viewer has seen them, so that an idle run holds none.
    fn forget_if_all_seen(&mut self) {
        if self.waiting == self.viewers.len() {
            self.forget_all();
        }
    }

    fn forget_all(&mut self) {
        self.tail.clear();
        self.tail_after = self.last_seq;
        self.tail_bytes = 0;
    }
}
