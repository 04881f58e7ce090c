//! The ordering rules that an event can break, and how each is reported.

use super::Verifier;
use crate::event::{Code, EventView, OpenKind, Violation, excerpt};

/// The rule that an event would break.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum OrderError {
    NotStarted,
    AlreadyStarted,
    AfterFinish,
    AfterError,
    AlreadyOpen(OpenKind),
    NotOpen(OpenKind),
    StillOpen,
    SubagentEnded,
    /// This field contradicts what is known of the item's owner.
    WrongOwner(&'static str),
}

impl Verifier {
    /// Describes `error` as a violation that names `event` and its item.
    pub(crate) fn describe(&self, error: OrderError, event: &EventView<'_>) -> Violation {
        let id = excerpt(event.item_id());
        let (code, problem) = match error {
            OrderError::NotStarted => (Code::RunNotStarted, "came before RUN_STARTED".into()),
            OrderError::AlreadyStarted => {
                (Code::RunAlreadyStarted, "came while a run was active".into())
            }
            OrderError::AfterFinish => (Code::AfterRunEnded, "came after RUN_FINISHED".into()),
            OrderError::AfterError => (Code::AfterRunEnded, "came after RUN_ERROR".into()),
            OrderError::AlreadyOpen(item) => {
                (Code::AlreadyOpen, format!("came while {item} {id} was open already"))
            }
            OrderError::NotOpen(item) => {
                (Code::NotOpen, format!("came while {item} {id} was not open"))
            }
            OrderError::SubagentEnded => {
                (Code::AlreadyOpen, format!("came after subagent {id} had ended"))
            }
            OrderError::WrongOwner(field) => {
                (Code::WrongOwner, format!("has a {field} that contradicts earlier events"))
            }
            OrderError::StillOpen => {
                let open = self.open_items();
                let named = open
                    .iter()
                    .take(3)
                    .map(|open| format!("{} {}", open.item, excerpt(&open.id())));
                (
                    Code::StillOpen,
                    format!("came with {} still open", named.collect::<Vec<_>>().join(", ")),
                )
            }
        };
        Violation::new(code, format!("{} {problem}", event.name()))
    }
}
