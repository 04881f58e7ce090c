//! `runbus check`: what is wrong with an AG-UI stream, where, and what to change.
//!
//! `fetch` gets the bytes, `capture` cuts them into events, `review` judges them as a hub would, and
//! `report` words the result.

mod capture;
mod fetch;
mod report;
mod review;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use capture::{Capture, Format};
use report::Remark;
use runbus_protocol::sse::Frames;
use runbus_protocol::{Action, Code, Limits, Message, RunAgentInput, RunInput};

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

/// A stream, and what is known of it besides its events.
struct Subject {
    capture: Capture,
    input: Option<RunAgentInput>,
    /// What is wrong with how it was served.
    remarks: Vec<Remark>,
    /// What its lines are lines of.
    file: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let input = args
        .input
        .as_ref()
        .map(|path| read_input(path).with_context(|| format!("cannot use {path} as the input")));
    let input = input.transpose()?;
    let subject = match remote::parse_url(&args.source).is_ok() && !Path::new(&args.source).exists()
    {
        true => remote::block_on(live(&args, input)).context("cannot check the agent's answer")?,
        false => {
            saved(&args.source, input).with_context(|| format!("cannot check {}", args.source))?
        }
    };
    let mut review =
        review::review(&subject.capture, subject.input.as_ref(), subject.file.is_none());
    for served in subject.remarks {
        match review.remarks.iter_mut().find(|remark| remark.code == served.code) {
            // The transport knows better why a stream was cut off.
            Some(remark) => remark.message = served.message,
            None => review.remarks.push(served),
        }
    }

    let say = if args.repair { terminal::aside } else { terminal::print };
    for remark in &review.remarks {
        say(&if args.json { remark.to_json() } else { remark.to_text(subject.file.as_deref()) });
    }
    if !args.json {
        say(&report::summary(&review.remarks, subject.capture.items.len(), review.checked));
    }
    if args.repair {
        terminal::print(&written(&review.mended, subject.capture.format));
    }
    Ok(ExitCode::from(u8::from(review.remarks.iter().any(|remark| remark.violation))))
}

fn saved(path: &str, input: Option<RunAgentInput>) -> anyhow::Result<Subject> {
    let capture = Capture::parse(&fetch::read(path)?)?;
    ensure!(
        !capture.items.is_empty() || capture.unreadable.is_some(),
        "it holds no events: no `data:` lines, JSON objects or protobuf frames"
    );
    let file = Some(if path == "-" { "<stdin>" } else { path }.to_owned());
    Ok(Subject { capture, input, remarks: Vec::new(), file })
}

async fn live(args: &Args, input: Option<RunAgentInput>) -> anyhow::Result<Subject> {
    let mut remote = Remote::new(&args.source, &args.credentials)?;
    let is_input_known = input.is_some() || !fetch::is_replay(&remote);
    let input = input.unwrap_or_else(|| {
        RunAgentInput::new(fresh_id(), fresh_id(), [Message::user(fresh_id(), &*args.message)])
    });
    let patience = Duration::from_secs(args.timeout.into());
    let (body, fault) = fetch::download(&mut remote, &input, args.protobuf, patience).await?;
    let capture = Capture::parse(&body)?;

    let mut remarks = Vec::new();
    if !matches!(capture.format, Format::Sse | Format::Protobuf) {
        let advice = "Answer with text/event-stream: `data: `, an event's JSON and a blank line.";
        remarks.push(Remark::error("not_sse", "the answer has no SSE frame", advice));
    } else if capture.format == Format::Sse && body.contains(&b'\r') {
        let message = "lines end in CRLF, which runbus reads and the official client does not";
        let remark = Remark::warning("line_ends", message, "End each line with LF alone.");
        remarks.push(Remark { action: Action::Repaired, ..remark });
    }
    remarks.extend(fault.map(|fault| {
        let advice = "End the response cleanly, straight after RUN_FINISHED or RUN_ERROR.";
        Remark::error(Code::Truncated.as_str(), fault, advice)
    }));
    Ok(Subject { capture, input: is_input_known.then_some(input), remarks, file: None })
}

fn read_input(path: &str) -> anyhow::Result<RunAgentInput> {
    Ok(RunInput::parse(&fetch::read(path)?, &fresh_id(), &Limits::default())?.to_typed()?)
}

/// The events in the format that they came in, with SSE for protobuf.
fn written(frames: &Frames, format: Format) -> String {
    let (head, between, tail) = match format {
        Format::Sse | Format::Protobuf => ("data: ", "\n\ndata: ", "\n\n"),
        Format::Lines => ("", "\n", "\n"),
        Format::Array => ("[\n", ",\n", "\n]\n"),
    };
    let events: Vec<_> = frames.iter().map(|frame| frame.json).collect();
    escaped(&[head, &events.join(between), tail].concat())
}
