//! What a run's actor owns, and the steps that it takes. Each step carries items from the queue to
//! the [`Recorder`], or carries out a command, and hands the result to the log writer.

use std::sync::Arc;

use runbus_protocol::Message;
use runbus_store::Attachment;

use super::commands::{Command, Inspection};
use super::deadlines::Stage;
use super::queue::{QueueReceiver, Queued};
use super::{
    AdapterHandle, Delivery, NewActor, PublishAnswer, PublishedPart, Recorder, RunHandle,
    RunSpawner, Steering, ToAdapter, WorkerItems, failure,
};
use crate::error::{HubError, Quota};
use crate::log::Uncommitted;
use crate::memory::Reservation;

/// How much is taken from the queue between flushes. actix lets other actors run after 16 such
/// steps.
const STEP_BYTES: u32 = 32 << 10;
/// What a run holds whatever it says: its actors, and its agent's connection.
const RUN_BYTES: usize = 32 << 10;
/// A run's memory is counted in steps of this, so that most events do not change the count.
const MEMORY_STEP: usize = 8 << 10;

pub(super) struct ActiveRun {
    pub run: RunHandle,
    pub queue: QueueReceiver,
    recorder: Recorder,
    spawner: Arc<RunSpawner>,
    /// The supervisor's permit for the run. It is dropped at the terminal event, before any
    /// viewer can see that event and start another run.
    permit: Option<Box<dyn Send>>,
    memory: Reservation,
    input_bytes: usize,
    adapter: Option<AdapterHandle>,
    /// Reads that wait until the run has left its thread's queue.
    inspections: Vec<Inspection>,
    /// What was taken from the queue with the end of the stream, until the run is closed.
    last_taken: Option<Box<Uncommitted>>,
    /// Whether the actor has stopped on purpose. If it is dropped before that, it has panicked.
    pub has_stopped: bool,
}

impl ActiveRun {
    pub fn new(
        run: RunHandle,
        queue: QueueReceiver,
        spawner: Arc<RunSpawner>,
        new: NewActor,
    ) -> Self {
        let mut active = Self {
            memory: run.log().tenant().memory().count(0),
            input_bytes: new.input_bytes,
            run,
            queue,
            recorder: new.recorder,
            spawner,
            permit: Some(new.permit),
            adapter: None,
            inspections: Vec::new(),
            last_taken: None,
            has_stopped: false,
        };
        active.count_memory();
        active
    }

    fn count_memory(&mut self) {
        let bytes = RUN_BYTES + self.input_bytes + self.recorder.held_bytes();
        let bytes = bytes.next_multiple_of(MEMORY_STEP);
        self.memory.resize(bytes);
        self.run.set_held_bytes(bytes);
    }

    /// Takes deliveries until the queue is empty, the stream has ended, or `max_bytes` have been
    /// taken.
    fn take_deliveries(&mut self, uncommitted: &mut Uncommitted, max_bytes: u32) {
        let storage_full = self.run.log().check_storage().err();
        while uncommitted.cost < max_bytes
            && !self.recorder.pipeline().is_ended()
            && let Some(Queued { delivery, cost }) = self.queue.take()
        {
            uncommitted.cost += cost;
            self.recorder.reserve(cost as usize);
            match (delivery, &storage_full) {
                (Delivery::Begin(begin), _) => {
                    let (prepared, beginning) = *begin;
                    self.recorder.begin(prepared, beginning, uncommitted);
                }
                (Delivery::End(ending), _) => self.recorder.end(*ending),
                (Delivery::Usage(usage), _) => self.recorder.take_usage(&usage),
                // A publisher can be told to try again later. Any other producer's run must end.
                (Delivery::FromPublisher(published), full) => {
                    let (part, reply) = *published;
                    reply.send_after(uncommitted, self.publish(&part, full));
                }
                (_, Some(full)) => self.recorder.end(failure(full.code(), &full.to_string())),
                (Delivery::Lines(lines), None) => self.recorder.take_lines(&lines),
                (Delivery::Items(items), None) => self.recorder.take_all(&items),
                (Delivery::Stray(stray), None) => self.recorder.take_stray(*stray),
                (Delivery::FromWorker(from_worker), None) => {
                    let WorkerItems { items, offset, ending, reply } = *from_worker;
                    self.recorder.take_from_worker(&items, offset, ending);
                    reply.send_after(uncommitted, self.recorder.pipeline().items_taken());
                }
            }
        }
    }

    fn publish(&mut self, part: &PublishedPart, storage_full: &Option<HubError>) -> PublishAnswer {
        let verdict = match storage_full {
            Some(full) => Err(full.clone()),
            None => self.recorder.take_from_publisher(part),
        };
        let pipeline = self.recorder.pipeline();
        let awaits_finish = pipeline.is_at_terminal_event() && !pipeline.is_ended();
        PublishAnswer { next_offset: pipeline.items_taken(), verdict, awaits_finish }
    }

    fn steer(&mut self, message: Box<Message>) -> Result<(), HubError> {
        if self.recorder.pipeline().has_terminal_event() {
            return Err(HubError::RunEnded);
        }
        let Some(AdapterHandle { adapter, unread: Some(unread) }) = &self.adapter else {
            return Err(HubError::NotSteerable);
        };
        let has_room = self.recorder.unshown_steering() < Steering::LIMIT;
        let Some(unread) = unread.clone().try_acquire_owned().ok().filter(|_| has_room) else {
            return Err(HubError::over(Quota::Steering, Steering::LIMIT));
        };
        if !adapter.connected() {
            return Err(HubError::RunEnded);
        }
        self.recorder.steer((*message).clone());
        adapter.do_send(ToAdapter::Steer(Steering { message, _unread: unread }));
        Ok(())
    }

    /// Sends what is new to the log writer, and stops the actor once the stream has ended.
    fn flush(&mut self, mut uncommitted: Box<Uncommitted>) {
        self.spawner.flush(self.run.info(), &mut self.recorder, &mut uncommitted);
        self.count_memory();
        let pipeline = self.recorder.pipeline();
        self.run.note_progress(self.recorder.stage(), uncommitted.cost > 0);
        if self.recorder.has_begun() {
            for inspect in self.inspections.drain(..) {
                inspect(&self.recorder, &mut uncommitted);
            }
        }
        if pipeline.has_terminal_event() {
            self.permit = None;
            if let Some(handle) = &mut self.adapter
                && handle.unread.take().is_some()
            {
                handle.adapter.do_send(ToAdapter::EndSteering);
            }
        }
        if pipeline.is_ended() || uncommitted.detaches {
            self.has_stopped = true;
            // The queue closes first, so that the end of an agent that was stopped is not taken as
            // the run's.
            self.run.queue().close();
            self.adapter = None;
        }
        self.spawner.writer().append(self.run.log(), uncommitted);
    }

    /// If the stream ends with what this takes, [`Self::close`] must be the next step.
    pub fn take_from_queue(&mut self) {
        if self.has_stopped {
            return;
        }
        let mut uncommitted = Box::default();
        self.take_deliveries(&mut uncommitted, STEP_BYTES);
        if self.recorder.pipeline().is_ended() {
            self.last_taken = Some(uncommitted);
        } else {
            self.flush(uncommitted);
        }
    }

    pub fn must_close(&self) -> bool {
        self.last_taken.is_some()
    }

    /// This goes through all that the run holds, however small its last item was.
    pub fn close(&mut self) {
        if let Some(uncommitted) = self.last_taken.take() {
            self.flush(uncommitted);
        }
    }

    pub fn execute(&mut self, command: Command) {
        // Dropping a command drops its reply, which tells its sender that the run has ended.
        if self.has_stopped {
            return;
        }
        let mut uncommitted = Box::<Uncommitted>::default();
        match command {
            Command::SetAdapter(adapter) => {
                self.adapter = Some(adapter);
                if self.recorder.stage() == Stage::Streaming {
                    return;
                }
                // A queued run must take its `Begin` before it can be steered, and an agent that
                // has finished already must be told that no steering will come.
                self.take_deliveries(&mut uncommitted, STEP_BYTES);
            }
            Command::PreviewCancel(reply) => {
                return drop(reply.send(self.recorder.thread_if_cancelled()));
            }
            Command::NoteHandover => {
                uncommitted.changes().attachments.push((Attachment::Handover, "true".into()));
            }
            Command::End(ending) => {
                self.take_deliveries(&mut uncommitted, u32::MAX);
                self.recorder.end(ending);
            }
            Command::Detach => {
                self.take_deliveries(&mut uncommitted, u32::MAX);
                uncommitted.detaches = true;
            }
            Command::Steer(message, reply) => {
                reply.send_after(&mut uncommitted, self.steer(message))
            }
            Command::Inspect(inspection) => self.inspections.push(inspection),
        }
        self.flush(uncommitted);
    }
}

impl Drop for ActiveRun {
    /// actix neither catches a panic nor reports it, but it does drop the actor.
    fn drop(&mut self) {
        if !self.has_stopped {
            self.run.crash();
        }
    }
}
