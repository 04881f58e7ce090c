//! Completing an item's findings with what the producer sent, and what the hub made of it.

use super::Pipeline;
use crate::event::{Action, Code, EventType, EventView, Verb};
use crate::wire::sse::Frames;

/// A finding keeps this much of the item, and the sequence numbers of this many events.
const MAX_SENT_BYTES: usize = 1024;
const MAX_EVENTS: usize = 64;
/// An item's further findings get no evidence, since they would only repeat it.
const MAX_FINDINGS: usize = 16;

/// How far the output had come before an item, or before the stream was ended.
#[derive(Clone, Copy)]
pub(super) struct Before {
    pub seq: u64,
    pub findings: usize,
    pub frame_bytes: usize,
}

impl Pipeline {
    pub(super) fn before(&self) -> Before {
        Before {
            seq: self.last_seq,
            findings: self.output.findings.len(),
            frame_bytes: self.output.frames.len(),
        }
    }

    /// Completes the findings since `before`. They are about the item `sent`, if there was one.
    pub(super) fn complete_findings(&mut self, before: Before, sent: Option<&str>) {
        if self.output.findings.len() <= before.findings {
            return;
        }
        let made: Vec<u64> = (before.seq + 1..=self.last_seq).take(MAX_EVENTS).collect();
        let added = sent.map_or_else(|| made.clone(), |item| self.added_to(item, before));
        let sent = sent.map(|item| match item.floor_char_boundary(MAX_SENT_BYTES) {
            end if end < item.len() => format!("{}…", &item[..end]),
            _ => item.to_owned(),
        });
        for (index, finding) in self.output.findings[before.findings..].iter_mut().enumerate() {
            // A finding is given the number of the next event, which may then have been dropped.
            finding.seq = finding.seq.min(self.last_seq);
            if index < MAX_FINDINGS {
                finding.sent.clone_from(&sent);
                finding.made = Some(made.clone());
                finding.added.clone_from(&added);
            }
        }
    }

    /// The events since `before` that stand for nothing in `item`.
    fn added_to(&self, item: &str, before: Before) -> Vec<u64> {
        let kind_of = |json| EventView::parse(json).ok().and_then(|event| event.kind());
        let is_chunk = |kind: &EventType| matches!(kind.acts_on(), Some((Verb::Chunk, _)));
        let own_kind = kind_of(item).filter(|kind| !is_chunk(kind));
        let findings = &self.output.findings[before.findings..];
        let lacked_start = findings.iter().any(|finding| finding.code == Code::RunNotStarted);
        let was_refused = findings.iter().any(|finding| finding.action == Action::Refused);
        // A hook, a chunk or an unreadable item can stand for events of any type.
        let is_added = |kind| match kind {
            Some(EventType::RunError) if was_refused => true,
            Some(EventType::RunStarted) if own_kind.is_none() => lacked_start,
            _ => own_kind.is_some() && kind != own_kind,
        };
        let frames = Frames::from_written(self.output.frames[before.frame_bytes..].to_vec());
        let added = frames.iter().take(MAX_EVENTS).filter(|frame| is_added(kind_of(frame.json)));
        added.filter_map(|frame| frame.seq).collect()
    }
}
