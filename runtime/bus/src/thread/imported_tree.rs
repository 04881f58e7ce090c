//! The tree of an import, which is checked like any input and stored as it comes.

use runbus_protocol::pieces::Packer;
use runbus_protocol::{NodeId, ROOT, RunInput, SavedThread, ThreadRows, TreeImport};
use runbus_store::{InStore, StoreError, ThreadKey};
use serde_json::value::RawValue;

use super::import_writes::ImportWrites;
use super::imported_run::invalid;
use crate::caller::Caller;
use crate::error::HubError;
use crate::history::MessageNode;
use crate::limits::Limits;
use crate::log::LogReader;

pub(super) struct ImportedTree {
    tree: TreeImport,
    pub has_head: bool,
}

impl ImportedTree {
    /// The thread's runs must have been committed.
    pub async fn begin(reader: &LogReader, thread: &ThreadKey) -> Result<Self, HubError> {
        let thread = thread.clone();
        let reading = reader.read(move |store| {
            let rows = InStore::new(store, &thread);
            rows.piece_ids().map(|ids| Packer::new(rows.key(), ids))
        });
        Ok(Self { tree: TreeImport::new(reading.await?), has_head: false })
    }

    pub fn add_node(&mut self, entry: &MessageNode, limits: &Limits) -> Result<(), HubError> {
        // A client sends the message back in every input, so it must be valid there. An activity is
        // never sent back.
        if entry.message.activity_type.is_none() {
            let message = serde_json::to_string(&entry.message).map_err(StoreError::new)?;
            let input = format!(r#"{{"messages":[{message}]}}"#);
            RunInput::parse(input.as_bytes(), "import", &limits.of_stream())?;
        }
        match self.tree.add_node(entry.parent.unwrap_or(ROOT), &entry.message) {
            node if node == entry.node => Ok(()),
            node => Err(invalid(format!("the next node must be {node}, not {}", entry.node))),
        }
    }

    pub fn add_path(
        &mut self,
        node: NodeId,
        json: &RawValue,
        caller: &Caller,
        limits: &Limits,
    ) -> Result<(), HubError> {
        // This is checked first, since it bounds how deeply the rest has to recurse.
        limits.of_stream().check_nesting("a path's state", json.get())?;
        self.tree.add_state(node, &SavedThread::from_export(json.get(), !caller.is_end_user())?);
        Ok(())
    }

    pub fn set_head(&mut self, node: NodeId, state_node: NodeId) -> Result<(), HubError> {
        self.has_head = self.tree.set_head(node, state_node);
        if self.has_head {
            Ok(())
        } else {
            Err(invalid("the nodes do not form a tree with this head"))
        }
    }

    pub fn flush(&mut self, thread: &ThreadKey, writes: &mut ImportWrites) {
        writes.change_tree(thread, self.tree.take_change());
    }
}
