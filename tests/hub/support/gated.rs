//! A store whose commits a test can hold up or fail, and which counts how often a thread's messages are
//! read.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};

use jiff::Timestamp;
use runbus::protocol::pieces::{Piece, PieceId};
use runbus::protocol::{Finding, NodeId, NodeRow};
use runbus::store::*;
use runbus::{Filter, Page, Project, RunRecord, ThreadRecord, Totals};

use super::TIMEOUT;

pub struct Gated<S>(S, Arc<Gate>);

#[derive(Default)]
pub struct Gate {
    state: Mutex<State>,
    changed: Condvar,
    transcript_reads: AtomicUsize,
    write_sizes: Mutex<Vec<usize>>,
}

#[derive(Default)]
struct State {
    is_held: bool,
    has_commit_waiting: bool,
    /// While this is set, a commit is made and then reported as failed, and reopening fails.
    is_failing: bool,
    /// This is called before a list of runs, or the run after another, is next read.
    interlude: Option<Box<dyn FnOnce() + Send>>,
}

/// Commits wait until this is dropped.
pub struct Held<'g>(&'g Gate);

pub fn gated<S: Store>(store: S) -> (Gated<S>, Arc<Gate>) {
    let gate = Arc::new(Gate::default());
    (Gated(store, gate.clone()), gate)
}

impl Gate {
    pub fn hold(&self) -> Held<'_> {
        self.change(|state| *state = State { is_held: true, ..State::default() });
        Held(self)
    }

    pub fn set_failing(&self, is_failing: bool) {
        self.change(|state| state.is_failing = is_failing);
    }

    pub fn before_reading_runs(&self, interlude: impl FnOnce() + Send + 'static) {
        self.change(|state| state.interlude = Some(Box::new(interlude)));
    }

    fn play_interlude(&self) {
        let interlude = self.state.lock().unwrap().interlude.take();
        if let Some(interlude) = interlude {
            interlude();
        }
    }

    fn check(&self) -> Result<(), StoreError> {
        if self.state.lock().unwrap().is_failing {
            Err(StoreError::new("a sync failed"))
        } else {
            Ok(())
        }
    }

    pub fn transcript_reads(&self) -> usize {
        self.transcript_reads.load(SeqCst)
    }

    /// About the size of each write so far that had events or a part of a tree.
    pub fn write_sizes(&self) -> Vec<usize> {
        self.write_sizes.lock().unwrap().clone()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
    }

    fn wait_while(&self, condition: impl FnMut(&mut State) -> bool) {
        assert!(
            !self
                .changed
                .wait_timeout_while(self.state.lock().unwrap(), TIMEOUT, condition)
                .unwrap()
                .1
                .timed_out()
        );
    }
}

impl Held<'_> {
    pub fn until_a_commit_waits(&self) {
        self.0.wait_while(|state| !state.has_commit_waiting);
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.is_held = false);
    }
}

fn size_of(write: &Write) -> Option<usize> {
    match write {
        Write::CreateRun(run) => Some(run.bytes()),
        Write::ChangeTree(_, change) => Some(change.bytes()),
        Write::Append(append) => {
            let tree = append.changes.iter().flat_map(|changes| &changes.tree);
            Some(append.batch.frames.bytes().len() + tree.map(|one| one.bytes()).sum::<usize>())
        }
        _ => None,
    }
}

macro_rules! pass_on {
    ($($method:ident($($name:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $method(&self, $($name: $type),*) -> Result<$output, StoreError> { self.0.$method($($name),*) })*
    };
}

impl<S: Store> Store for Gated<S> {
    fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        self.1.change(|state| state.has_commit_waiting = true);
        self.1.wait_while(|state| state.is_held);
        self.1.write_sizes.lock().unwrap().extend(writes.iter().filter_map(size_of));
        self.0.commit(writes)?;
        self.1.check()
    }

    fn commit_upkeep(&self, write: &Write) -> Result<(), StoreError> {
        self.0.commit_upkeep(write)
    }

    fn reopen(&self) -> Result<(), StoreError> {
        self.1.check()?;
        self.0.reopen()
    }

    fn nodes(
        &self,
        thread: &ThreadKey,
        selector: NodeSelector,
    ) -> Result<Vec<NodeRow>, StoreError> {
        // The indexer reads one node at a time, whenever it likes.
        if matches!(selector, NodeSelector::After { limit: u32::MAX, .. }) {
            self.1.transcript_reads.fetch_add(1, SeqCst);
        }
        self.0.nodes(thread, selector)
    }

    fn runs(&self, tenant: &str, filter: &Filter) -> Result<Page<RunRecord>, StoreError> {
        self.1.play_interlude();
        self.0.runs(tenant, filter)
    }

    fn next_run(
        &self,
        thread: &ThreadKey,
        after: u64,
    ) -> Result<Option<(u64, RunRecord)>, StoreError> {
        self.1.play_interlude();
        self.0.next_run(thread, after)
    }

    fn close(&self) {
        self.0.close();
    }

    fn secret(&self) -> [u8; 32] {
        self.0.secret()
    }

    pass_on! {
        clean_up() -> bool;
        batches(run: &RunKey, after: u64, max_bytes: usize) -> Vec<Batch>;
        segment(run: &RunKey, after: u64) -> Option<Segment>;
        uncompacted(limit: u32) -> Vec<Uncompacted>;
        run(thread: &ThreadKey, selector: RunSelector<'_>) -> Option<RunRecord>;
        attachment(run: &RunKey, which: Attachment) -> Option<String>;
        findings(run: &RunKey) -> Vec<Finding>;
        open_runs() -> Vec<RunRecord>;
        thread(thread: &ThreadKey) -> Option<ThreadRecord>;
        is_retired(thread: &ThreadKey) -> bool;
        is_answered(thread: &ThreadKey, interrupt_id: &str) -> bool;
        threads(tenant: &str, filter: &Filter) -> Page<ThreadRecord>;
        projects(tenant: &str, user: Option<&str>) -> Vec<Project>;
        totals(tenant: &str) -> Totals;
        usage(tenant: Option<&str>, query: &UsageQuery) -> Vec<UsageRow>;
        tokens_on(tenant: &str, day: Day) -> u64;
        users(tenant: &str, selector: UserSelector<'_>, day: Day) -> Vec<UserTotals>;
        agent_threads(user: &UserKey, limit: u32) -> Vec<AgentThread>;
        run_number(run: &RunKey) -> Option<u64>;
        children(thread: &ThreadKey, parents: &[NodeId]) -> Vec<(NodeId, NodeId)>;
        path_state(thread: &ThreadKey, node: NodeId) -> Option<String>;
        state_nodes(thread: &ThreadKey) -> Vec<NodeId>;
        piece_ids(thread: &ThreadKey) -> Vec<PieceId>;
        pieces(thread: &ThreadKey, ids: &[PieceId]) -> Vec<Piece>;
        deleted_messages(digest: i64, since: Timestamp) -> Vec<u64>;
        unindexed(tenant: Option<&str>, limit: u32) -> Vec<Unindexed>;
        terms(thread: &ThreadKey) -> Vec<String>;
        postings(term: &Term, below: ThreadNumber, limit: u32) -> Vec<Posting>;
        numbered_thread(tenant: &str, number: ThreadNumber) -> Option<ThreadRecord>;
        tenants() -> Vec<String>;
        notices() -> Vec<String>;
        settings(kind: &str) -> Vec<(String, String)>;
    }
}
