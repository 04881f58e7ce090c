//! Restating a thread for a viewer who has not seen its events.
//!
//! The cost follows the conversation's size, not the number of events that built it. A viewer may
//! hold stale text, so closed items go in a snapshot, which replaces, and an open item goes there
//! hollow and is then streamed whole.

use std::borrow::Cow;

use foldhash::HashSet;

use super::Pipeline;
use super::restate::Restatement;
use crate::event::Item;
use crate::json::Object;
use crate::types::{Content, Message, ToolCall};
use crate::verify::{Open, Phase};
use crate::wire::sse::Frames;

impl Pipeline {
    /// Frames that bring a new viewer to [`Self::last_seq`], from where the recorded events go on.
    /// Send both through a [`crate::LateJoinFilter`].
    pub fn catch_up(&self) -> Frames {
        let (thread_id, run_id) =
            self.verifier.run().unwrap_or((&self.settings.thread_id, &self.settings.run_id));
        let is_active = self.verifier.phase() == Phase::Active;
        let run_id = if self.verifier.phase() == Phase::Unstarted {
            format!("{run_id}-history").into()
        } else {
            Cow::from(run_id)
        };
        let mut out = Restatement::new(thread_id, &run_id, &self.settings.limits);
        let left_out = self.calls_left_out();
        let messages = self.conversation.messages().map(|message| match is_active {
            true => self.hollowed(message, &left_out),
            false => Cow::Borrowed(message),
        });
        // A snapshot also says who owns what, and clients hold the rest of its run to that.
        let stands_apart = is_active
            && !self.conversation.messages().all(|message| self.verifier.agrees_with(message));
        out.begin(messages, self.conversation.state(), stands_apart);
        out.ask(self.conversation.custom_interrupts());
        if !is_active {
            out.end(
                self.conversation.interrupts(),
                self.terminal.as_ref().map(|terminal| &*terminal.event),
            );
            return out.into_frames();
        }
        for event in self.conversation.standing_events() {
            out.repeat(event);
        }
        for open in
            self.verifier.open_items().into_iter().filter(|open| open.item != Item::Subagent)
        {
            self.reopen(open, left_out.contains(&*open.id()), &mut out);
        }
        out.into_frames()
    }

    /// `message` without the text and arguments that are about to be streamed.
    fn hollowed<'m>(&self, message: &'m Message, left_out: &HashSet<&str>) -> Cow<'m, Message> {
        let mut hollow = Cow::Borrowed(message);
        let is_open = |item| self.verifier.is_open(item, &message.id);
        if (is_open(Item::Text) || is_open(Item::Reasoning))
            && self.is_first_with_its_id(message)
            && matches!(message.content, Some(Content::Text(_)))
        {
            hollow.to_mut().content = Some("".into());
        }
        for (at, call) in message.calls().iter().enumerate().rev() {
            if self.streaming(call).is_some()
                && let Some(calls) = &mut hollow.to_mut().tool_calls
            {
                calls[at].function.arguments.clear();
                calls.pop_if(|_| left_out.contains(&*call.id));
            }
        }
        hollow
    }

    /// The open calls that their start events alone put back as they were, each last in its message.
    /// 0.x clients would list them twice if they were in the snapshot too.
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
                        .open(Item::Text, &holder.id)
                        .is_none_or(|text| self.verifier.tag_of(text) == owner)
            };
            left_out
                .extend(holder.calls().iter().rev().take_while(is_restored).map(|call| &*call.id));
        }
        left_out
    }

    /// The open item, if `call` is the one that further deltas will be appended to.
    fn streaming(&self, call: &ToolCall) -> Option<&Open> {
        let open = self.verifier.open(Item::ToolCall, &call.id)?;
        let (_, meant) = self.conversation.call(&call.id)?;
        (std::ptr::eq(meant, call) && !self.conversation.is_restating(&call.id)).then_some(open)
    }

    fn is_first_with_its_id(&self, message: &Message) -> bool {
        self.conversation.message(&message.id).is_some_and(|first| std::ptr::eq(first, message))
    }

    fn reopen(&self, open: &Open, is_left_out: bool, out: &mut Restatement<'_>) {
        let id = open.id();
        let event = |kind| Object::event(kind).with(open.item.id_field(), open.id_json.clone());
        let opener = event(open.item.opener());
        let (opener, so_far) = match open.item {
            Item::Text | Item::Reasoning => {
                let held = self.conversation.message(&id);
                let text = held.and_then(|held| match &held.content {
                    Some(Content::Text(text)) => Some(&**text),
                    _ => None,
                });
                let is_reasoning = open.item == Item::Reasoning;
                // A message that is open as both kinds is filled once.
                let text =
                    text.filter(|_| !is_reasoning || !self.verifier.is_open(Item::Text, &id));
                (opener.with_some_text("role", is_reasoning.then_some("reasoning")), text)
            }
            Item::ToolCall => {
                let held = self.conversation.call(&id);
                let opener = opener
                    .with_text("toolCallName", held.map_or("", |(_, call)| &call.function.name))
                    .with_some_text(
                        "parentMessageId",
                        held.filter(|_| is_left_out).map(|(holder, _)| &*holder.id),
                    );
                (opener, self.arguments(&id).filter(|_| !self.conversation.is_restating(&id)))
            }
            Item::Span | Item::Step | Item::Subagent => (opener, None),
        };
        out.emit(opener.with_some_text("subagentRunId", self.verifier.tag_of(open)));
        if let (Some(kind), Some(text)) = (open.item.content(), so_far) {
            out.stream(&event(kind), text, self.conversation.half_character(&id));
        }
    }
}
