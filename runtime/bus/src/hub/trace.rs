//! Reads a run as spans, also while it goes on.

use jiff::Timestamp;
use runbus_protocol::{EventView, Trace, Tracer};
use runbus_store::RunRecord;

use super::Hub;
use crate::error::HubError;
use crate::history::StoredEvent;
use crate::memory::Reservation;

const EVENTS_PER_READ: u64 = 10_000;

/// Reads one run's events in order, and works out its [`Trace`] from them.
pub struct RunTracer {
    hub: Hub,
    with_hidden_events: bool,
    tracer: Tracer,
    position: u64,
    memory: Reservation,
}

impl Hub {
    /// A tracer that is at the beginning of `run`. See [`Self::stored_events`] for
    /// `with_hidden_events`.
    pub fn tracer(&self, run: &RunRecord, with_hidden_events: bool) -> RunTracer {
        // A published run may have happened long before it came to the hub.
        let began_at = run.agent.is_some().then_some(run.created_at);
        RunTracer {
            hub: self.clone(),
            with_hidden_events,
            tracer: Tracer::new(began_at),
            position: 0,
            memory: self.tenant().memory().count(0),
        }
    }
}

impl RunTracer {
    /// The sequence number of the last event that has been read.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Reads on through the event `last`, or until the trace is full.
    pub async fn read_through(&mut self, run: &RunRecord, last: u64) -> Result<(), HubError> {
        while self.position < last && !self.tracer.is_full() {
            self.read_page(run, last).await?;
        }
        Ok(())
    }

    /// Reads the next of the events through `last`, and returns those that the caller may see.
    pub async fn read_page(
        &mut self,
        run: &RunRecord,
        last: u64,
    ) -> Result<Vec<StoredEvent>, HubError> {
        let limit = last.saturating_sub(self.position).min(EVENTS_PER_READ) as usize;
        if limit == 0 {
            return Ok(Vec::new());
        }
        let (events, reached) =
            self.hub.stored_events(run, self.position, limit, self.with_hidden_events).await?;
        if reached == self.position {
            // Only the deletion of its thread takes a run's events away.
            return Err(HubError::UnknownRun);
        }
        let bytes = events.iter().map(|stored| stored.event.get().len()).sum();
        let mut tracer = std::mem::take(&mut self.tracer);
        let adding = self.hub.work_on(bytes, move || {
            for StoredEvent { seq, at, event } in &events {
                if let Ok(event) = EventView::parse(event.get()) {
                    tracer.add(*seq, *at, &event);
                }
            }
            (tracer, events)
        });
        let (tracer, events) = adding.await?;
        self.tracer = tracer;
        self.position = reached;
        self.memory.grow_to(self.tracer.held_bytes()).await?;
        if self.tracer.has_unnamed_calls() {
            self.tracer.name_calls(&self.hub.transcript_at(run, 0).await?.messages);
        }
        Ok(events)
    }

    /// What has changed about the trace since the last call. The first call gives all of it.
    pub fn take_changes(&mut self, run: &RunRecord) -> Trace {
        self.tracer.take_changes((!run.status.has_ended()).then(Timestamp::now))
    }
}
