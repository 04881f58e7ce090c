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
//! | `commands` | What the actor is told, and what it tells others |
//! | `active_run`, `actor` | The steps that carry the recorder's inputs and outputs, and the actor that takes them |
//! | `spawner` | Starts run actors |
//! | `recovery` | Rebuilds or ends a run whose actor is gone |

mod active_run;
mod actor;
mod commands;
mod deadlines;
mod handle;
mod prepared;
mod queue;
mod recorder;
mod recovery;
mod spawner;

pub(crate) use commands::{AdapterHandle, RunCrashed, Steering, ToAdapter};
pub(crate) use deadlines::Timeouts;
pub(crate) use handle::{RunHandle, RunInfo, end_all};
pub(crate) use prepared::{Beginning, Prepared};
pub(crate) use queue::{Delivery, PublishAnswer, PublishedPart, WorkerItems};
pub(crate) use recorder::{AGENT_UNAVAILABLE, Recorder, failure};
pub(crate) use recovery::replay;
pub(crate) use spawner::{CloseObserver, DescribesAgents, NewActor, RunSpawner, RunTracing};
