//! The load tester behind `runbus bench`. It puts load on a hub, or on any AG-UI endpoint, and
//! checks every event that comes back.
//!
//! A *workload* is one kind of load, and a *round* is one measurement of it. A *peer* is another
//! server that gets the same load, for comparison. The load runs on one OS thread, which leaves the
//! other cores to the server.
//!
//! | Module | Job |
//! | --- | --- |
//! | `dialect` | How each kind of server frames its events |
//! | `script` | The events of one run, as the bytes that a viewer must get |
//! | `prose` | Made-up text that compresses as real text does |
//! | `checker` | Whether a viewer got exactly its script |
//! | `process` | The CPU time, memory and descriptors that a process uses |
//! | `progress` | The count of checked events, and the [`Output`] that shows it |
//! | `connection` | A lean HTTP client |
//! | `target` | The address of a server under test, and the credentials for it |
//! | `client` | The publisher and the viewer of a scripted run |
//! | `report` | Figures and their medians, as a table, as plots and as a page |
//! | `meter` | The time, CPU and memory that a load took |
//! | `pace` | When each request of a paced load is due |
//! | `load_agent` | An in-process agent that emits a script, and a hub that serves it |
//! | `upstream` | An AG-UI endpoint that emits a script, for a hub to relay |
//! | `dialogue` | One user's chat: the history that is posted, and the reply that is due |
//! | `chat_agent`, `chat_page` | The agent's end of such chats, and the user's |
//! | `server` | Starting and stopping the server under test |
//! | `workloads` | The loads for a hub, with a file for each kind |
//! | `endpoint` | The load for any AG-UI endpoint |
//! | `rounds` | Repeating a measurement on each server, within a timeout |

mod chat_agent;
mod chat_page;
mod checker;
mod client;
mod connection;
mod dialect;
mod dialogue;
mod endpoint;
mod load_agent;
mod meter;
mod pace;
mod process;
mod progress;
mod prose;
mod report;
mod rounds;
mod script;
mod server;
mod target;
mod upstream;
mod workloads;

pub use endpoint::{EndpointLoad, Failure};
pub use load_agent::serve_load_agent;
pub use progress::{Output, checked_events};
pub use report::Row;
pub use report::page::page;
pub use report::plot::plots;
pub use report::table::table;
pub use rounds::Rounds;
pub use server::exec_server;
pub use target::Target;
pub use workloads::{Peer, Settings, Workload};
