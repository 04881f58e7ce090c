//! The names of a node's connections, which the server shows as `application_name`. They are how a
//! node finds the backend of one of its connections, and how another node finds all of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::statement::{Statement, sql};

pub(super) struct Names {
    /// What all the names begin with.
    pub node: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next: u32,
    open: BTreeSet<u32>,
    /// Connections with a lower number were open when one of them fell silent.
    suspect_below: u32,
    /// How many connections have been abandoned, and how many of those have been swept up.
    abandoned: u64,
    swept: u64,
}

/// The name of one connection, which counts as open until this is dropped.
pub(super) struct Name {
    pub text: String,
    /// Whether the server is known to have nothing under way for this connection.
    pub is_at_rest: bool,
    number: u32,
    names: Arc<Names>,
}

/// The statement that ends the backends of abandoned connections. Behind a proxy they may never
/// learn that their client has gone, and they keep their locks meanwhile.
pub(super) struct Sweep {
    pub statement: Statement<'static>,
    covers: u64,
}

impl Names {
    pub fn new() -> Arc<Self> {
        let node = format!("runbus-{}", uuid::Uuid::new_v4().simple());
        Arc::new(Self { node, state: Mutex::default() })
    }

    /// A name that ends in `suffix`. The server keeps 63 bytes, which leaves 15 for that.
    pub fn take(self: &Arc<Self>, suffix: &str) -> Name {
        let mut state = self.state.lock();
        let number = state.next;
        state.next += 1;
        state.open.insert(number);
        let text = self.stem(number) + suffix;
        Name { text, is_at_rest: false, number, names: self.clone() }
    }

    /// What silences one connection has often silenced all, and finding that out takes seconds for
    /// each. So none that is open now is used again.
    pub fn suspect_all(&self) {
        let mut state = self.state.lock();
        state.suspect_below = state.next;
    }

    pub fn due_sweep(&self) -> Option<Sweep> {
        let state = self.state.lock();
        if state.swept == state.abandoned {
            return None;
        }
        // A connection that is opened while this is on its way has a later name.
        let statement = sql!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE starts_with(application_name, $1) AND application_name COLLATE \"C\" < $2
                 AND left(application_name, length($2)) <> ALL ($3)",
            self.node.clone(),
            self.stem(state.next),
            state.open.iter().map(|&number| self.stem(number)).collect::<Vec<_>>(),
        );
        Some(Sweep { statement, covers: state.abandoned })
    }

    pub fn finish_sweep(&self, sweep: &Sweep) {
        let mut state = self.state.lock();
        state.swept = state.swept.max(sweep.covers);
    }

    /// Stems are of one length, so they sort as their numbers do.
    fn stem(&self, number: u32) -> String {
        format!("{}-{number:08x}", self.node)
    }
}

impl Name {
    pub fn is_suspect(&self) -> bool {
        self.number < self.names.state.lock().suspect_below
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let mut state = self.names.state.lock();
        state.open.remove(&self.number);
        state.abandoned += u64::from(!self.is_at_rest);
    }
}
