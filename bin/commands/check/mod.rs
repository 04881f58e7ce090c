//! `runbus check`: what is wrong with an AG-UI stream, where, and what to change.
//!
//! `fetch` gets the bytes, the protocol crate's [`Review`] judges them, and `report` words the
//! result.

mod fetch;
mod report;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use runbus_protocol::{Capture, Limits, Message, Review, RunAgentInput, RunInput};

use super::remote::{self, Credentials, Remote, fresh_id};
use super::terminal::{self, escaped};

/// Find what is wrong with an AG-UI stream, and mend it
#[derive(clap::Args)]
pub struct Args {
    /// A file of SSE, NDJSON, a JSON array or protobuf; - for stdin; or an agent's URL, to run it
    #[arg(value_name = "FILE|URL|-")]
    source: String,
    /// Write the mended stream to stdout, and the findings to stderr
    #[arg(long)]
    repair: bool,
    /// Print each finding as a line of JSON
    #[arg(long)]
    json: bool,
    /// The RunAgentInput to send to a URL, or the one that a file answers
    #[arg(long, value_name = "FILE", conflicts_with = "message")]
    input: Option<String>,
    /// What to say to the agent at a URL
    #[arg(long, short, value_name = "TEXT", default_value = "Hello")]
    message: String,
    /// How long the agent at a URL may take
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    timeout: u32,
    /// Ask the agent at a URL for protobuf
    #[arg(long)]
    protobuf: bool,
    #[command(flatten)]
    credentials: Credentials,
}

/// A stream that has been checked.
struct Checked {
    capture: Capture,
    review: Review,
    /// The name of the file that it came from, which its line numbers refer to.
    file: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let input = args
        .input
        .as_ref()
        .map(|path| read_input(path).with_context(|| format!("cannot use {path} as the input")));
    let input = input.transpose()?;
    let is_url = remote::parse_url(&args.source).is_ok() && !Path::new(&args.source).exists();
    let Checked { capture, review, file } = if is_url {
        remote::block_on(check_url(&args, input)).context("cannot check the agent's answer")?
    } else {
        check_file(&args.source, input).with_context(|| format!("cannot check {}", args.source))?
    };

    // With `--repair`, stdout is kept for the repaired stream.
    let print = if args.repair { terminal::aside } else { terminal::print };
    for problem in &review.problems {
        print(&if args.json {
            report::json(problem)
        } else {
            report::text(problem, file.as_deref())
        });
    }
    if !args.json {
        print(&report::summary(&review, capture.item_count()));
    }
    if args.repair {
        terminal::print(&escaped(&capture.write_in_same_format(&review.repaired)));
    }
    Ok(ExitCode::from(u8::from(review.problems.iter().any(|problem| problem.violation))))
}

fn check_file(path: &str, input: Option<RunAgentInput>) -> anyhow::Result<Checked> {
    let capture = Capture::parse(&fetch::read(path)?)?;
    ensure!(
        !capture.is_empty(),
        "it holds no events: no `data:` lines, JSON objects or protobuf frames"
    );
    let review = Review::of_file(&capture, input.as_ref());
    let file = if path == "-" { "<stdin>" } else { path };
    Ok(Checked { capture, review, file: Some(file.to_owned()) })
}

async fn check_url(args: &Args, input: Option<RunAgentInput>) -> anyhow::Result<Checked> {
    let mut remote = Remote::new(&args.source, &args.credentials)?;
    // A replay was started by someone else, so it does not answer the input that is made up here.
    let is_input_known = input.is_some() || !fetch::is_replay(&remote);
    let input = input.unwrap_or_else(|| {
        RunAgentInput::new(fresh_id(), fresh_id(), [Message::user(fresh_id(), &*args.message)])
    });
    let timeout = Duration::from_secs(args.timeout.into());
    let (body, cut_off_by) = fetch::download(&mut remote, &input, args.protobuf, timeout).await?;
    let capture = Capture::parse(&body)?;
    let review = Review::of_response(&capture, is_input_known.then_some(&input), cut_off_by);
    Ok(Checked { capture, review, file: None })
}

fn read_input(path: &str) -> anyhow::Result<RunAgentInput> {
    Ok(RunInput::parse(&fetch::read(path)?, &fresh_id(), &Limits::default())?.to_typed()?)
}
