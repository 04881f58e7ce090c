//! `runbus run`: a chat with any AG-UI agent.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use runbus_client::types::{Interrupt, Outcome, ResumeEntry, ResumeStatus, Value};
use runbus_client::{Error, Message, RunResult, Runner, Transcript};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};
use tokio::signal::ctrl_c;

use super::display::{Display, show_interrupt};
use super::remote::{self, Credentials, Remote, fresh_id};
use super::terminal::{aside, printable};

const FAILED: u8 = 1;
const UNANSWERED: u8 = 3;
/// What a shell reports for a process that Ctrl-C ended.
const STOPPED: u8 = 130;

/// Talk to any AG-UI agent
#[derive(clap::Args)]
pub struct Args {
    /// The agent's endpoint, such as http://127.0.0.1:8401/agents/default
    url: String,
    /// What to say, or - for all of stdin. Without it, each line of stdin is a turn
    message: Option<String>,
    /// Go on with this thread; a hub supplies its history [default: a new one]
    #[arg(long, value_name = "ID")]
    thread: Option<String>,
    /// The state to begin with
    #[arg(long, value_name = "JSON", value_parser = parse_json)]
    state: Option<Value>,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
    /// Ask the server for protobuf
    #[arg(long)]
    protobuf: bool,
    #[command(flatten)]
    credentials: Credentials,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let first = match args.message.as_deref() {
        Some("-") => Some(io::read_to_string(io::stdin()).context("cannot read stdin")?),
        _ => args.message.clone(),
    };
    remote::block_on(async { Chat::open(args).await?.talk(first).await.map(ExitCode::from) })
}

struct Chat {
    remote: Remote,
    display: Arc<Mutex<Display>>,
    wants_protobuf: bool,
    thread_id: String,
    transcript: Transcript,
    /// The answers so far to the pending interrupts, in their order.
    answers: Vec<ResumeEntry>,
}

impl Chat {
    async fn open(args: Args) -> anyhow::Result<Self> {
        let mut remote = Remote::new(&args.url, &args.credentials)?;
        let mut transcript = Transcript::default();
        if let Some(thread_id) = &args.thread {
            let held = remote.ask(async |remote| remote.agent()?.transcript(thread_id).await).await;
            transcript = held.map_err(|error| remote.explain(error))?.unwrap_or_default();
            for interrupt in &transcript.interrupts {
                show_interrupt(interrupt);
            }
        }
        transcript.state = args.state.map_or(transcript.state, Into::into);
        Ok(Self {
            remote,
            display: Arc::new(Mutex::new(Display::new(args.json))),
            wants_protobuf: args.protobuf,
            thread_id: args.thread.unwrap_or_else(fresh_id),
            transcript,
            answers: Vec::new(),
        })
    }

    /// Takes turns until there is no more to say. Gives the exit status.
    async fn talk(mut self, mut first: Option<String>) -> anyhow::Result<u8> {
        let is_one_shot = first.is_some();
        let is_interactive = io::stdin().is_terminal();
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        let mut status = 0;
        loop {
            let line = match first.take() {
                Some(message) => Some(message),
                None if is_one_shot && !(is_interactive && self.question().is_some()) => None,
                None => tokio::select! {
                    line = self.read_line(&mut lines, is_interactive) => line?,
                    _ = ctrl_c() => return Ok(STOPPED),
                },
            };
            let Some(line) = line else { break };
            let Some(resume) = self.take_line(line.trim_start_matches('\u{feff}').trim_end())
            else {
                continue;
            };
            status = self.turn(resume).await;
            if status != 0 && (is_one_shot || !is_interactive) {
                return Ok(status);
            }
        }
        if self.question().is_some() {
            let thread = printable(&self.thread_id);
            aside(&format!(
                "The agent awaits an answer. On a hub, give it with --thread {thread}\n"
            ));
            return Ok(UNANSWERED);
        }
        Ok(status)
    }

    /// The next line that is not blank.
    async fn read_line(
        &self,
        lines: &mut Lines<BufReader<Stdin>>,
        is_interactive: bool,
    ) -> anyhow::Result<Option<String>> {
        loop {
            match (self.question(), self.transcript.interrupts.len()) {
                _ if !is_interactive => {}
                (None, _) => aside("> "),
                (Some(question), 1) => aside(&format!("{}> ", choices(question))),
                (Some(question), all) => {
                    aside(&format!("{} of {all}: {}> ", self.answers.len() + 1, choices(question)));
                }
            }
            match lines.next_line().await.context("cannot read stdin")? {
                Some(line) if line.trim_start_matches('\u{feff}').trim().is_empty() => {}
                line => return Ok(line),
            }
        }
    }

    fn question(&self) -> Option<&Interrupt> {
        self.transcript.interrupts.get(self.answers.len())
    }

    /// Takes a line as an answer or as a message. Once a run can start, gives its resume entries.
    fn take_line(&mut self, line: &str) -> Option<Vec<ResumeEntry>> {
        match self.question().map(|question| answer(question, line).ok_or(choices(question))) {
            None => self.transcript.messages.push(Message::user(fresh_id(), line)),
            Some(Ok(entry)) => self.answers.push(entry),
            Some(Err(choices)) => aside(&format!("Answer with {choices}.\n")),
        }
        if self.question().is_none() { Some(std::mem::take(&mut self.answers)) } else { None }
    }

    /// Runs one turn of the conversation, and gives its exit status.
    async fn turn(&mut self, resume: Vec<ResumeEntry>) -> u8 {
        let mut result = self.run_once(&resume).await;
        if result.as_ref().is_err_and(|error| self.remote.release_token_for(error)) {
            result = self.run_once(&resume).await;
        }
        self.display.lock().reset();
        match result {
            Ok(result) if result.outcome == Outcome::Cancelled => FAILED,
            Ok(_) => 0,
            Err(Error::Aborted) => STOPPED,
            Err(error) => {
                aside(&format!("runbus: {}\n", self.remote.explain(error)));
                FAILED
            }
        }
    }

    async fn run_once(&mut self, resume: &[ResumeEntry]) -> Result<RunResult, Error> {
        let agent = self.remote.agent()?;
        let display = self.display.clone();
        let mut runner =
            Runner::new(if self.wants_protobuf { agent.with_protobuf() } else { agent })
                .with_thread_id(&self.thread_id)
                .with_transcript(std::mem::take(&mut self.transcript))
                .on_event(move |event| display.lock().show(event));
        let abort = runner.abort_handle();
        let watching = tokio::spawn(async move { ctrl_c().await.map(|()| abort.abort()) });
        let result = runner.resume(resume.to_vec()).await;
        watching.abort();
        self.transcript = runner.transcript().clone();
        result
    }
}

/// What a person's `line` answers to `question`, unless it is not among the [`choices`].
fn answer(question: &Interrupt, line: &str) -> Option<ResumeEntry> {
    let entry = |status| ResumeEntry::new(&question.id, status);
    let payload = match (line.trim().to_lowercase().as_str(), yes_or_no(question)) {
        ("cancel", _) => return Some(entry(ResumeStatus::Cancelled)),
        ("y" | "yes", Some(payload)) => payload(true),
        ("n" | "no", Some(payload)) => payload(false),
        (_, Some(_)) => {
            parse_json(line).ok().filter(|json| json.is_object() || json.is_boolean())?
        }
        (_, None) if schema(question)["type"] == "string" => line.into(),
        (_, None) => parse_json(line).unwrap_or_else(|_| line.into()),
    };
    Some(entry(ResumeStatus::Resolved).with_payload(payload))
}

fn choices(question: &Interrupt) -> &'static str {
    match yes_or_no(question) {
        Some(_) => "yes, no, JSON or cancel",
        None => "text, JSON or cancel",
    }
}

/// How to spell a yes or a no, if that is what `question` asks for.
fn yes_or_no(question: &Interrupt) -> Option<fn(bool) -> Value> {
    let schema = schema(question);
    // With no schema, an agent may take any answer for consent. A typed "no" must not be one.
    let asks_consent = question.tool_call_id.is_some()
        || ["approv", "confirm"].iter().any(|word| question.reason.to_lowercase().contains(word));
    let is_approval =
        schema["properties"]["approved"].is_object() || (asks_consent && schema["type"].is_null());
    if schema["type"] == "boolean" {
        Some(Value::Bool)
    } else {
        is_approval.then_some(|approved| json!({ "approved": approved }))
    }
}

fn schema(question: &Interrupt) -> Value {
    question.response_schema.clone().into()
}

fn parse_json(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text)
}
