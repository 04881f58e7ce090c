//! One module for each subcommand.

pub mod health;
pub mod serve;
pub mod token;
