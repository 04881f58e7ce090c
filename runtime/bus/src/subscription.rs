//! A viewer, which is a position in a run's log.
//!
//! Close to the end it shares frames with the other viewers. Further back it reads the store, a
//! bounded piece at a time. Falling behind costs a read, never an event.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use runbus_protocol::sse::Frames;
use runbus_protocol::{Event, EventView, LateJoinFilter, Redaction, StateKeys, SurrogateJoiner};
use uuid::Uuid;

use crate::agent::{AgentSpec, OnDisconnect};
use crate::cluster::Mirror;
use crate::error::HubError;
use crate::hub::Hub;
use crate::run::{Feed, Next, Run};
use crate::tenant::Seat;
use runbus_store::RunRecord;
use runbus_store::{RunKey, StoreError};

/// What one viewer holds of the store at a time.
const READ_BYTES: usize = 256 << 10;
/// How long a viewer waits before it asks a store that is away again.
const RETRY_PAUSE: std::time::Duration = std::time::Duration::from_millis(500);

/// A run's durable events from some position on, as SSE frames that are ready to send.
///
/// They lack what the caller may not see, so their ids can skip and a batch can be empty.
/// The stream ends after the run's terminal event. It fails if the hub cannot show the rest.
pub struct Subscription {
    hub: Hub,
    /// What comes before the log's own frames.
    snapshot: Option<Frames>,
    /// Present if a live run follows the snapshot.
    joiner: Option<Box<LateJoinFilter>>,
    source: Source,
    position: u64,
    reading: Option<BoxFuture<'static, Result<(Frames, u64), HubError>>>,
    /// What is kept from the viewer. Until it has a run, that is only keys of the state.
    redaction: Option<Box<Redaction>>,
    _seat: Seat,
}

enum Source {
    Live { run: Followed, cursor: usize },
    Closed { run: RunKey, last_seq: u64 },
    Exhausted,
}

enum Followed {
    Here(Arc<Run>),
    Elsewhere(Arc<Mirror>),
}

impl Followed {
    fn key(&self) -> &RunKey {
        match self {
            Self::Here(run) => &run.key,
            Self::Elsewhere(mirror) => &mirror.key,
        }
    }

    fn feed(&self) -> &Feed {
        match self {
            Self::Here(run) => &run.feed,
            Self::Elsewhere(mirror) => &mirror.feed,
        }
    }

    fn from(self, position: u64) -> Source {
        Source::Live { cursor: self.feed().add_cursor(position), run: self }
    }
}

impl Subscription {
    /// A subscription that has nothing to show, until it is given something.
    pub(crate) fn empty(hub: &Hub, seat: Seat, state_keys: Option<StateKeys>) -> Self {
        let redaction =
            state_keys.map(|keys| Box::new(hub.redaction(Uuid::nil(), None, Some(&keys))));
        let (hub, source) = (hub.clone(), Source::Exhausted);
        Self {
            hub,
            snapshot: None,
            joiner: None,
            source,
            position: 0,
            reading: None,
            redaction,
            _seat: seat,
        }
    }

    pub(crate) fn with_snapshot(mut self, snapshot: Frames) -> Self {
        self.snapshot = Some(snapshot);
        self
    }

    pub(crate) fn following(self, run: &Arc<Run>, after: u64) -> Self {
        let source = Followed::Here(run.clone()).from(after);
        self.redacted_for(run.key.id, run.spec.as_deref()).showing(source, after)
    }

    /// Replays a run that is closed, or follows one that is live on another node.
    pub(crate) fn of_stored(self, run: &RunRecord, after: u64) -> Self {
        let spec = self.hub.spec_of(run.agent.as_deref());
        let source = match run.ended_at {
            Some(_) => Source::Closed { run: run.into(), last_seq: run.last_seq },
            None => self.mirror(run.into(), run.last_seq, spec.as_deref()).from(after),
        };
        self.redacted_for(run.id, spec.as_deref()).showing(source, after)
    }

    /// Has only its snapshot to show, which ends as `run` did.
    pub(crate) fn ending_as(self, run: &RunRecord) -> Self {
        let spec = self.hub.spec_of(run.agent.as_deref());
        self.redacted_for(run.id, spec.as_deref())
    }

    /// The sequence number of the last event that has been read, shown or not.
    pub fn position(&self) -> u64 {
        self.position
    }

    fn redacted_for(mut self, run: Uuid, spec: Option<&AgentSpec>) -> Self {
        let thread_keys = self.redaction.as_ref().and_then(|held| held.state_keys.as_ref());
        let redaction = self.hub.redaction(run, spec, thread_keys);
        self.redaction = (!redaction.is_empty()).then(|| redaction.into());
        self
    }

    fn showing(mut self, source: Source, after: u64) -> Self {
        self.joiner = self.snapshot.is_some().then(Box::default);
        (self.source, self.position) = (source, after);
        self
    }

    fn mirror(&self, run: RunKey, last_seq: u64, spec: Option<&AgentSpec>) -> Followed {
        let needs_viewers = spec.is_some_and(|spec| spec.on_disconnect == OnDisconnect::Cancel);
        Followed::Elsewhere(self.hub.core().node.mirrors.follow(run, last_seq, needs_viewers))
    }

    /// The hub's id for the live run that it follows, if it follows one.
    pub fn live_run(&self) -> Option<Uuid> {
        match &self.source {
            Source::Live { run, .. } => Some(run.key().id),
            Source::Closed { .. } | Source::Exhausted => None,
        }
    }

    /// Whether the run has ended and nothing of it is left to show.
    pub fn is_exhausted(&self) -> bool {
        self.snapshot.is_none()
            && match &self.source {
                Source::Live { .. } => false,
                Source::Closed { last_seq, .. } => self.position >= *last_seq,
                Source::Exhausted => true,
            }
    }

    /// The same stream, as one typed event at a time.
    pub fn events(self) -> Events {
        Events { subscription: self, ready: VecDeque::new(), joiner: SurrogateJoiner::default() }
    }

    fn admit(&mut self, frames: Frames) -> Frames {
        let frames = match &mut self.joiner {
            Some(joiner) => joiner.admit(frames),
            None => frames,
        };
        match &self.redaction {
            Some(redaction) => redaction.frames(frames),
            None => frames,
        }
    }

    fn read_store(&mut self, run: RunKey) {
        let (core, after) = (self.hub.core().clone(), self.position);
        let read = move |store: &dyn runbus_store::Store| {
            let batches = store.read(&run, after, READ_BYTES)?;
            // Only deletion takes events away.
            let last_seq = batches.last().ok_or(HubError::UnknownRun)?.last_seq;
            let frames: Vec<&[u8]> =
                batches.iter().map(|batch| &batch.frames.bytes()[..]).collect();
            Ok::<_, HubError>((Frames::from_written(frames.concat()).after(after), last_seq))
        };
        let reading = async move {
            loop {
                match core.read(read.clone()).await {
                    Err(HubError::Unavailable(_)) => core.pause(RETRY_PAUSE).await,
                    read => return read,
                }
            }
        };
        self.reading = Some(reading.boxed());
    }

    fn poll_log(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<(Frames, u64)>, HubError>> {
        loop {
            if let Some(reading) = &mut self.reading {
                let read = ready!(reading.poll_unpin(context));
                self.reading = None;
                return Poll::Ready(read.map(Some));
            }
            match &self.source {
                Source::Live { run, cursor } => {
                    match run.feed().next(*cursor, self.position, context.waker()) {
                        Next::Frames(frames, last_seq) => {
                            return Poll::Ready(Ok(Some((frames, last_seq))));
                        }
                        Next::InStore => self.read_store(run.key().clone()),
                        Next::Pending => return Poll::Pending,
                        Next::End(Err(HubError::Elsewhere(_))) if let Followed::Here(run) = run => {
                            let moved = self.mirror(
                                run.key.clone(),
                                run.feed.last_seq(),
                                run.spec.as_deref(),
                            );
                            self.source = moved.from(self.position);
                        }
                        Next::End(ending) => return Poll::Ready(ending.map(|()| None)),
                    }
                }
                Source::Closed { run, last_seq } if self.position < *last_seq => {
                    self.read_store(run.clone())
                }
                Source::Closed { .. } | Source::Exhausted => return Poll::Ready(Ok(None)),
            }
        }
    }
}

impl Stream for Subscription {
    type Item = Result<Frames, HubError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(snapshot) = self.snapshot.take() {
            return Poll::Ready(Some(Ok(self.admit(snapshot))));
        }
        let next = ready!(self.poll_log(context));
        match next {
            Ok(Some((_, last_seq))) => self.position = last_seq,
            Ok(None) | Err(_) => self.source = Source::Exhausted,
        }
        Poll::Ready(next.transpose().map(|next| next.map(|(frames, _)| self.admit(frames))))
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Self::Live { run, cursor } = self {
            run.feed().remove_cursor(*cursor);
        }
    }
}

impl std::fmt::Debug for Subscription {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Subscription")
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}

/// A [`Subscription`] as typed events.
#[derive(Debug)]
pub struct Events {
    subscription: Subscription,
    ready: VecDeque<Result<Event, HubError>>,
    joiner: SurrogateJoiner,
}

impl Events {
    /// The events for a thread that has no runtime. Each step parks it until the next has come.
    pub fn blocking(self) -> impl Iterator<Item = Result<Event, HubError>> {
        futures::executor::block_on_stream(self)
    }
}

impl Stream for Events {
    type Item = Result<Event, HubError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { subscription, ready, joiner } = &mut *self;
        while ready.is_empty() {
            let Some(frames) = ready!(subscription.poll_next_unpin(context)?) else { break };
            let mut decode = |json| Event::from_json(&joiner.join(&EventView::parse(json)?));
            ready.extend(
                frames
                    .iter()
                    .map(|frame| decode(frame.json).map_err(|error| StoreError::new(error).into())),
            );
        }
        Poll::Ready(ready.pop_front())
    }
}
