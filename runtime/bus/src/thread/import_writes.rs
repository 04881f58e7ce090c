//! The writes of an import that have not been committed. Each is small where its data can be
//! divided, since every tenant waits for the commit that has it.

use runbus_protocol::TreeChange;
use runbus_store::{Append, NewRun, RunKey, ThreadKey, Write};

use crate::log::MIN_COMMIT_BYTES;

/// An import waits for its commits after this many writes, or this many bytes of lines.
const WRITES_IN_FLIGHT: usize = 512;
const BYTES_IN_FLIGHT: usize = 2 << 20;

#[derive(Default)]
pub(super) struct ImportWrites {
    writes: Vec<Write>,
    /// The size of the lines that have been read since the writes were last taken.
    line_bytes: usize,
}

impl ImportWrites {
    pub fn count_line(&mut self, line: &[u8]) {
        self.line_bytes += line.len();
    }

    pub fn is_full(&self) -> bool {
        self.writes.len() >= WRITES_IN_FLIGHT || self.line_bytes >= BYTES_IN_FLIGHT
    }

    pub fn take(&mut self) -> Vec<Write> {
        std::mem::take(self).writes
    }

    /// The run comes before the pieces of its input, since it may make their thread. No one can read
    /// it until the import is finished.
    pub fn create_run(&mut self, mut run: NewRun) {
        let thread = RunKey::from(&run.record).thread;
        let tree = run.tree.take_if(|tree| tree.bytes() > MIN_COMMIT_BYTES);
        self.writes.push(Write::CreateRun(Box::new(run)));
        if let Some(tree) = tree {
            self.change_tree(&thread, tree);
        }
    }

    pub fn append(&mut self, mut append: Append) {
        if let Some(changes) = &mut append.changes {
            // These are for resuming a run, and an unfinished import is never resumed.
            changes.attachments.clear();
            if changes.tree.iter().map(TreeChange::bytes).sum::<usize>() > MIN_COMMIT_BYTES {
                for change in std::mem::take(&mut changes.tree) {
                    self.change_tree(&append.run.thread, change);
                }
            }
        }
        self.writes.push(Write::Append(append));
    }

    pub fn change_tree(&mut self, thread: &ThreadKey, change: TreeChange) {
        let parts = change.divided(MIN_COMMIT_BYTES).into_iter();
        self.writes.extend(parts.map(|part| Write::ChangeTree(thread.clone(), Box::new(part))));
    }
}
