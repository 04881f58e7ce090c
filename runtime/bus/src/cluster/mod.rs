//! Being one node of several that share a store.
//!
//! A thread that has live runs has one *home*: the node where their actors are. Whatever changes the
//! thread is done there, so the rules of a single hub hold as they stand. Other nodes send it
//! *errands*, and follow its runs through *mirrors*. Nodes talk only through the store.
//!
//! | File | Job |
//! | --- | --- |
//! | `home` | Claiming a thread, with any runs that a dead node left on it, and releasing it |
//! | `errand`, `post` | Having something done at a thread's home; the letters that carry it |
//! | `mirror` | A remote run's feed, read once for all of this node's viewers |
//! | `lease`, `upkeep` | When a node counts as dead; the heartbeat, and taking over what is left |

mod errand;
mod home;
mod lease;
mod mirror;
mod post;
mod upkeep;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use dashmap::DashMap;
pub(crate) use errand::{Blob, Errand, HERE, MAX_HOPS};
use futures::future::BoxFuture;
pub(crate) use mirror::Mirror;
use parking_lot::{Mutex, RwLock};
pub(crate) use upkeep::{beat, start};

use crate::error::HubError;
use runbus_store::ThreadKey;

pub(crate) type Reload = Arc<dyn Fn() -> BoxFuture<'static, Result<(), HubError>> + Send + Sync>;

/// What a hub keeps because it is part of a cluster. A hub that is not leaves it empty.
#[derive(Default)]
pub(crate) struct Node {
    /// The threads whose home this is, each with the writer's term in which it was claimed.
    homes: DashMap<ThreadKey, u64>,
    post: post::Post,
    pub mirrors: mirror::Mirrors,
    /// Beats take turns, so that an older list of agents cannot replace a newer.
    beating: tokio::sync::Mutex<()>,
    /// Whether the last heartbeat failed.
    pub is_cut_off: AtomicBool,
    last_census: Mutex<Option<Instant>>,
    /// Reads the settings again, after another node has changed them.
    pub reload_settings: RwLock<Option<Reload>>,
}

impl Node {
    /// Whether word from other nodes may be failing to arrive. A heartbeat that hangs has not failed yet.
    pub fn is_out_of_touch(&self, now: Instant) -> bool {
        self.last_census.lock().is_some_and(|then| now > then + 2 * lease::BEAT_INTERVAL)
    }
}
