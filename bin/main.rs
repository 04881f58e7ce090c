//! The `runbus` command: flags, the config file, signals and printing.
//!
//! | Module | Job |
//! | --- | --- |
//! | `data_dir` | The directory of a hub on SQLite |
//! | `admin_token` | Finding or making the operator's token |
//! | `config` | Reading the config file |
//! | `commands` | One module for each subcommand |

mod admin_token;
mod commands;
mod config;
mod data_dir;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An event bus between AG-UI agents and their frontends: durable, resumable and always valid.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(commands::serve::Args),
    Run(commands::run::Args),
    Tail(commands::tail::Args),
    Check(commands::check::Args),
    Token(commands::token::Args),
    Health(commands::health::Args),
    Backup(commands::backup::Args),
    Migrate(commands::migrate::Args),
    Bench(commands::bench::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(args) => commands::serve::run(args),
        Command::Run(args) => commands::run::run(args),
        Command::Tail(args) => commands::tail::run(args),
        Command::Check(args) => commands::check::run(args),
        Command::Token(args) => commands::token::run(args),
        Command::Health(args) => commands::health::run(args),
        Command::Backup(args) => commands::backup::run(args),
        Command::Migrate(args) => commands::migrate::run(args),
        Command::Bench(args) => commands::bench::run(args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("runbus: {error:#}");
        ExitCode::from(2)
    })
}
