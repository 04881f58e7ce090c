//! What one worker has been given, and what it has yet to be told. No I/O and no clock.
//!
//! Orders are not queued but worked out from the difference between what is so and what the worker
//! knows. So a slow connection holds no backlog, and a new one loses nothing.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use runbus_protocol::Message;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::wire::Order;
use crate::run::Run;
use runbus_store::ThreadKey;

#[derive(Default)]
pub(super) struct Ledger {
    pub capacity: usize,
    /// Runs that have been admitted and have not begun.
    reserved: HashSet<Uuid>,
    jobs: HashMap<Uuid, Job>,
    by_thread: HashMap<ThreadKey, Uuid>,
    /// The runs of which there is news, each once.
    due: VecDeque<Uuid>,
    stops: VecDeque<Uuid>,
}

struct Job {
    run: Arc<Run>,
    /// Kept until the worker shows that it has the run.
    input: Option<Box<RawValue>>,
    is_started: bool,
    steering: Vec<Message>,
    steering_sent: usize,
    unsent_ack: Option<u64>,
    is_due: bool,
}

impl Ledger {
    pub fn load(&self) -> usize {
        self.reserved.len() + self.jobs.len()
    }

    /// Whether it can take one more run, given that those `leaving` are about to be cancelled for it.
    pub fn has_room(&self, leaving: &[Arc<Run>]) -> bool {
        // A viewer can see a run end, and start another, before the job is gone.
        let is_over = |job: &&Job| {
            job.run.has_terminal_event() || leaving.iter().any(|run| Arc::ptr_eq(run, &job.run))
        };
        self.load() < self.capacity
            || self.load() - self.jobs.values().filter(is_over).count() < self.capacity
    }

    pub fn has(&self, run: &Uuid) -> bool {
        self.jobs.contains_key(run)
    }

    pub fn reserve(&mut self, id: Uuid) {
        self.reserved.insert(id);
    }

    /// Makes a job of a reservation. Says whether that was still there.
    pub fn begin(&mut self, run: Arc<Run>, input: Box<RawValue>) -> bool {
        let (id, input) = (run.key.id, Some(input));
        if !self.reserved.remove(&id) {
            return false;
        }
        // A host that keeps one agent for each thread must hear of the earlier run's stop first.
        if let Some(&earlier) = self.by_thread.get(&run.key.thread) {
            self.end(earlier);
        }
        self.by_thread.insert(run.key.thread.clone(), id);
        let job = Job {
            run,
            input,
            is_started: false,
            steering: Vec::new(),
            steering_sent: 0,
            unsent_ack: None,
            is_due: false,
        };
        self.jobs.insert(id, job);
        self.change(id, |_| {});
        true
    }

    pub fn steer(&mut self, id: Uuid, message: Message) {
        self.change(id, |job| job.steering.push(message));
    }

    pub fn acknowledge(&mut self, id: Uuid, offset: u64) {
        self.change(id, |job| job.unsent_ack = Some(offset));
    }

    pub fn end(&mut self, id: Uuid) {
        self.reserved.remove(&id);
        if let Some(job) = self.jobs.remove(&id) {
            self.by_thread.remove(&job.run.key.thread);
            self.stops.extend(job.is_started.then_some(id));
        }
    }

    /// The run for which the worker has sent items, if it is this worker's.
    pub fn heard_of(&mut self, id: Uuid) -> Option<Arc<Run>> {
        let job = self.jobs.get_mut(&id).filter(|job| job.is_started)?;
        job.input = None;
        Some(job.run.clone())
    }

    /// Takes a new connection's word on the runs that the worker `holds`. Gives those that it has
    /// worked on and forgotten.
    pub fn resume(&mut self, mut holds: HashMap<Uuid, usize>) -> Vec<Arc<Run>> {
        let is_forgotten =
            |id: &Uuid, job: &mut Job| job.input.is_none() && !holds.contains_key(id);
        let forgotten: Vec<_> =
            self.jobs.extract_if(is_forgotten).map(|(_, job)| job.run).collect();
        for run in &forgotten {
            self.by_thread.remove(&run.key.thread);
        }
        for (id, job) in &mut self.jobs {
            let steered = holds.remove(id);
            (job.is_started, job.steering_sent, job.is_due) =
                (steered.is_some(), steered.unwrap_or(0), true);
        }
        (self.due, self.stops) = (self.jobs.keys().copied().collect(), holds.into_keys().collect());
        forgotten
    }

    /// Gives up on the worker, and gives the runs that it had.
    pub fn close(&mut self) -> Vec<Arc<Run>> {
        std::mem::take(self).jobs.into_values().map(|job| job.run).collect()
    }

    /// The next thing to tell the worker. Stops come first, since they make room.
    pub fn next_order(&mut self) -> Option<String> {
        if let Some(run) = self.stops.pop_front() {
            return Some(Order::Stop { run }.to_json());
        }
        while let Some(&run) = self.due.front() {
            if let Some(order) = self.jobs.get_mut(&run).and_then(Job::next_order) {
                return Some(order);
            }
            self.due.pop_front();
        }
        None
    }

    fn change(&mut self, id: Uuid, change: impl FnOnce(&mut Job)) {
        if let Some(job) = self.jobs.get_mut(&id) {
            change(job);
            self.due.extend((!std::mem::replace(&mut job.is_due, true)).then_some(id));
        }
    }
}

impl Job {
    fn next_order(&mut self) -> Option<String> {
        let run = self.run.key.id;
        if let Some(input) = self.input.as_deref().filter(|_| !self.is_started) {
            self.is_started = true;
            return Some(Order::Start { run, input }.to_json());
        }
        if let Some(message) = self.steering.get(self.steering_sent) {
            self.steering_sent += 1;
            return Some(Order::Steer { run, message }.to_json());
        }
        let ack = self.unsent_ack.take().map(|offset| Order::Ack { run, offset }.to_json());
        self.is_due = ack.is_some();
        ack
    }
}
