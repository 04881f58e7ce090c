//! The hub's notes on a thread: what it knows beyond the transcript, and no client may change.

use serde::{Deserialize, Serialize};

use super::questions::{Asker, Questions, Status};
use super::staleness::Fingerprints;
use crate::event::Limits;
use crate::filter::StateKeys;
use crate::reduce::{Conversation, Transcript};
use crate::types::Message;

/// The notes are stored with the thread, so fields may be added but not changed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Notes {
    /// The newest questions of the thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub questions: Option<Box<Questions>>,
    /// What other agents of the thread are still waiting to have answered. Each agent has at most
    /// one entry.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_questions: Vec<Questions>,
    /// The fingerprints of the questions that have been asked, including the newest.
    #[serde(rename = "marks", skip_serializing_if = "Fingerprints::is_empty")]
    pub fingerprints: Fingerprints,
    /// The calls that a Stop or a failure left with no result, or with half their arguments.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cut_off_calls: Vec<String>,
    /// The only keys of the state that an end user could have set, if there was such a limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_keys: Option<StateKeys>,
    /// The name of the branch that the path is on. The thread's first branch has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
}

impl Notes {
    /// The thread's newest questions, if they can be answered.
    pub fn pending(&self) -> Option<&Questions> {
        self.questions.as_deref().filter(|questions| questions.are_pending())
    }

    /// Every agent's questions that can be answered, newest first.
    pub fn all_pending(&self) -> impl Iterator<Item = &Questions> {
        let all = self.questions.as_deref().into_iter().chain(self.other_questions.iter().rev());
        all.filter(|questions| questions.are_pending())
    }

    pub fn is_asking(&self) -> bool {
        self.all_pending().next().is_some()
    }

    /// Makes `newer` the thread's questions. The ones before are kept if another agent asked them.
    pub fn set_questions(&mut self, newer: Questions) {
        self.other_questions.retain(|other| other.asker != newer.asker);
        self.fingerprints.add(&newer.fingerprints);
        let older = self.questions.take().filter(|older| older.asker != newer.asker);
        if let Some(older) = older.filter(|older| matches!(older.asker, Asker::Agent(_))) {
            self.other_questions.push(*older);
        }
        // If two questions share an id, an answer could be meant for either. The user is shown the
        // newer one, so the older is suspended.
        for other in self.other_questions.iter_mut().filter(|other| other.shares_id_with(&newer)) {
            other.status = Status::Suspended;
        }
        self.questions = Some(Box::new(newer));
    }

    /// Works out the notes of a thread that was stored by a version that kept none.
    pub fn inferred(transcript: &Transcript, was_cut_off: bool) -> Self {
        let Transcript { interrupts, custom_interrupts, .. } = transcript;
        let is_asking = !interrupts.is_empty() || !custom_interrupts.is_empty();
        if !is_asking && !was_cut_off {
            return Self::default();
        }
        let conversation = Conversation::new(transcript.clone(), Limits::LOOSEST);
        let calls = conversation.messages().flat_map(Message::calls).map(|call| &*call.id);
        let unanswered = calls.filter(|id| !conversation.has_result(id));
        if !is_asking {
            return Self { cut_off_calls: unanswered.map(Into::into).collect(), ..Self::default() };
        }
        let questions = Questions::new(Asker::Unknown, interrupts, &conversation, unanswered);
        let mut notes = Self::default();
        notes.set_questions(questions);
        notes
    }
}
