//! Keeps a tab that still shows a deleted thread from bringing its messages back.
//!
//! For a day, the store keeps a digest of the thread's key and of each of its messages' ids.

use std::collections::HashSet;

use jiff::Timestamp;
use runbus_protocol::{RunInput, StoredThread, ThreadRows};
use runbus_store::{InStore, Store, StoreError, TOMBSTONE_LIFE, ThreadKey, Tombstone};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::error::HubError;

/// The tombstone for `thread`, which belongs to `user` and is about to be deleted.
pub(super) fn tombstone_of(
    store: &dyn Store,
    thread: &ThreadKey,
    user: Option<&str>,
) -> Result<Tombstone, StoreError> {
    let digest = thread_digest(thread, user);
    let nodes = InStore::new(store, thread).nodes()?;
    let message_digests =
        nodes.iter().map(|node| message_digest(digest, &node.message_id)).collect();
    Ok(Tombstone { digest, at: Timestamp::now(), message_digests })
}

/// Fails if `input` has a message that was deleted with an earlier thread of this key and user,
/// unless an import has put it into the `stored` thread again. Otherwise it says whether there is
/// any such earlier thread.
pub(super) fn check_not_deleted(
    store: &dyn Store,
    thread: &ThreadKey,
    user: Option<&str>,
    input: &RunInput,
    stored: &StoredThread,
) -> Result<bool, HubError> {
    let digest = thread_digest(thread, user);
    let deleted = store.deleted_messages(digest, Timestamp::now() - TOMBSTONE_LIFE)?;
    if deleted.is_empty() {
        return Ok(false);
    }
    let deleted: HashSet<u64> = deleted.into_iter().collect();
    let held: HashSet<&str> = stored.message_ids().collect();
    let is_deleted = |id: &str| !held.contains(id) && deleted.contains(&message_digest(digest, id));
    if input.messages()?.iter().any(|message| is_deleted(&message.id)) {
        return Err(HubError::ThreadDeleted);
    }
    Ok(true)
}

fn thread_digest(thread: &ThreadKey, user: Option<&str>) -> i64 {
    let key = serde_json::json!([thread.tenant, thread.thread_id, user]).to_string();
    xxh3_64(key.as_bytes()).cast_signed()
}

fn message_digest(thread_digest: i64, message_id: &str) -> u64 {
    xxh3_64_with_seed(message_id.as_bytes(), thread_digest.cast_unsigned())
}
