//! How everyone but its actor deals with a live run: send it items, give it commands, and read its
//! feed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use actix::{Addr, Recipient};
use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use runbus_protocol::{Ending, Message, SavedThread};
use runbus_store::{RunKey, RunRecord, TraceContext};
use tokio::sync::oneshot;

use super::actor::RunActor;
use super::commands::{Command, RunCrashed};
use super::deadlines::{Deadlines, Stage};
use super::queue::{Delivery, QueueSender};
use super::{AdapterHandle, Beginning, Prepared, PublishAnswer, PublishedPart, Recorder};
use crate::error::HubError;
use crate::log::{Abandoned, DurableReply, Feed, RunLog};
use crate::memory::{COPIES_AT_WORK, UNCOUNTED_BYTES};
use crate::spans::RunFacts;

/// The parts of a run's record that never change.
#[derive(Debug)]
pub(crate) struct RunInfo {
    pub key: RunKey,
    /// The client's id for the run.
    pub run_id: Box<str>,
    pub user: Option<Box<str>>,
    pub project: Option<Box<str>>,
    pub agent: Option<Box<str>>,
    pub fingerprint: Option<u64>,
    /// Whether the run's agent answers by publishing.
    pub calls_back: bool,
    pub created_at: Timestamp,
    pub trace: Option<Box<TraceContext>>,
}

#[derive(Clone)]
pub(crate) struct RunHandle(Arc<Shared>);

struct Shared {
    info: RunInfo,
    queue: QueueSender,
    actor: Addr<RunActor>,
    log: Arc<RunLog>,
    on_crash: Recipient<RunCrashed>,
    /// The actor reports to these. They are here so that the supervisor can check every run's
    /// deadlines without waking it.
    deadlines: Mutex<Deadlines>,
    /// About how much memory the actor and its agent hold.
    held_bytes: AtomicUsize,
}

impl RunInfo {
    pub fn of(record: &RunRecord) -> Self {
        Self {
            key: record.into(),
            run_id: record.run_id.as_str().into(),
            user: record.user.as_deref().map(Into::into),
            project: record.project.as_deref().map(Into::into),
            agent: record.agent.as_deref().map(Into::into),
            fingerprint: record.fingerprint,
            calls_back: record.calls_back,
            created_at: record.created_at,
            trace: record.trace.clone(),
        }
    }

    /// What the run's spans say about it, if it is in a trace.
    pub fn trace_facts(&self) -> Option<RunFacts> {
        Some(RunFacts {
            trace: self.trace.as_deref()?.clone(),
            key: self.key.clone(),
            user: self.user.clone(),
            agent: self.agent.clone(),
            created_at: self.created_at,
        })
    }

    /// Whether the run has a span of its own, which is to be recorded.
    pub fn is_sampled(&self) -> bool {
        self.trace.as_ref().is_some_and(|trace| trace.is_sampled && trace.span_id.is_some())
    }

    /// Whether the run's items come by publishing, so that it goes on after a restart.
    pub fn is_published(&self) -> bool {
        self.agent.is_none() || self.calls_back
    }
}

impl RunHandle {
    pub(super) fn new(
        info: RunInfo,
        queue: QueueSender,
        actor: Addr<RunActor>,
        log: Arc<RunLog>,
        on_crash: Recipient<RunCrashed>,
        deadlines: Deadlines,
    ) -> Self {
        let deadlines = Mutex::new(deadlines);
        Self(Arc::new(Shared {
            info,
            queue,
            actor,
            log,
            on_crash,
            deadlines,
            held_bytes: 0.into(),
        }))
    }

    pub fn info(&self) -> &RunInfo {
        &self.0.info
    }

    pub fn key(&self) -> &RunKey {
        &self.0.info.key
    }

    pub fn queue(&self) -> &QueueSender {
        &self.0.queue
    }

    pub fn log(&self) -> &Arc<RunLog> {
        &self.0.log
    }

    pub fn feed(&self) -> &Arc<Feed> {
        self.0.log.feed()
    }

    /// Whether the run counts as ended, though its agent's stream may still be being read.
    pub fn has_terminal_event(&self) -> bool {
        self.0.deadlines.lock().has_terminal_event()
    }

    pub fn has_heard_producer(&self) -> bool {
        self.0.deadlines.lock().has_heard_producer()
    }

    /// How long the run may take from its beginning in this process.
    pub fn time_allowed(&self) -> Option<Duration> {
        self.0.deadlines.lock().time_allowed()
    }

    /// How the run must end, if it is overdue at `now`. `may_be_watched` says that it may have
    /// viewers of which its feed has not heard.
    pub fn overdue(&self, now: Instant, may_be_watched: bool) -> Option<Ending> {
        self.0.deadlines.lock().overdue(now, || {
            if may_be_watched {
                self.feed().note_remote_viewer();
            }
            self.feed().unwatched_since()
        })
    }

    /// Notes that for this `time` the hub could not have heard the run's producer.
    pub fn excuse_silence(&self, time: Duration) {
        self.0.deadlines.lock().excuse(time);
    }

    pub fn held_bytes(&self) -> usize {
        self.0.held_bytes.load(Relaxed)
    }

    pub(super) fn set_held_bytes(&self, bytes: usize) {
        self.0.held_bytes.store(bytes, Relaxed);
    }

    pub(super) fn note_progress(&self, stage: Stage, has_heard: bool) {
        self.0.deadlines.lock().update(Instant::now(), stage, has_heard);
    }

    /// Takes the run out of its thread's queue. This is sent through the queue of items, ahead of
    /// all of them.
    pub fn begin(&self, prepared: Prepared, beginning: Beginning) {
        self.0.queue.push(Delivery::Begin(Box::new((prepared, beginning))), 0);
    }

    /// Tells the run which adapter actor to steer, and to stop when the run ends.
    pub fn set_adapter(&self, adapter: AdapterHandle) {
        self.0.actor.do_send(Command::SetAdapter(adapter));
    }

    /// Records that an agent which calls back has taken the run up.
    pub fn note_handover(&self) {
        self.0.actor.do_send(Command::NoteHandover);
    }

    /// Ends the run. Its producers are turned away at once, and what they have queued is still
    /// recorded.
    pub fn end(&self, ending: Ending) {
        self.0.queue.close();
        self.0.actor.do_send(Command::End(ending));
    }

    /// Stops the actor and leaves the run's log open.
    pub fn detach(&self) {
        self.0.queue.close();
        self.0.actor.do_send(Command::Detach);
    }

    /// Stops an actor whose state no longer matches the store, and has the run ended from what the
    /// store holds.
    pub fn crash(&self) {
        self.detach();
        self.0.on_crash.do_send(RunCrashed(self.clone()));
    }

    /// Gives up a run of which this node can commit nothing more.
    pub fn abandon(&self, reason: Abandoned) {
        self.0.log.abandon(reason);
        self.detach();
    }

    /// Gives the run a publisher's items, and answers once they are durable. It gives `None` if the
    /// run's log was closed before the run came to them.
    pub async fn publish(&self, part: PublishedPart) -> Result<Option<PublishAnswer>, HubError> {
        let bytes: usize = part.items.iter().map(Bytes::len).sum();
        let mut memory = None;
        if bytes >= UNCOUNTED_BYTES {
            memory = Some(self.log().tenant().memory().reserve(COPIES_AT_WORK * bytes).await?);
        }
        let (reply, mut answer) = DurableReply::channel();
        // A delivery that is refused is dropped, and its reply with it.
        let _ = self.0.queue.send(Delivery::FromPublisher(Box::new((part, reply)))).await;
        let answer = answer.receive().await;
        drop(memory);
        match answer {
            Some(answer) => Ok(Some(answer)),
            None => Ok(self.feed().closed().await.map(|()| None)?),
        }
    }

    /// Hands the agent a user's message, and returns once the message is durable.
    pub async fn steer(&self, message: Message) -> Result<(), HubError> {
        let (reply, mut answer) = DurableReply::channel();
        self.0.actor.do_send(Command::Steer(Box::new(message), reply));
        match answer.receive().await {
            Some(answer) => answer,
            None => {
                Err(self.feed().closed().await.map_or_else(Into::into, |()| HubError::RunEnded))
            }
        }
    }

    /// Reads the run's recorder, once the run has begun, and answers when all that was read is
    /// durable. It gives `None` if the actor has stopped.
    pub async fn inspect<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Recorder) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, mut answer) = DurableReply::channel();
        self.0.actor.do_send(Command::Inspect(Box::new(move |recorder, uncommitted| {
            reply.send_after(uncommitted, read(recorder));
        })));
        answer.receive().await
    }

    /// The path that the run would leave if it were cancelled now. `None` means that
    /// the store has what the run leaves, because it is still queued or has been closed meanwhile.
    pub async fn thread_if_cancelled(&self) -> Result<Option<SavedThread>, Abandoned> {
        let (reply, answer) = oneshot::channel();
        self.0.actor.do_send(Command::PreviewCancel(reply));
        match answer.await {
            Ok(path) => Ok(path),
            Err(_) => self.feed().closed().await.map(|()| None),
        }
    }
}

/// Ends each of `runs`, which are in their thread's order, and waits until their logs are closed.
pub(crate) async fn end_all(runs: &[RunHandle], ending: &Ending) -> Result<(), Abandoned> {
    // The newest goes first, so that no queued run begins because the one ahead of it has ended.
    for run in runs.iter().rev() {
        run.end(ending.clone());
    }
    for run in runs {
        run.feed().closed().await?;
    }
    Ok(())
}
