//! Expanding chunk events on their way in, and repairing those that cannot be expanded.

use super::Pipeline;
use crate::event::{EventType, EventView, OpenKind, Verb, Violation, check_size};
use crate::expand::BadChunk;
use crate::json;

impl Pipeline {
    /// Passes `event` on to the order stage, as plain events if it is a chunk.
    pub(super) fn expand_chunks(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        let Some((Verb::Chunk, item)) = event.acts_on() else {
            let ends = self.resume_state.chunks.ends_before(event);
            self.admit_expanded(&ends)?;
            return self.admit_from_producer(event);
        };
        match self.resume_state.chunks.chunk(event, item) {
            Ok(events) => self.admit_expanded(&events),
            Err(bad) if self.is_repairing() => self.repair_chunk(event, item, bad),
            Err(bad) => Err(bad.describe(event)),
        }
    }

    fn admit_expanded(&mut self, events: &[String]) -> Result<(), Violation> {
        for json in events {
            check_size(json, &self.settings.limits)?;
            let event = EventView::parse(json)?;
            let id = event.item_id();
            match event.acts_on() {
                // Clients run a tool when its call ends. This call stays open, since later chunks
                // without a name may still complete its arguments.
                Some((Verb::Close, OpenKind::ToolCall))
                    if self.is_repairing() && self.is_open_and_partial(self.client_call_id(id)) =>
                {
                    self.resume_state
                        .incomplete_chunked_calls
                        .insert(self.client_call_id(id).to_owned());
                    continue;
                }
                Some((Verb::Open, item)) => {
                    self.resume_state.last_chunked = Some((item, id.to_owned()))
                }
                _ => {}
            }
            self.admit_from_producer(&event)?;
        }
        Ok(())
    }

    fn repair_chunk(
        &mut self,
        chunk: &EventView<'_>,
        item: OpenKind,
        bad: BadChunk,
    ) -> Result<(), Violation> {
        let violation = bad.describe(chunk);
        let (repaired, repair) = match bad {
            BadChunk::Contradicts(field) => (chunk.edit().without(field), "kept the first value"),
            BadChunk::Lacks("toolCallName") if chunk.field("toolCallId") == Some("\"\"") => {
                (chunk.edit().without("toolCallId"), "left out its empty id")
            }
            BadChunk::Lacks("toolCallName") => {
                let arguments = chunk.edit().with_text("type", EventType::ToolCallArgs.as_str());
                (
                    arguments.with("delta", chunk.field("delta").unwrap_or("\"\"")),
                    "read it as TOOL_CALL_ARGS",
                )
            }
            BadChunk::Lacks(id_field) => {
                let id = match &self.resume_state.last_chunked {
                    _ if chunk.field("toolCallName").is_some() => {
                        Some(json::quote(&self.resume_state.ids.fresh()))
                    }
                    Some((last, id)) if *last == item && self.verifier.open_of(item).len() == 0 => {
                        Some(json::quote(id))
                    }
                    _ => self.only_open(item),
                };
                (chunk.edit().with(id_field, id.ok_or(violation.clone())?), "gave it one")
            }
            BadChunk::Ambiguous | BadChunk::TooManyLanes => return Err(violation),
        };
        self.report_repair(&violation, repair);
        self.intake_again(&repaired.to_json())
    }
}
