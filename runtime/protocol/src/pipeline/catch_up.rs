//! Summing up a thread for a viewer who has not seen its events.
//!
//! The cost follows the size of the conversation, not the number of events that built it. A viewer
//! may hold outdated text, so the messages go in a snapshot, which replaces that text. An item that
//! is still open is empty in the snapshot, and is then started again and streamed from its
//! beginning.

use std::borrow::Cow;

use foldhash::HashSet;

use super::Pipeline;
use super::snapshot_writer::{Audience, SnapshotWriter};
use crate::event::OpenKind;
use crate::json::Object;
use crate::types::{Content, Message, ToolCall};
use crate::verify::{OpenItem, Phase};
use crate::wire::sse::Frames;

impl Pipeline {
    /// Returns frames that bring a new viewer up to [`Self::last_seq`]. The recorded events
    /// continue from there. Send both through a [`LateJoinFilter`](crate::LateJoinFilter).
    pub fn catch_up(&self, audience: Audience<'_>) -> Frames {
        let (thread_id, run_id) = self.run_ids();
        let is_active = self.verifier.phase() == Phase::Active;
        let run_id = if self.verifier.phase() == Phase::Unstarted {
            format!("{run_id}-history").into()
        } else {
            Cow::from(run_id)
        };
        let mut out = SnapshotWriter::new(thread_id, &run_id, audience);
        out.trace_id = self.settings.trace_id.as_deref();
        let left_out = self.calls_left_out();
        let messages = self.conversation.messages().map(|message| {
            if is_active {
                self.without_open_content(message, &left_out)
            } else {
                Cow::Borrowed(message)
            }
        });
        // A snapshot also says which subagent owns each message, and clients check the rest of its
        // run against that. If it disagrees with the live events, it goes in a run of its own.
        let needs_own_run = is_active
            && !self.conversation.messages().all(|message| self.verifier.agrees_with(message));
        out.begin(messages, self.conversation.state(), needs_own_run);
        out.emit_custom_interrupts(self.conversation.custom_interrupts());
        if !is_active {
            out.end(
                self.conversation.interrupts(),
                self.terminal.as_ref().map(|terminal| &*terminal.event),
            );
            return out.into_frames();
        }
        for event in self.conversation.events_for_late_viewers() {
            out.emit_json(event);
        }
        for open in
            self.verifier.open_items().into_iter().filter(|open| open.item != OpenKind::Subagent)
        {
            self.reopen(open, left_out.contains(&*open.id()), &mut out);
        }
        out.into_frames()
    }

    /// Returns `message` without the text and arguments that are about to be streamed.
    fn without_open_content<'m>(
        &self,
        message: &'m Message,
        left_out: &HashSet<&str>,
    ) -> Cow<'m, Message> {
        let mut emptied = Cow::Borrowed(message);
        let is_open = |item| self.verifier.is_open(item, &message.id);
        if (is_open(OpenKind::Text) || is_open(OpenKind::Reasoning))
            && self.is_first_with_its_id(message)
            && matches!(message.content, Some(Content::Text(_)))
        {
            emptied.to_mut().content = Some("".into());
        }
        for (at, call) in message.calls().iter().enumerate().rev() {
            if self.streaming(call).is_some()
                && let Some(calls) = &mut emptied.to_mut().tool_calls
            {
                calls[at].function.arguments.clear();
                calls.pop_if(|_| left_out.contains(&*call.id));
            }
        }
        emptied
    }

    /// Returns the open calls to leave out of the snapshot, because 0.x clients would list them
    /// twice. These are the last calls of their messages that a start event alone restores exactly.
    fn calls_left_out(&self) -> HashSet<&str> {
        let shared_ids: HashSet<&str> = self
            .conversation
            .messages()
            .filter(|message| !self.is_first_with_its_id(message))
            .map(|message| &*message.id)
            .collect();
        let holders = self
            .conversation
            .messages()
            .filter(|message| !message.id.is_empty() && !shared_ids.contains(&*message.id));
        let mut left_out = HashSet::default();
        for holder in holders {
            let mut next_order = u64::MAX;
            let is_restored = |call: &&ToolCall| {
                let Some(open) = self.streaming(call) else { return false };
                let owner = self.verifier.tag_of(open);
                open.order < std::mem::replace(&mut next_order, open.order)
                    && (&call.metadata, &call.encrypted_value) == (&None, &None)
                    && holder.subagent_run_id.as_deref() == owner
                    && self
                        .verifier
                        .open(OpenKind::Text, &holder.id)
                        .is_none_or(|text| self.verifier.tag_of(text) == owner)
            };
            left_out
                .extend(holder.calls().iter().rev().take_while(is_restored).map(|call| &*call.id));
        }
        left_out
    }

    /// Returns the open item for `call`, if further deltas will be appended to this very call.
    fn streaming(&self, call: &ToolCall) -> Option<&OpenItem> {
        let open = self.verifier.open(OpenKind::ToolCall, &call.id)?;
        let (_, target) = self.conversation.call(&call.id)?;
        (std::ptr::eq(target, call) && !self.conversation.is_restarted(&call.id)).then_some(open)
    }

    fn is_first_with_its_id(&self, message: &Message) -> bool {
        self.conversation.message(&message.id).is_some_and(|first| std::ptr::eq(first, message))
    }

    /// Starts an open item again for the new viewer, and streams its content so far.
    fn reopen(&self, open: &OpenItem, is_left_out: bool, out: &mut SnapshotWriter<'_>) {
        let id = open.id();
        let event = |kind| Object::event(kind).with(open.item.id_field(), open.id_json.clone());
        let opener = event(open.item.opener());
        let (opener, so_far) = match open.item {
            OpenKind::Text | OpenKind::Reasoning => {
                let held = self.conversation.message(&id);
                let text = held.and_then(|held| match &held.content {
                    Some(Content::Text(text)) => Some(&**text),
                    _ => None,
                });
                let is_reasoning = open.item == OpenKind::Reasoning;
                // A message that is open both as text and as reasoning must get its content only
                // once.
                let text =
                    text.filter(|_| !is_reasoning || !self.verifier.is_open(OpenKind::Text, &id));
                (opener.with_some_text("role", is_reasoning.then_some("reasoning")), text)
            }
            OpenKind::ToolCall => {
                let held = self.conversation.call(&id);
                let opener = opener
                    .with_text("toolCallName", held.map_or("", |(_, call)| &call.function.name))
                    .with_some_text(
                        "parentMessageId",
                        held.filter(|_| is_left_out).map(|(holder, _)| &*holder.id),
                    );
                (opener, self.arguments(&id).filter(|_| !self.conversation.is_restarted(&id)))
            }
            OpenKind::Span | OpenKind::Step | OpenKind::Subagent => (opener, None),
        };
        out.emit(opener.with_some_text("subagentRunId", self.verifier.tag_of(open)));
        if let (Some(kind), Some(text)) = (open.item.content(), so_far) {
            out.stream(&event(kind), text, self.conversation.half_character(&id));
        }
    }
}
