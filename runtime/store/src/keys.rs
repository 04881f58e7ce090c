//! The keys of threads, runs and users. The tenant is part of each.

use std::sync::Arc;

use runbus_protocol::NodeId;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::records::RunRecord;

/// The tenant of a hub that has no others.
pub const DEFAULT_TENANT: &str = "default";

/// A thread, which exists within one tenant.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the two parts of the key")]
pub struct ThreadKey {
    pub tenant: Arc<str>,
    pub thread_id: Arc<str>,
}

impl ThreadKey {
    /// The thread `thread_id` of `tenant`.
    pub fn new(tenant: impl Into<Arc<str>>, thread_id: impl Into<Arc<str>>) -> Self {
        Self { tenant: tenant.into(), thread_id: thread_id.into() }
    }

    /// The digest under which a store remembers this id once the thread is deleted, so that a new
    /// thread with the same id does not inherit an agent's memory of the old one. Only the default
    /// tenant needs that, because agents never see the ids of other tenants' threads.
    pub fn retired_id(&self) -> Option<i64> {
        (*self.tenant == *DEFAULT_TENANT).then(|| xxh3_64(self.thread_id.as_bytes()).cast_signed())
    }

    /// The id under which changes to this thread are announced to its followers.
    pub fn wakeup_id(&self) -> Uuid {
        Uuid::from_u128(xxh3_128(format!("{}\0{}", self.tenant, self.thread_id).as_bytes()))
    }
}

/// A run, by its thread and the hub's id for it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the two parts of the key")]
pub struct RunKey {
    pub thread: ThreadKey,
    pub id: Uuid,
}

impl From<&RunRecord> for RunKey {
    fn from(run: &RunRecord) -> Self {
        Self { thread: ThreadKey::new(&*run.tenant, &*run.thread_id), id: run.id }
    }
}

/// A user, who exists within one tenant.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the two parts of the key")]
pub struct UserKey {
    pub tenant: Arc<str>,
    pub user: Arc<str>,
}

impl UserKey {
    /// The user `user` of `tenant`.
    pub fn new(tenant: impl Into<Arc<str>>, user: impl Into<Arc<str>>) -> Self {
        Self { tenant: tenant.into(), user: user.into() }
    }
}

/// Which of a thread's runs is meant.
#[derive(Debug, Clone, Copy)]
pub enum RunSelector<'s> {
    /// The run that the hub knows by this id, or else the newest that the client knows by it.
    Id(&'s str),
    /// The newest run with this [`RunRecord::fingerprint`].
    Fingerprint(u64),
}

/// Which of a thread's nodes are meant. There are at most `limit`.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum NodeSelector {
    /// Those whose ids come after `node`, in that order.
    After { node: NodeId, limit: u32 },
    /// `node`, its parent, and so on toward the root.
    Upwards { node: NodeId, limit: u32 },
}
