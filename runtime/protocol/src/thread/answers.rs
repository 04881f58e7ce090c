//! Checking the answers that an input brings.
//!
//! No answer is passed on if the hub knows that it is stale, expired or meant for another agent. An
//! end user's answer must also be to a question that the hub has stored. Other callers are trusted,
//! since their question may date from before the thread came to the hub.

use jiff::Timestamp;

use super::questions::{Asker, Questions};
use super::{SavedThread, Starter};
use crate::event::{Limits, Violation, excerpt};
use crate::input::RunInput;
use crate::json::{self, Form, Node, Object};
use crate::reduce::CUSTOM_INTERRUPT;
use crate::types::{Interrupt, Message, Role};

/// Why an input's answer must not reach the agent.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum RefusedAnswer {
    #[error("the interrupt {} is not waiting for an answer", excerpt(.0))]
    NotPending(String),
    #[error("the question was not asked by this agent")]
    OtherAgent,
    #[error("the answer is to an earlier question; load the thread again")]
    Stale,
    #[error("the interrupt {} has expired, and can only be cancelled", excerpt(.0))]
    Expired(String),
}

/// The answers in one input.
#[derive(Default)]
pub(super) struct Answers {
    pub entries: Vec<Entry>,
    /// What LangGraph takes in `forwardedProps.command.resume`, which names no interrupt.
    pub command: Option<Command>,
}

pub(super) struct Entry {
    interrupt_id: String,
    is_cancel: bool,
}

pub(super) struct Command {
    /// The question that CopilotKit says it is answering.
    question: Option<Node>,
}

impl SavedThread {
    /// Returns the ids of the questions that `input` answers. Only one run may answer each.
    pub fn answers_in(&self, input: &RunInput) -> Result<Vec<String>, Violation> {
        let mut answers = Answers::of(input);
        if answers.has_cancels() && self.has_new_user_message(&input.messages()?) {
            answers.entries.retain(|entry| !entry.is_cancel);
        }
        Ok(answers.ids())
    }

    /// Fails if `input` has an answer that must not reach the agent.
    pub fn check_answers<E: From<Violation> + From<RefusedAnswer>>(
        &self,
        input: &RunInput,
        starter: &Starter,
        now: Timestamp,
    ) -> Result<(), E> {
        let mut answers = Answers::of(input);
        if answers.is_empty() {
            return Ok(());
        }
        let sent = input.messages()?;
        self.drop_outdated_cancels(&mut answers, &sent, starter);
        let pending = self.pending_questions(starter);
        let check_expiry = |interrupt: &Interrupt| {
            if interrupt.has_expired(now) {
                Err(RefusedAnswer::Expired(interrupt.id.clone()))
            } else {
                Ok(())
            }
        };
        for entry in &answers.entries {
            match pending.zip(pending.and_then(|pending| pending.interrupt(&entry.interrupt_id))) {
                Some((pending, interrupt)) => {
                    check_asker(pending, starter)?;
                    if !entry.is_cancel {
                        check_expiry(interrupt)?;
                    }
                }
                None => check_trusted(starter, &entry.interrupt_id)?,
            }
        }
        match (&answers.command, pending) {
            (Some(command), Some(pending)) => {
                check_asker(pending, starter)?;
                command.check_question(pending)?;
                for interrupt in &pending.interrupts {
                    check_expiry(interrupt)?;
                }
            }
            (Some(_), None) => check_trusted(starter, CUSTOM_INTERRUPT)?,
            (None, _) => {}
        }
        if !answers.is_empty() && self.is_stale(&sent, pending) {
            return Err(RefusedAnswer::Stale.into());
        }
        Ok(())
    }

    /// Returns the pending questions of the starter's agent, or else the thread's newest.
    pub(super) fn pending_questions(&self, starter: &Starter) -> Option<&Questions> {
        self.earlier_questions_of(starter).filter(|own| own.are_pending()).or(self.notes.pending())
    }

    /// Returns what the starter's agent had asked, if another agent has asked something since.
    pub(super) fn earlier_questions_of(&self, starter: &Starter) -> Option<&Questions> {
        self.notes.other_questions.iter().find(|other| other.are_from(starter.agent.as_deref()))
    }

    /// Whether `sent` has a message of the user's that the thread does not.
    pub(super) fn has_new_user_message(&self, sent: &[Message]) -> bool {
        let newest = sent.iter().rfind(|message| message.role == Role::User);
        newest
            .is_some_and(|newest| !self.transcript.messages.iter().any(|held| held.id == newest.id))
    }

    /// Drops the cancels of interrupts that are no longer pending. A client must cancel every
    /// interrupt that it holds before it can send a message, even one that was dealt with in
    /// another tab, and that must not block the message.
    pub(super) fn drop_outdated_cancels(
        &self,
        answers: &mut Answers,
        sent: &[Message],
        starter: &Starter,
    ) {
        let knows_thread = starter.is_end_user || !self.transcript.messages.is_empty();
        if !answers.has_cancels() || !knows_thread || !self.has_new_user_message(sent) {
            return;
        }
        let own =
            self.pending_questions(starter).filter(|pending| check_asker(pending, starter).is_ok());
        answers.entries.retain(|entry| {
            !entry.is_cancel || own.is_some_and(|own| own.interrupt(&entry.interrupt_id).is_some())
        });
    }
}

impl RunInput {
    /// The ids of the interrupts that this input answers. `on_interrupt` stands for an answer in
    /// LangGraph's form.
    pub fn answer_ids(&self) -> Vec<String> {
        Answers::of(self).ids()
    }
}

impl Answers {
    pub fn of(input: &RunInput) -> Self {
        let entries = json::objects(input.get("resume")).map(|entry| Entry {
            interrupt_id: entry.text("interruptId").unwrap_or_default().into_owned(),
            is_cancel: entry.text("status").as_deref() == Some("cancelled"),
        });
        Self { entries: entries.collect(), command: Command::of(input) }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.command.is_none()
    }

    pub fn ids(&self) -> Vec<String> {
        let named = self.entries.iter().map(|entry| &*entry.interrupt_id);
        named.chain(self.command.iter().map(|_| CUSTOM_INTERRUPT)).map(Into::into).collect()
    }

    fn has_cancels(&self) -> bool {
        self.entries.iter().any(|entry| entry.is_cancel)
    }
}

impl Command {
    fn of(input: &RunInput) -> Option<Self> {
        // LangGraph's adapter puts these keys into lower case.
        let is_command = |key: &str| json::spelled_alike(key, "command");
        let commands = Object::parse_some(input.get("forwardedProps")?, is_command).ok()?;
        let is_read = |key: &str| matches!(key, "resume" | "interruptEvent");
        let mut commands =
            commands.iter().filter_map(|(_, command)| Object::parse_some(command, is_read).ok());
        let command = commands.find(|command| command.present("resume").is_some())?;
        let question = command.present("interruptEvent").and_then(|value| Node::parse(value).ok());
        Some(Self { question })
    }

    fn check_question(&self, pending: &Questions) -> Result<(), RefusedAnswer> {
        let Some(answered) = self.question.as_ref().map(parsed) else { return Ok(()) };
        let mut asked = pending.custom_interrupts.iter().filter_map(|event| event.member("value"));
        if pending.custom_interrupts.is_empty()
            || asked.any(|asked| parsed(&asked.node()).equals(&answered, Form::JavaScript))
        {
            Ok(())
        } else {
            Err(RefusedAnswer::Stale)
        }
    }
}

/// LangGraph sends a question that is an object as JSON text, and some clients send it back parsed.
fn parsed(question: &Node) -> Node {
    let is_json =
        |text: &str| json::is_whole(text) && !json::nests_deeper(text, Limits::NESTING_CEILING);
    let in_text =
        question.as_str().filter(|text| is_json(text)).and_then(|text| Node::parse(&text).ok());
    in_text.unwrap_or_else(|| question.clone())
}

fn check_asker(pending: &Questions, starter: &Starter) -> Result<(), RefusedAnswer> {
    let is_trusted = pending.asker == Asker::Publisher && !starter.is_end_user;
    if is_trusted || pending.are_from(starter.agent.as_deref()) {
        Ok(())
    } else {
        Err(RefusedAnswer::OtherAgent)
    }
}

fn check_trusted(starter: &Starter, interrupt_id: &str) -> Result<(), RefusedAnswer> {
    if starter.is_end_user { Err(RefusedAnswer::NotPending(interrupt_id.into())) } else { Ok(()) }
}
