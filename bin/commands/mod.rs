//! One module for each subcommand. `remote`, `display` and `terminal` serve `run`, `tail` and `check`.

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
