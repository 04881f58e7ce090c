//! The ids under which agents may remember a thread.

use std::collections::BTreeSet;

use runbus_store::{AgentThread, Filter, Store, StoreError, ThreadKey, ThreadRecord};

use crate::keys::Keys;

/// Each agent that has run on the thread, with each id that it was given. A run that was imported,
/// or stored by an earlier version, does not say, and is taken to have had the thread's own.
pub(super) fn agent_threads_of(
    store: &dyn Store,
    keys: &Keys,
    key: &ThreadKey,
    thread: &ThreadRecord,
) -> Result<Vec<AgentThread>, StoreError> {
    let own_id = keys.agent_thread_id(&key.tenant, thread).unwrap_or(thread.thread_id.clone());
    let thread_id = Some(thread.thread_id.clone());
    let mut filter = Filter { thread_id, limit: Some(usize::MAX), ..Filter::default() };
    let mut found = BTreeSet::new();
    loop {
        let page = store.runs(&key.tenant, &filter)?;
        for run in page.entries {
            let thread_id = run.agent_thread_id.unwrap_or_else(|| own_id.clone());
            found.extend(run.agent.map(|agent| AgentThread { agent, thread_id }));
        }
        filter.cursor = page.next_cursor;
        if filter.cursor.is_none() {
            return Ok(found.into_iter().collect());
        }
    }
}
