//! A run's frames from some position on.
//!
//! Close to the end of the log, a subscription shares the feed's frames with the other viewers.
//! Further back it reads the store, a bounded piece at a time.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt};
use runbus_protocol::sse::Frames;
use runbus_protocol::{LateJoinFilter, Redaction};
use runbus_store::{RunKey, Store};
use tokio_util::sync::DropGuard;
use uuid::Uuid;

use super::RemoteFeeds;
use crate::error::HubError;
use crate::log::{Abandoned, FeedCursor, LogReader, LongRead, Next};
use crate::memory::{Account, Reservation, UNCOUNTED_BYTES};
use crate::tenants::ViewerPermit;

/// What one viewer holds of the store at a time.
const READ_BYTES: usize = 256 << 10;
/// The same while its tenant is short of memory.
const SHORT_READ_BYTES: usize = 8 << 10;
/// How long a viewer waits before it tries again.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// While memory is short, it tries only after this many pauses, since the piece may be large.
const PAUSES_WHILE_SHORT: usize = 120;

/// A run's durable events from some position on, as SSE frames that are ready to send.
///
/// The frames lack what the caller may not see, so their ids can skip and a batch can be empty.
/// The stream ends after the run's terminal event, unless it follows a thread. It fails if the hub cannot show the rest.
pub struct Subscription {
    viewer: Viewer,
    /// Frames that come before the log's own.
    snapshot: VecDeque<Frames>,
    /// This is present if a live run follows the snapshot.
    late_join: Option<Box<LateJoinFilter>>,
    source: LogSource,
    position: u64,
    reading: Option<BoxFuture<'static, Result<Piece, HubError>>>,
    /// This counts what was last read from the store, until the viewer asks for more.
    memory: Option<Reservation>,
    /// What is kept from the viewer, if anything is.
    redaction: Option<Box<Redaction>>,
    /// What is added to each sequence number, so that a follower's ids also name the run.
    id_base: u64,
    sequel: Option<Sequel>,
}

/// What a follower of a thread is shown after each run.
type Sequel = BoxStream<'static, Result<Box<Subscription>, HubError>>;

/// Where the subscriptions of one hub read.
pub(crate) struct ViewerContext {
    pub reader: LogReader,
    pub remote_feeds: Arc<RemoteFeeds>,
    /// Dropping this stops the hub, which therefore lives as long as its last subscription.
    pub _stop: DropGuard,
}

/// A viewer that its tenant's limit has admitted.
#[derive(Clone)]
pub(crate) struct Viewer {
    pub context: Arc<ViewerContext>,
    pub permit: Arc<ViewerPermit>,
}

/// The log that a subscription shows.
pub(crate) enum LogSource {
    /// A live run. If it `needs_viewers`, it is cancelled unless the node that owns it hears of
    /// some.
    Live {
        cursor: FeedCursor,
        needs_viewers: bool,
    },
    Closed {
        run: RunKey,
        last_seq: u64,
    },
    Nothing,
}

struct Piece {
    frames: Frames,
    last_seq: u64,
    memory: Option<Reservation>,
}

impl Subscription {
    /// Shows the events of `source` that come `after` a sequence number.
    pub(crate) fn new(viewer: Viewer, source: LogSource, after: u64, redaction: Redaction) -> Self {
        Self {
            viewer,
            snapshot: VecDeque::new(),
            late_join: None,
            source,
            position: after,
            reading: None,
            memory: None,
            redaction: (!redaction.is_empty()).then(|| redaction.into()),
            id_base: 0,
            sequel: None,
        }
    }

    pub(crate) fn empty(viewer: Viewer) -> Self {
        Self::new(viewer, LogSource::Nothing, 0, Redaction::default())
    }

    /// Shows `snapshot` first, which stands for the events that the viewer has missed.
    pub(crate) fn with_snapshot(mut self, snapshot: Vec<Frames>) -> Self {
        self.snapshot = snapshot.into();
        if !matches!(self.source, LogSource::Nothing) {
            self.late_join = Some(Box::default());
        }
        self
    }

    /// Gives the snapshot's last frame a sequence number, so that a viewer can resume after it.
    pub(crate) fn with_snapshot_ending_at(mut self, seq: u64) -> Self {
        if let Some(last) = self.snapshot.back_mut() {
            *last = last.with_last_numbered(seq);
        }
        self
    }

    pub(crate) fn with_ids_from(self, id_base: u64) -> Self {
        Self { id_base, ..self }
    }

    pub(crate) fn followed_by(self, sequel: Sequel) -> Self {
        Self { sequel: Some(sequel), ..self }
    }

    /// Whether it goes on with its thread's later runs. Its ids are then not sequence numbers.
    pub fn follows_thread(&self) -> bool {
        self.sequel.is_some()
    }

    /// Takes the frames that restate the thread, and leaves those of its live run.
    pub fn take_snapshot(&mut self) -> Vec<Frames> {
        std::mem::take(&mut self.snapshot).into_iter().map(|frames| self.shown(frames)).collect()
    }

    /// The sequence number of the last event that has been read, shown or not.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The hub's id for the live run that it follows, if it follows one.
    pub fn live_run(&self) -> Option<Uuid> {
        match &self.source {
            LogSource::Live { cursor, .. } => Some(cursor.feed().key().id),
            LogSource::Closed { .. } | LogSource::Nothing => None,
        }
    }

    /// Whether the run has ended and nothing of it is left to show.
    pub fn is_exhausted(&self) -> bool {
        let has_more = match &self.source {
            LogSource::Live { .. } => true,
            LogSource::Closed { last_seq, .. } => self.position < *last_seq,
            LogSource::Nothing => false,
        };
        self.snapshot.is_empty() && !has_more && self.sequel.is_none()
    }

    /// `frames` as this viewer is to get them.
    fn shown(&mut self, mut frames: Frames) -> Frames {
        if let Some(late_join) = &mut self.late_join {
            frames = late_join.admit(frames);
        }
        if let Some(redaction) = &self.redaction {
            frames = redaction.frames(frames);
        }
        // Frames with no ids stay the ones that other viewers share.
        if self.id_base > 0 && frames.has_ids() {
            frames = frames.renumbered(self.id_base);
        }
        frames
    }

    fn poll_log(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Piece>, HubError>> {
        loop {
            if let Some(reading) = &mut self.reading {
                let piece = ready!(reading.poll_unpin(context));
                self.reading = None;
                return Poll::Ready(piece.map(Some));
            }
            match &mut self.source {
                LogSource::Live { cursor, needs_viewers } => {
                    match cursor.next(self.position, context.waker()) {
                        Next::Frames { frames, last_seq } => {
                            return Poll::Ready(Ok(Some(Piece { frames, last_seq, memory: None })));
                        }
                        Next::Pending => return Poll::Pending,
                        Next::InStore => {
                            let run = cursor.feed().key().clone();
                            self.reading = Some(self.viewer.read(run, self.position));
                        }
                        // In a cluster, the run goes on, or is ended, on another node.
                        Next::End(Err(Abandoned::Moved | Abandoned::Detached))
                            if self.viewer.context.remote_feeds.are_read() =>
                        {
                            let local = cursor.feed();
                            let remote_feeds = &self.viewer.context.remote_feeds;
                            let remote =
                                remote_feeds.follow(local.key(), local.last_seq(), *needs_viewers);
                            *cursor = remote.cursor(self.position);
                        }
                        Next::End(end) => {
                            return Poll::Ready(end.map(|()| None).map_err(Into::into));
                        }
                    }
                }
                LogSource::Closed { run, last_seq } if self.position < *last_seq => {
                    self.reading = Some(self.viewer.read(run.clone(), self.position));
                }
                LogSource::Closed { .. } | LogSource::Nothing => return Poll::Ready(Ok(None)),
            }
        }
    }
}

impl Stream for Subscription {
    type Item = Result<Frames, HubError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.memory = None;
        loop {
            if let Some(snapshot) = self.snapshot.pop_front() {
                return Poll::Ready(Some(Ok(self.shown(snapshot))));
            }
            let end = match ready!(self.poll_log(context)) {
                Ok(Some(Piece { frames, last_seq, memory })) => {
                    self.memory = memory;
                    self.position = last_seq;
                    return Poll::Ready(Some(Ok(self.shown(frames))));
                }
                end => end.map(drop),
            };
            self.source = LogSource::Nothing;
            self.late_join = None;
            let next = match (end, &mut self.sequel) {
                (Ok(()), Some(sequel)) => ready!(sequel.poll_next_unpin(context)),
                (end, _) => end.err().map(Err),
            };
            let sequel = self.sequel.take();
            match next {
                Some(Ok(next)) => *self = Self { sequel, ..*next },
                end => return Poll::Ready(end.and_then(Result::err).map(Err)),
            }
        }
    }
}

impl Viewer {
    /// Reads the next piece of `run` from the store. A viewer outwaits a store that is unavailable,
    /// and a hub that is short of memory.
    fn read(&self, run: RunKey, after: u64) -> BoxFuture<'static, Result<Piece, HubError>> {
        let reader = self.context.reader.clone();
        let memory = self.permit.tenant().memory().clone();
        let tenant = run.thread.tenant.clone();
        let account = memory.clone();
        let read = move |store: &dyn Store| read_piece(store, &run, after, &account);
        let reading = async move {
            loop {
                match reader.read_long(&tenant, LongRead::Page, read.clone()).await {
                    Err(HubError::Unavailable(_) | HubError::Overloaded) => {}
                    piece => return piece,
                }
                for _ in 0..PAUSES_WHILE_SHORT {
                    reader.background().sleep(RETRY_PAUSE).await;
                    if !memory.is_short() {
                        break;
                    }
                }
            }
        };
        reading.boxed()
    }
}

fn read_piece(
    store: &dyn Store,
    run: &RunKey,
    after: u64,
    memory: &Account,
) -> Result<Piece, HubError> {
    let is_short = memory.is_short();
    let batches = store.events(run, after, if is_short { SHORT_READ_BYTES } else { READ_BYTES })?;
    // Only the deletion of its thread takes a run's events away.
    let last_seq = batches.last().ok_or(HubError::UnknownRun)?.last_seq;
    let frames: Vec<&[u8]> = batches.iter().map(|batch| &batch.frames.bytes()[..]).collect();
    let frames = frames.concat();
    // One event can be far larger than what was asked for.
    let memory = match frames.len() {
        ..UNCOUNTED_BYTES => None,
        _ if is_short => return Err(HubError::Overloaded),
        bytes => Some(memory.count(bytes)),
    };
    Ok(Piece { frames: Frames::from_written(frames).after(after), last_seq, memory })
}

impl std::fmt::Debug for Subscription {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Subscription")
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}
