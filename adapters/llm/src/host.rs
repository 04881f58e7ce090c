//! Where a run's events go and its steering comes from: a hub, or the caller's closures.

use runbus_bus::{AgentTrace, Caller, EmitError, Emitter};
use runbus_protocol::types::TokenUsage;
use runbus_protocol::{Event, Message};

use crate::error::Error;

/// The code of the error with which a run stops once its hub has ended it.
pub(crate) const ENDED: &str = "run_ended";

type Listener<'a> = Box<dyn Fn(&Event) + Send + Sync + 'a>;
type Steering<'a> = Box<dyn Fn() -> Option<Message> + Send + Sync + 'a>;

#[derive(Default)]
pub(crate) struct Host<'a> {
    pub caller: Caller,
    pub emitter: Option<Emitter>,
    pub listener: Option<Listener<'a>>,
    pub steering: Option<Steering<'a>>,
}

impl Host<'_> {
    pub async fn emit(&self, event: impl Into<Event>) -> Result<(), Error> {
        let event = event.into();
        if let Some(listener) = &self.listener {
            listener(&event);
        }
        let Some(emitter) = &self.emitter else { return Ok(()) };
        emitter.emit(event).await.map_err(ended)
    }

    pub async fn emit_all(&self, events: Vec<Event>) -> Result<(), Error> {
        for event in events {
            self.emit(event).await?;
        }
        Ok(())
    }

    /// Tells the hub the run's tokens, so that it can report them after a cancel.
    pub async fn usage_so_far(&self, usage: Vec<TokenUsage>) -> Result<(), Error> {
        let Some(emitter) = &self.emitter else { return Ok(()) };
        emitter.usage_so_far(usage).await.map_err(ended)
    }

    pub fn trace(&self) -> Option<&AgentTrace> {
        self.emitter.as_ref()?.trace()
    }

    /// The key that approvals are signed with. With no hub it is all zeros, since the caller then
    /// keeps the interrupts safe.
    pub fn signing_key(&self) -> [u8; 32] {
        self.emitter.as_ref().map(Emitter::signing_key).unwrap_or_default()
    }

    /// A steering message, if one is waiting.
    pub fn steering(&self) -> Option<Message> {
        match &self.emitter {
            Some(emitter) => emitter.try_steering(),
            None => self.steering.as_ref()?(),
        }
    }
}

fn ended(error: EmitError) -> Error {
    Error::new(ENDED, error.to_string())
}
