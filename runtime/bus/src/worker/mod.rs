//! Workers: long-lived hosts that connect to the hub and serve an agent's runs.
//!
//! | File | Job |
//! | --- | --- |
//! | `wire` | The messages between the hub and a worker |
//! | `assignments` | The rules for one worker: which runs it has, and what it has yet to be told |
//! | `pool` | The workers of each agent, and which of them gets a run |
//! | `connection` | One connection of a worker |

mod assignments;
mod connection;
mod pool;
mod wire;

pub(crate) use connection::WorkerConnection;
pub(crate) use pool::WorkerPool;
