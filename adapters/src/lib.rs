//! The kinds of agent that a hub can run, with one module for each.
//!
//! To add a kind, write a module with an [`runbus_bus::Agent`] and a [`config::AgentTable`], and
//! add one line for it to the list in `bin/config/kinds.rs`. [`echo`] is the shortest example.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`secrets`] | Masking secrets in what an agent says |
//! | [`program`] | Starting a process, logging its output and ending it |
//! | `trace` | Handing a run's trace on over HTTP (feature `upstream`) |
//! | [`config`] | The trait of a kind's table in the config file |
//! | [`function`] | An agent that is a function in this process |
//! | [`echo`] | An agent that says the user's message back |
//! | [`stdio`] | An agent that is a process for each run |
//! | `upstream` | An agent that is any AG-UI endpoint (feature `upstream`) |
//! | `webhook` | An agent that is told of a run, and answers later (feature `upstream`) |
//! | [`worker`] | An agent that connects to the hub |
//! | [`replay`] | An agent that answers with a recording |
//! | [`demo`] | Scripted examples of what a frontend can show |

pub mod config;
pub mod demo;
pub mod echo;
pub mod function;
#[cfg(unix)]
pub mod program;
pub mod replay;
pub mod secrets;
#[cfg(unix)]
pub mod stdio;
#[cfg(feature = "upstream")]
pub mod trace;
#[cfg(feature = "upstream")]
pub mod upstream;
#[cfg(feature = "upstream")]
pub mod webhook;
pub mod worker;
