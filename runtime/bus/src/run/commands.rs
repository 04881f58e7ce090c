//! What a run's actor is told, and what it tells its adapter actor and its thread.

use std::sync::Arc;

use actix::Recipient;
use runbus_protocol::{Ending, Message, SavedThread};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::{Recorder, RunHandle};
use crate::error::HubError;
use crate::log::{DurableReply, Uncommitted};

/// The methods of [`RunHandle`] say what each command does.
pub(super) enum Command {
    SetAdapter(AdapterHandle),
    NoteHandover,
    End(Ending),
    Detach,
    Steer(Box<Message>, DurableReply<Result<(), HubError>>),
    Inspect(Inspection),
    PreviewCancel(oneshot::Sender<Option<SavedThread>>),
}

pub(super) type Inspection = Box<dyn FnOnce(&Recorder, &mut Uncommitted) + Send>;

/// This run's actor has panicked, or the store has refused its events. Its log is still open.
pub(crate) struct RunCrashed(pub RunHandle);

/// What a run tells the adapter actor that hosts its agent.
pub(crate) enum ToAdapter {
    Steer(Steering),
    /// The run has had its terminal event, so no more steering will come.
    EndSteering,
    Stop,
}

/// A user's message for the agent. It counts as unread until it is dropped.
pub(crate) struct Steering {
    pub message: Box<Message>,
    pub(super) _unread: OwnedSemaphorePermit,
}

/// The run's hold on its adapter actor. Dropping it stops the agent, however the run actor has
/// ended.
pub(crate) struct AdapterHandle {
    pub(super) adapter: Recipient<ToAdapter>,
    /// Room for steering messages that the agent has not read, if it can be steered.
    pub(super) unread: Option<Arc<Semaphore>>,
}

impl actix::Message for Command {
    type Result = ();
}

impl actix::Message for RunCrashed {
    type Result = ();
}

impl actix::Message for ToAdapter {
    type Result = ();
}

impl Steering {
    /// How many messages an agent may leave unread.
    pub const LIMIT: usize = 16;
}

impl AdapterHandle {
    pub fn new(adapter: Recipient<ToAdapter>, is_steerable: bool) -> Self {
        Self { adapter, unread: is_steerable.then(|| Arc::new(Semaphore::new(Steering::LIMIT))) }
    }
}

impl Drop for AdapterHandle {
    fn drop(&mut self) {
        self.adapter.do_send(ToAdapter::Stop);
    }
}
