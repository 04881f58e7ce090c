//! The questions that a thread is waiting to have answered, for whoever lists them.

use super::questions::{Asker, Questions};
use super::stored::read_state;
use super::{Head, ThreadRows};
use crate::reduce::CUSTOM_INTERRUPT;
use crate::types::{Interrupt, Json, ToolCall};

/// What one run has asked, and no run has answered.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PendingQuestions {
    /// The agent that asked. A published run has none.
    pub agent: Option<String>,
    /// The run's interrupts.
    pub interrupts: Vec<Interrupt>,
    /// The values of the run's `on_interrupt` events.
    pub custom_interrupts: Vec<Json>,
    /// The calls that wait for the answer.
    pub calls: Vec<ToolCall>,
}

impl PendingQuestions {
    /// The questions on the path to `head`, newest first. A thread that was stored with no notes
    /// does not say who asked, so its `newest_agent` is taken to have.
    pub fn on_path<R: ThreadRows>(
        store: &R,
        head: Head,
        newest_agent: Option<&str>,
    ) -> Result<Vec<Self>, R::Error> {
        let saved = read_state(store, head.state_node)?;
        let mut pending = Vec::new();
        for questions in saved.notes.all_pending() {
            if !is_being_answered(store, questions)? {
                pending.push(Self::of(questions, newest_agent));
            }
        }
        Ok(pending)
    }

    fn of(questions: &Questions, newest_agent: Option<&str>) -> Self {
        let events = questions.custom_interrupts.iter();
        Self {
            agent: match &questions.asker {
                Asker::Agent(agent) => Some(agent.clone()),
                Asker::Publisher => None,
                Asker::Unknown => newest_agent.map(Into::into),
            },
            interrupts: questions.interrupts.clone(),
            custom_interrupts: events
                .map(|event| event.member("value").unwrap_or_default())
                .collect(),
            calls: questions.calls().cloned().collect(),
        }
    }
}

/// A path's state still has the questions while the run that answers them is live.
fn is_being_answered<R: ThreadRows>(store: &R, questions: &Questions) -> Result<bool, R::Error> {
    let ids = questions.interrupts.iter().map(|interrupt| &*interrupt.id);
    for id in ids.chain([CUSTOM_INTERRUPT]) {
        if store.is_answered(id)? {
            return Ok(true);
        }
    }
    Ok(false)
}
