//! A run's events as a person reads them: the answer on stdout, and all else on stderr.

use runbus_client::types::{Event, Interrupt, Message, Outcome, Role};

use super::terminal::{self, escaped, printable};

/// The most of a result or a state that is shown. `--json` has all of it.
const EXCERPT_BYTES: usize = 400;

/// Shows events as they come, or with `--json` prints each on a line.
#[derive(Default)]
pub struct Display {
    as_json: bool,
    /// The kind and id of the message or call that is being printed.
    line: Option<(Kind, String)>,
    is_mid_line: bool,
    has_said_anything: bool,
    /// The answer in the newest snapshot, for an agent that streams none.
    snapshot_answer: Vec<Message>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Reasoning,
    Call,
}

impl Display {
    pub fn new(as_json: bool) -> Self {
        Self { as_json, ..Self::default() }
    }

    pub fn show(&mut self, event: &Event) {
        if self.as_json {
            return terminal::print(&(escaped(&event.to_json()) + "\n"));
        }
        match event {
            Event::TextMessageContent(text) => self.say(&text.message_id, &text.delta),
            Event::ReasoningMessageContent(thought) => {
                self.write(Kind::Reasoning, &thought.message_id, "[reasoning] ", &thought.delta);
            }
            Event::ToolCallStart(call) => {
                let name = format!("{} ", call.tool_call_name);
                self.write(Kind::Call, &call.tool_call_id, "[call] ", &name);
            }
            Event::ToolCallArgs(call) => {
                self.write(Kind::Call, &call.tool_call_id, "[call, continued] ", &call.delta);
            }
            Event::ToolCallResult(result) => self.note("result", &result.content.text()),
            Event::StepStarted(step) => self.note("step", &step.step_name),
            Event::SubagentStarted(subagent) => self.note("subagent", &subagent.name),
            Event::SubagentError(error) => self.note("subagent failed", &error.message),
            Event::StateSnapshot(state) => self.note("state", &state.snapshot.to_string()),
            Event::StateDelta(patch) => {
                self.note("patch", &serde_json::json!(patch.delta).to_string())
            }
            Event::ActivitySnapshot(activity) => self.note("activity", &activity.activity_type),
            Event::Custom(custom) => {
                self.note("custom", &format!("{} {}", custom.name, custom.value))
            }
            Event::MessagesSnapshot(snapshot) => {
                let turn = snapshot.messages.rsplit(|message| message.role == Role::User).next();
                let said =
                    turn.into_iter().flatten().filter(|message| message.role == Role::Assistant);
                self.snapshot_answer = said.cloned().collect();
            }
            Event::RunFinished(finished) => self.finish(finished.outcome.as_ref()),
            Event::RunStarted(_) | Event::RunError(_) => self.reset(),
            _ => {}
        }
    }

    /// Ends the current line, and forgets the run.
    pub fn reset(&mut self) {
        self.end_line();
        *self = Self::new(self.as_json);
    }

    /// Prints a labelled line of its own on stderr.
    pub fn note(&mut self, label: &str, text: &str) {
        self.end_line();
        let end = text.floor_char_boundary(EXCERPT_BYTES);
        let more = if end < text.len() { "..." } else { "" };
        terminal::dim_aside(&format!("[{label}] {}{more}\n", printable(&text[..end])));
    }

    fn finish(&mut self, outcome: Option<&Outcome>) {
        if !self.has_said_anything {
            for message in std::mem::take(&mut self.snapshot_answer) {
                self.say(&message.id, &message.text());
            }
        }
        self.reset();
        match outcome {
            Some(Outcome::Cancelled) => self.note("cancelled", "the run was stopped"),
            Some(Outcome::Interrupt { interrupts }) => {
                for interrupt in interrupts {
                    show_interrupt(interrupt);
                }
            }
            _ => {}
        }
    }

    fn say(&mut self, id: &str, text: &str) {
        self.has_said_anything |= !text.is_empty();
        self.write(Kind::Text, id, "", text);
    }

    fn write(&mut self, kind: Kind, id: &str, label: &str, text: &str) {
        if text.is_empty() {
            return;
        }
        let mut text = printable(text);
        if !self.line.as_ref().is_some_and(|(current, line)| *current == kind && line == id) {
            self.end_line();
            self.line = Some((kind, id.to_owned()));
            text.insert_str(0, label);
        }
        self.is_mid_line = !text.ends_with('\n');
        kind.write(&text);
    }

    fn end_line(&mut self) {
        if let Some((kind, _)) = self.line.take().filter(|_| self.is_mid_line) {
            kind.write("\n");
        }
    }
}

impl Kind {
    fn write(self, text: &str) {
        if self == Self::Text { terminal::print(text) } else { terminal::dim_aside(text) }
    }
}

/// Shows a question whole, since someone is to act on it.
pub fn show_interrupt(interrupt: &Interrupt) {
    let question = interrupt.message.as_ref().unwrap_or(&interrupt.reason);
    terminal::aside(&format!("[question] {}\n", printable(question)));
}
