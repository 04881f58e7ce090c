//! Stage 3: applying each event to the conversation.
//!
//! Clients skip some valid events with only a warning, and so lose their content. Repair rewrites
//! such an event into one that they apply.

use super::Pipeline;
use super::order::opener;
use crate::event::{Action, Code, EventType, EventView, OpenKind, Verb, Violation};
use crate::json::Object;
use crate::reduce::Skipped;

impl Pipeline {
    /// Applies and records an event that the verifier has passed.
    pub(super) fn apply(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        if !self.is_ended {
            self.check_growth()?;
        }
        match event.kind() {
            Some(EventType::MessagesSnapshot)
                if self.is_repairing()
                    && let Some(snapshot) = self.with_open_items(event) =>
            {
                let message =
                    "MESSAGES_SNAPSHOT left out what was still streaming; added it".into();
                self.add_finding(Action::Repaired, false, Code::SnapshotConflict, message);
                return self.admit_generated(snapshot);
            }
            Some(EventType::ActivitySnapshot)
                if self.is_repairing() && self.would_overwrite_open_message(event) =>
            {
                return self.rename(event);
            }
            Some(EventType::TextMessageStart | EventType::ReasoningMessageStart)
                if self.is_repairing() && self.has_id_of_another_role(event) =>
            {
                return self.rename(event);
            }
            _ => self.flag(event),
        }
        let applied = self.conversation.apply(event);
        let is_applied = applied.is_ok();
        match applied {
            Ok(()) => {}
            Err(Skipped::Refused(violation)) => return self.retry_with_links(event, violation),
            Err(skipped) if self.is_repairing() && self.repair_skipped(event, &skipped)? => {
                return Ok(());
            }
            Err(skipped) => {
                let code = match skipped {
                    Skipped::IdTaken => Code::SharedId,
                    Skipped::NoTarget if event.acts_on().is_some() => Code::SnapshotConflict,
                    _ => Code::PatchFailed,
                };
                self.add_finding(
                    Action::Flagged,
                    false,
                    code,
                    format!("{} {skipped}", event.name()),
                );
            }
        }
        self.record(event);
        self.catch_up_client(event);
        if is_applied { self.restate_shown_keys(event) } else { Ok(()) }
    }

    /// Follows a patch that mixes private and shown keys with an event that sets the shown keys
    /// which it has changed. End users cannot be given a part of such a patch, so they get that.
    fn restate_shown_keys(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        let keys = self.settings.state_keys.as_ref();
        let Some(keys) = keys.filter(|keys| keys.cannot_split(event)) else { return Ok(()) };
        let state = self.conversation.state();
        let restated = match keys.restating_patch(event, state) {
            Some(patch) if patch == "[]" => return Ok(()),
            Some(patch) => Object::event(EventType::StateDelta).with("delta", patch),
            None => Object::event(EventType::StateSnapshot).with("snapshot", state.to_string()),
        };
        self.admit_generated(restated)
    }

    /// Admits `event` in a form that clients will not skip. Returns `false` if there is no such
    /// form.
    fn repair_skipped(
        &mut self,
        event: &EventView<'_>,
        skipped: &Skipped,
    ) -> Result<bool, Violation> {
        match (skipped, event.acts_on()) {
            (Skipped::IdTaken, Some((Verb::Open, _))) => self.rename(event)?,
            (
                Skipped::NoTarget,
                Some((Verb::Continue, item @ (OpenKind::Text | OpenKind::Reasoning))),
            ) => {
                let message = format!(
                    "{} is for a message that a snapshot removed; started it anew",
                    event.name()
                );
                self.add_finding(Action::Repaired, false, Code::SnapshotConflict, message);
                self.admit_generated(
                    Object::event(item.closer()).with_copies(&event.fields, &["messageId"]),
                )?;
                self.admit_generated(opener(event, item))?;
                self.admit_generated(event.edit())?;
            }
            (Skipped::PatchFailed(_), _) => {
                let Some(patch) = self.conversation.repair_patch(event) else { return Ok(false) };
                let message = format!("{} {skipped}; rewrote it to do what it meant", event.name());
                self.add_finding(Action::Repaired, false, Code::PatchFailed, message);
                let field =
                    if event.kind() == Some(EventType::StateDelta) { "delta" } else { "patch" };
                self.admit_generated(event.edit().with(field, patch))?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn would_overwrite_open_message(&self, activity: &EventView<'_>) -> bool {
        let id = activity.text("messageId").unwrap_or_default();
        activity.field("replace") != Some("false")
            && [OpenKind::Text, OpenKind::Reasoning]
                .into_iter()
                .any(|item| self.verifier.is_open(item, &id))
    }
}
