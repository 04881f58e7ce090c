//! One run's events, written out before the clock starts as the very bytes that a viewer must get.

use std::io::Write;
use std::ops::Range;

use crate::dialect::Dialect;

/// The client's id for every run. One id is enough, since each run has a thread of its own.
pub const RUN_ID: &str = "run";
/// `RUN_STARTED` and `TEXT_MESSAGE_START` come before a script's text.
pub const OPENERS: usize = 2;
/// `TEXT_MESSAGE_END` and `RUN_FINISHED` come after it.
pub const CLOSERS: usize = 2;

pub struct Script {
    pub thread: String,
    pub dialect: Dialect,
    frames: Vec<u8>,
    /// Where each event's JSON lies in `frames`.
    events: Vec<Range<usize>>,
}

/// The id of a thread's message. With [`token`], it makes an event of 82 bytes.
pub fn message_id(thread: &str, message: usize) -> String {
    format!("{thread:_<12.12}-{message:03}")
}

/// A delta that no other event of its message has.
pub fn token(number: usize) -> String {
    format!("{number:08} ")
}

impl Script {
    /// A run that streams one message in `tokens` deltas.
    pub fn of_tokens(dialect: Dialect, thread: String, tokens: usize) -> Self {
        Self::of_messages(dialect, thread, [(0..tokens).map(token)])
    }

    /// A run that streams each message as its deltas, which must need no JSON escaping.
    pub fn of_messages(
        dialect: Dialect,
        thread: String,
        messages: impl IntoIterator<Item = impl Iterator<Item = impl std::fmt::Display>>,
    ) -> Self {
        let ids = format!(r#""threadId":"{thread}","runId":"{RUN_ID}""#);
        let mut script = Self { thread, dialect, frames: Vec::new(), events: Vec::new() };
        script.push(format_args!(r#"{{"type":"RUN_STARTED",{ids}}}"#));
        for (number, deltas) in messages.into_iter().enumerate() {
            let id = format!(r#""messageId":"{}""#, message_id(&script.thread, number));
            script.push(format_args!(r#"{{"type":"TEXT_MESSAGE_START",{id},"role":"assistant"}}"#));
            for delta in deltas {
                script.push(format_args!(
                    r#"{{"type":"TEXT_MESSAGE_CONTENT",{id},"delta":"{delta}"}}"#
                ));
            }
            script.push(format_args!(r#"{{"type":"TEXT_MESSAGE_END",{id}}}"#));
        }
        script.push(format_args!(r#"{{"type":"RUN_FINISHED",{ids}}}"#));
        script
    }

    /// The same run as the hub ends it, if it is cancelled before its closers.
    pub fn cancelled(mut self) -> Self {
        let finished = String::from_utf8_lossy(self.json(self.len() - 1)).into_owned();
        self.events.pop();
        self.frames.truncate(self.bytes_of(self.len()));
        let fields = finished.trim_end_matches('}');
        self.push(format_args!(r#"{fields},"outcome":{{"type":"cancelled"}}}}"#));
        self
    }

    /// These events as NDJSON.
    pub fn lines(&self, events: Range<usize>) -> Vec<u8> {
        events.flat_map(|event| [self.json(event), b"\n"]).collect::<Vec<_>>().concat()
    }

    /// The number of its events.
    pub fn len(&self) -> usize {
        self.events.len()
    }

    pub fn json(&self, event: usize) -> &[u8] {
        &self.frames[self.events[event].clone()]
    }

    /// The run's whole stream.
    pub fn frames(&self) -> &[u8] {
        &self.frames
    }

    /// The number of bytes that the first `events` events take up in the stream.
    pub fn bytes_of(&self, events: usize) -> usize {
        events.checked_sub(1).map_or(0, |last| self.events[last].end + self.separator().len())
    }

    /// The number of whole events in the stream's first `bytes` bytes.
    pub fn events_in(&self, bytes: usize) -> usize {
        self.events.partition_point(|json| json.end + self.separator().len() <= bytes)
    }

    /// The bytes that follow each event in the stream.
    fn separator(&self) -> &'static str {
        match self.dialect {
            Dialect::Runbus | Dialect::AgUi => "\n\n",
            Dialect::DurableStreams | Dialect::Nchan => ",",
        }
    }

    fn push(&mut self, json: std::fmt::Arguments<'_>) {
        let separator = self.separator();
        let frames = &mut self.frames;
        match self.dialect {
            Dialect::Runbus => write!(frames, "id: {}\ndata: ", self.events.len() + 1),
            Dialect::AgUi => write!(frames, "data: "),
            Dialect::DurableStreams | Dialect::Nchan => Ok(()),
        }
        .expect("a Vec takes any write");
        let start = frames.len();
        write!(frames, "{json}{separator}").expect("a Vec takes any write");
        self.events.push(start..frames.len() - separator.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_an_event_of_82_bytes() {
        assert_eq!(
            Script::of_tokens(Dialect::Runbus, "fanout-0".into(), 1).json(OPENERS).len(),
            82
        );
    }
}
