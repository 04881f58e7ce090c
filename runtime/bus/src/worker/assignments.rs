//! Which runs one worker has been given, and what it has yet to be told. There is no I/O and no
//! clock.
//!
//! Messages are not queued. They are worked out from the difference between what is so and what the
//! worker knows, so a slow connection holds no backlog, and a new connection loses nothing.

use std::collections::{HashMap, HashSet, VecDeque};

use runbus_protocol::Message;
use runbus_store::{RunKey, ThreadKey};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::wire::ToWorker;

/// `R` is the handle by which the caller knows a run.
pub(super) struct Assignments<R> {
    capacity: usize,
    /// Runs that have been admitted and have not begun.
    reserved: HashSet<Uuid>,
    jobs: HashMap<Uuid, Job<R>>,
    by_thread: HashMap<ThreadKey, Uuid>,
    /// The runs about which the worker may have to be told something, each once.
    due: VecDeque<Uuid>,
    stops: VecDeque<Uuid>,
}

struct Job<R> {
    run: R,
    thread: ThreadKey,
    /// The input is kept until the worker shows that it has the run.
    input: Option<Box<RawValue>>,
    is_start_sent: bool,
    steering: Vec<Message>,
    steering_sent: usize,
    /// How many of the worker's items are durable, and whether the worker has yet to be told so.
    durable_items: u64,
    is_ack_due: bool,
    is_due: bool,
}

impl<R: Clone> Assignments<R> {
    pub fn new() -> Self {
        Self {
            capacity: 0,
            reserved: HashSet::new(),
            jobs: HashMap::new(),
            by_thread: HashMap::new(),
            due: VecDeque::new(),
            stops: VecDeque::new(),
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
    }

    pub fn load(&self) -> usize {
        self.reserved.len() + self.jobs.len()
    }

    /// Whether the worker can take one more run, not counting the runs that are as good as over.
    pub fn has_room(&self, is_over: impl Fn(&R) -> bool) -> bool {
        let over = || self.jobs.values().filter(|job| is_over(&job.run)).count();
        self.load() < self.capacity || self.load() - over() < self.capacity
    }

    pub fn has(&self, id: &Uuid) -> bool {
        self.jobs.contains_key(id)
    }

    pub fn reserve(&mut self, id: Uuid) {
        self.reserved.insert(id);
    }

    /// Turns a reservation into a job. Says whether the reservation was still there.
    pub fn begin(&mut self, key: &RunKey, run: R, input: Box<RawValue>) -> bool {
        if !self.reserved.remove(&key.id) {
            return false;
        }
        // A host that keeps one agent for each thread must hear of the earlier run's stop first.
        if let Some(&earlier) = self.by_thread.get(&key.thread) {
            self.end(earlier);
        }
        self.by_thread.insert(key.thread.clone(), key.id);
        let job = Job {
            run,
            thread: key.thread.clone(),
            input: Some(input),
            is_start_sent: false,
            steering: Vec::new(),
            steering_sent: 0,
            durable_items: 0,
            is_ack_due: false,
            is_due: true,
        };
        self.jobs.insert(key.id, job);
        self.due.push_back(key.id);
        true
    }

    pub fn steer(&mut self, id: Uuid, message: Message) {
        if let Some(job) = self.make_due(id) {
            job.steering.push(message);
        }
    }

    /// Commits may be reported in any order, and an acknowledgement never goes back.
    pub fn acknowledge(&mut self, id: Uuid, offset: u64) {
        if let Some(job) = self.make_due(id) {
            job.durable_items = job.durable_items.max(offset);
            job.is_ack_due = true;
        }
    }

    pub fn end(&mut self, id: Uuid) {
        self.reserved.remove(&id);
        let Some(job) = self.jobs.remove(&id) else { return };
        self.by_thread.remove(&job.thread);
        if job.is_start_sent {
            self.stops.push_back(id);
        }
    }

    /// Notes that the worker has sent items for a run, and gives that run if it is this worker's.
    pub fn heard_of(&mut self, id: Uuid) -> Option<R> {
        let job = self.jobs.get_mut(&id).filter(|job| job.is_start_sent)?;
        job.input = None;
        Some(job.run.clone())
    }

    /// Takes a new connection's list of the runs that the worker `holds`, each with its count of
    /// steering messages. Gives the runs that the worker has worked on and no longer holds.
    pub fn resume(&mut self, mut holds: HashMap<Uuid, usize>) -> Vec<R> {
        let mut forgotten = Vec::new();
        for (_, job) in
            self.jobs.extract_if(|id, job| job.input.is_none() && !holds.contains_key(id))
        {
            self.by_thread.remove(&job.thread);
            forgotten.push(job.run);
        }
        for (id, job) in &mut self.jobs {
            let steered = holds.remove(id);
            job.is_start_sent = steered.is_some();
            job.steering_sent = steered.unwrap_or(0);
            job.is_due = true;
        }
        self.due = self.jobs.keys().copied().collect();
        self.stops = holds.into_keys().collect();
        forgotten
    }

    /// Gives up on the worker, and gives the runs that it had.
    pub fn close(&mut self) -> Vec<R> {
        std::mem::replace(self, Self::new()).jobs.into_values().map(|job| job.run).collect()
    }

    /// The next message for the worker. Stops come first, since they make room.
    pub fn next_message(&mut self) -> Option<String> {
        if let Some(run) = self.stops.pop_front() {
            return Some(ToWorker::Stop { run }.to_json());
        }
        while let Some(&id) = self.due.front() {
            if let Some(message) = self.jobs.get_mut(&id).and_then(|job| job.next_message(id)) {
                return Some(message);
            }
            self.due.pop_front();
        }
        None
    }

    fn make_due(&mut self, id: Uuid) -> Option<&mut Job<R>> {
        let job = self.jobs.get_mut(&id)?;
        if !job.is_due {
            job.is_due = true;
            self.due.push_back(id);
        }
        Some(job)
    }
}

impl<R> Job<R> {
    fn next_message(&mut self, run: Uuid) -> Option<String> {
        if let Some(input) = self.input.as_deref().filter(|_| !self.is_start_sent) {
            self.is_start_sent = true;
            return Some(ToWorker::Start { run, input }.to_json());
        }
        if let Some(message) = self.steering.get(self.steering_sent) {
            self.steering_sent += 1;
            return Some(ToWorker::Steer { run, message }.to_json());
        }
        self.is_due = std::mem::take(&mut self.is_ack_due);
        self.is_due.then(|| ToWorker::Ack { run, offset: self.durable_items }.to_json())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn id(run: u128) -> Uuid {
        Uuid::from_u128(run)
    }

    fn begin(assignments: &mut Assignments<u128>, run: u128, thread: &str) {
        let key = RunKey { thread: ThreadKey::new("tenant", thread), id: id(run) };
        assignments.reserve(key.id);
        assert!(assignments.begin(&key, run, RawValue::from_string("{}".into()).unwrap()));
    }

    /// What the worker is told now, each message as its type and its run.
    fn sent(assignments: &mut Assignments<u128>) -> Vec<String> {
        let summary = |json: String| {
            let message: Value = serde_json::from_str(&json).unwrap();
            let run: Uuid = message["run"].as_str().unwrap().parse().unwrap();
            format!("{} {}", message["type"].as_str().unwrap(), run.as_u128())
        };
        std::iter::from_fn(|| assignments.next_message()).map(summary).collect()
    }

    #[test]
    fn a_slow_connection_gets_one_ack_and_never_hears_of_a_run_that_ended_meanwhile() {
        let mut assignments = Assignments::new();
        begin(&mut assignments, 1, "a");
        begin(&mut assignments, 2, "b");
        assignments.end(id(2));
        assignments.acknowledge(id(1), 5);
        assignments.acknowledge(id(1), 9);
        assert_eq!(sent(&mut assignments), ["start 1", "ack 1"]);
    }

    #[test]
    fn an_ack_never_goes_back() {
        let mut assignments = Assignments::new();
        begin(&mut assignments, 1, "a");
        assignments.acknowledge(id(1), 9);
        sent(&mut assignments);
        assignments.acknowledge(id(1), 5);
        let ack = ToWorker::Ack { run: id(1), offset: 9 };
        assert_eq!(assignments.next_message(), Some(ack.to_json()));
    }

    #[test]
    fn a_threads_earlier_run_is_stopped_before_its_next_one_starts() {
        let mut assignments = Assignments::new();
        begin(&mut assignments, 1, "a");
        sent(&mut assignments);
        begin(&mut assignments, 2, "a");
        assert_eq!(sent(&mut assignments), ["stop 1", "start 2"]);
    }

    #[test]
    fn a_new_connection_gets_exactly_what_the_worker_lacks() {
        let mut assignments = Assignments::new();
        for (run, thread) in [(1, "held"), (2, "forgotten"), (3, "never seen")] {
            begin(&mut assignments, run, thread);
        }
        assignments.steer(id(1), Message::user("m1", "first"));
        assignments.steer(id(1), Message::user("m2", "second"));
        sent(&mut assignments);
        assert_eq!(assignments.heard_of(id(2)), Some(2));

        let forgotten = assignments.resume(HashMap::from([(id(1), 1), (id(4), 0)]));
        assert_eq!(forgotten, [2]);
        let mut messages = sent(&mut assignments);
        messages.sort();
        assert_eq!(messages, ["start 3", "steer 1", "stop 4"]);
    }

    #[test]
    fn reservations_take_room_and_runs_that_are_over_do_not() {
        let mut assignments = Assignments::new();
        assignments.set_capacity(2);
        begin(&mut assignments, 1, "a");
        assignments.reserve(id(2));
        assert!(!assignments.has_room(|_| false));
        assert!(assignments.has_room(|&run| run == 1));
    }
}
