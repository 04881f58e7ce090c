//! One live run. Its actor takes items from a queue, passes them through the protocol's pipeline,
//! and hands the frames to the log writer.
//!
//! | File | Job |
//! | --- | --- |
//! | `queue` | The way in for producers on any OS thread, bounded in bytes |
//! | `prepared` | What a run begins from |
//! | `recorder` | The rules: which items to take, and what to store because of them |
//! | `deadlines` | The rules for when a run has had its time |
//! | `handle` | [`RunHandle`], through which everyone else deals with the run |
//! | `actor` | The actor, which carries the recorder's inputs and outputs |
//! | `spawner` | Starts run actors |
//! | `recovery` | Rebuilds or ends a run whose actor is gone |

mod actor;
mod deadlines;
mod handle;
mod prepared;
mod queue;
mod recorder;
mod recovery;
mod spawner;

pub(crate) use actor::{AdapterHandle, RunCrashed, Steering, ToAdapter};
pub(crate) use deadlines::Timeouts;
pub(crate) use handle::{RunHandle, RunInfo, end_all};
pub(crate) use prepared::{Beginning, Prepared};
pub(crate) use queue::{Delivery, PublishAnswer, PublishedPart, WorkerItems};
pub(crate) use recorder::{AGENT_UNAVAILABLE, Recorder, failure};
pub(crate) use recovery::replay;
pub(crate) use spawner::{CloseObserver, NewActor, RunSpawner};
