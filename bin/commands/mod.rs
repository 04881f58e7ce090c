//! One module for each subcommand, and four that help them.
//!
//! | Module | Job |
//! | --- | --- |
//! | `terminal` | Printing text that came from elsewhere, without letting it control the terminal |
//! | `remote` | Reaching a server, and deciding who may see the hub's token |
//! | `display` | Showing a run's events to a person |
//! | `turns` | Showing what begins each run of a followed thread |

pub mod backup;
pub mod bench;
pub mod check;
pub mod health;
pub mod migrate;
pub mod run;
pub mod serve;
pub mod tail;
pub mod token;

mod display;
mod remote;
mod terminal;
mod turns;
