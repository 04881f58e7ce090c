//! Being one of several nodes that share a store.
//!
//! A thread that has live runs has one *owner*: the node where its actors are. Whatever changes the
//! thread is done there, so the rules of a single hub hold as they stand. Other nodes send the
//! owner requests, and read its runs from the store. Nodes talk only through the store.
//!
//! | File | Job |
//! | --- | --- |
//! | `ownership` | Claims and releases threads in the shared store |
//! | `request`, `rpc` | What one node can ask of another, and how that travels |
//! | `router` | Has a request carried out by the thread's owner, which may be this node |
//! | `succession` | Passes work on from a node that is shutting down |
//! | `placement` | Chooses the node on which a run starts |
//! | `serve` | Carries out the requests of other nodes |
//! | `forwarded_worker` | A worker whose connection and runs are on different nodes |
//! | `lease` | When a node counts as dead |
//! | `node`, `heartbeat`, `maintenance` | What a node does by itself |

mod forwarded_worker;
mod heartbeat;
mod lease;
mod maintenance;
mod node;
mod ownership;
mod placement;
mod request;
mod router;
mod rpc;
mod serve;
mod succession;

use std::ops::Deref;
use std::sync::Arc;

pub(crate) use forwarded_worker::ForwardedWorker;
pub(crate) use maintenance::Maintenance;
pub(crate) use node::Node;
pub(crate) use ownership::SharedOwnership;
pub(crate) use request::{NodeRequest, WorkerHello};
pub(crate) use router::Router;
use runbus_store::Store;
use runbus_store::cluster::Cluster;

/// A store that several nodes share.
#[derive(Clone)]
pub(crate) struct SharedStore(Arc<dyn Store>);

impl SharedStore {
    pub fn of(store: &Arc<dyn Store>) -> Option<Self> {
        store.cluster().map(|_| Self(store.clone()))
    }
}

impl Deref for SharedStore {
    type Target = dyn Cluster;

    fn deref(&self) -> &Self::Target {
        self.0.cluster().expect("a store that is shared stays so")
    }
}
