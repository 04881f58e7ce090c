//! An agent's way into its run, from any OS thread.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::future::BoxFuture;
use runbus_protocol::Message;
use runbus_protocol::printed::Stray;
use runbus_protocol::types::TokenUsage;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::AgentError;
use crate::caller::Caller;
use crate::error::EmitError;
use crate::run::{Delivery, RunHandle, Steering};
use crate::spans::AgentTrace;

/// Sends events and hooks to one run. Clone it freely: to tasks, and to OS threads with no runtime.
///
/// Each way of emitting gives an [`Emit`], which is then awaited, blocked on, or tried. The agent's
/// stream ends when the last clone is dropped. A clone dropped by a panic fails the run.
#[derive(Clone)]
pub struct Emitter(Arc<Shared>);

/// The JSON of one event or hook.
#[derive(Debug, Clone)]
pub struct Item(pub(super) Vec<u8>);

/// What all clones of one emitter share.
pub(super) struct Shared {
    pub run: RunHandle,
    pub caller: Caller,
    pub trace: Option<Box<AgentTrace>>,
    pub signing_key: [u8; 32],
    pub max_event_bytes: usize,
    /// The adapter actor cancels this when it is told to stop.
    pub stopped: CancellationToken,
    pub steering: Option<Mutex<mpsc::Receiver<Steering>>>,
    /// Dropping this tells the adapter actor that the last clone is gone.
    pub _in_use: oneshot::Sender<()>,
}

impl Emitter {
    pub(super) fn new(shared: Shared) -> Self {
        Self(Arc::new(shared))
    }

    /// Emits an event, a hook, or a JSON value that is one of them.
    pub fn emit(&self, item: impl Into<Item>) -> Emit<'_> {
        self.deliver(Delivery::Lines(item.into().0))
    }

    /// Emits items that are JSON text already, as one unit.
    pub fn emit_json(&self, items: Vec<Bytes>) -> Emit<'_> {
        self.deliver(Delivery::Items(items))
    }

    /// Reports output that looks like an event and was not emitted. It becomes a finding of the
    /// run.
    pub fn report(&self, stray: Stray) -> Emit<'_> {
        self.deliver(Delivery::Stray(Box::new(stray)))
    }

    /// Reports the tokens that the run has used so far, in place of any earlier report. If a cancel
    /// or a timeout ends the run, its last event has them. Any that the agent's last event has come first.
    pub fn usage_so_far(&self, usage: Vec<TokenUsage>) -> Emit<'_> {
        self.deliver(Delivery::Usage(usage))
    }

    /// The tenant and user that the run is for.
    pub fn caller(&self) -> &Caller {
        &self.0.caller
    }

    /// The run's place in a trace, if its caller or the hub is tracing.
    pub fn trace(&self) -> Option<&AgentTrace> {
        self.0.trace.as_deref()
    }

    /// A secret that only this agent's runs on this thread share, also across restarts.
    pub fn signing_key(&self) -> [u8; 32] {
        self.0.signing_key
    }

    /// The hub's id for the run, as it appears in logs and URLs.
    pub fn id(&self) -> uuid::Uuid {
        self.0.run.key().id
    }

    /// The largest event that the run takes.
    pub fn max_event_bytes(&self) -> usize {
        self.0.max_event_bytes
    }

    /// Whether the run has been cancelled, or has ended in any other way.
    pub fn is_cancelled(&self) -> bool {
        self.0.run.queue().is_closed()
    }

    /// Resolves once [`Self::is_cancelled`] is true.
    pub async fn cancelled(&self) {
        self.0.stopped.cancelled().await;
    }

    /// The next message with which a user steers the run, or `None` once the run has ended.
    pub async fn steering(&self) -> Option<Message> {
        let next = async { self.0.steering.as_ref()?.lock().await.recv().await };
        self.0.stopped.run_until_cancelled(next).await.flatten().map(|steering| *steering.message)
    }

    /// A steering message, if one is waiting.
    pub fn try_steering(&self) -> Option<Message> {
        self.0.steering.as_ref()?.try_lock().ok()?.try_recv().ok().map(|steering| *steering.message)
    }

    /// Ends the run with `RUN_ERROR`, behind what has been emitted.
    pub fn fail(&self, error: AgentError) {
        error.end(&self.0.run);
    }

    pub(crate) fn run(&self) -> &RunHandle {
        &self.0.run
    }

    fn deliver(&self, delivery: Delivery) -> Emit<'_> {
        Emit { run: &self.0.run, delivery: Some(delivery), waiting: None }
    }
}

impl Drop for Emitter {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.run.queue().end(AgentError::panicked().ending);
        }
    }
}

impl fmt::Debug for Emitter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Emitter").field(&self.id()).finish()
    }
}

/// Something about to be emitted. Await it, or call [`Self::blocking`] or [`Self::now`].
///
/// Success means that it is in the run's queue, in order. Viewers see it once it is durable.
#[must_use = "nothing is emitted until this is awaited, or `blocking` or `now` is called"]
pub struct Emit<'e> {
    run: &'e RunHandle,
    delivery: Option<Delivery>,
    waiting: Option<BoxFuture<'e, Result<(), EmitError>>>,
}

impl Emit<'_> {
    /// Emits, blocking the OS thread while the queue is full.
    pub fn blocking(self) -> Result<(), EmitError> {
        let Some(delivery) = self.delivery else { return Ok(()) };
        match self.run.queue().try_send(delivery) {
            Err((EmitError::Full, delivery)) => futures::executor::block_on(
                tokio::task::unconstrained(self.run.queue().send(delivery)),
            ),
            sent => sent.map_err(|(error, _)| error),
        }
    }

    /// Emits if there is room, and never waits.
    pub fn now(self) -> Result<(), EmitError> {
        self.delivery.map_or(Ok(()), |delivery| {
            self.run.queue().try_send(delivery).map_err(|(error, _)| error)
        })
    }
}

impl Future for Emit<'_> {
    type Output = Result<(), EmitError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // A loop that never finds the queue full must still let the other agents on its OS thread
        // run.
        ready!(tokio::task::coop::poll_proceed(context)).made_progress();
        if let Some(delivery) = self.delivery.take() {
            match self.run.queue().try_send(delivery) {
                Err((EmitError::Full, delivery)) => {
                    self.waiting = Some(Box::pin(self.run.queue().send(delivery)))
                }
                sent => return Poll::Ready(sent.map_err(|(error, _)| error)),
            }
        }
        self.waiting.as_mut().map_or(Poll::Ready(Ok(())), |waiting| waiting.as_mut().poll(context))
    }
}
