//! Events without the text that their messages already hold.
//!
//! The deltas of a message add up to its content, which the thread keeps as a piece. So a stored
//! event needs only the length of its delta.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::pack::MIN_STRING_BYTES;
use super::{Piece, PieceId, PieceKey, Pieces, has_references};
use crate::event::{Code, EventType, EventView, OpenKind, Verb, Violation};
use crate::json::flat::plain_len;

/// Stands where a delta was cut out. JSON text cannot hold a control character like it.
const CUT: char = '\u{1f}';

/// A series of events, with the deltas of each message and tool call joined into one text.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct JoinedDeltas {
    /// The events, one on each line. An empty line repeats the one before it.
    outline: String,
    /// The joined deltas, still escaped as in JSON. One may be a reference to a piece.
    texts: Vec<String>,
    /// For each cut in turn, which text its delta is in, and how many bytes it has.
    text_numbers: Vec<usize>,
    lengths: Vec<usize>,
}

impl JoinedDeltas {
    /// Takes `events` apart. Each is JSON on one line, and may be packed.
    pub fn of<'e>(events: impl IntoIterator<Item = &'e str>) -> Self {
        let mut joined = Self::default();
        let mut numbers = HashMap::default();
        let mut last: Option<(Delta<'_>, usize)> = None;
        for json in events {
            let like_last =
                last.and_then(|(last, number)| Some((last.with_text_of(json)?, number)));
            let is_like_last = like_last.is_some();
            last = like_last.or_else(|| {
                let (item, delta) = Delta::of(json)?;
                let number = *numbers.entry(item).or_insert_with(|| {
                    joined.texts.push(String::new());
                    joined.texts.len() - 1
                });
                Some((delta, number))
            });
            match last {
                Some((Delta { before, text, after }, number)) => {
                    joined.texts[number].push_str(text);
                    joined.text_numbers.push(number);
                    joined.lengths.push(text.len());
                    if !is_like_last {
                        joined.outline.push_str(before);
                        joined.outline.push(CUT);
                        joined.outline.push_str(after);
                    }
                }
                None => joined.outline.push_str(json),
            }
            joined.outline.push('\n');
        }
        joined
    }

    /// Replaces each text that the thread has as a piece with a reference to it. `fetch` leaves out
    /// the pieces that do not exist.
    pub fn refer_to_pieces<E>(
        &mut self,
        key: PieceKey,
        fetch: impl Fn(&[PieceId]) -> Result<Vec<Piece>, E>,
    ) -> Result<(), E> {
        for text in self.texts.iter_mut().filter(|text| text.len() >= MIN_STRING_BYTES) {
            if let Some(piece) = fetch(&[key.id_of(text)])?.pop() {
                text.clear();
                piece.id.write_reference(text);
            }
        }
        Ok(())
    }

    /// Returns the events that this was made of.
    pub fn events<E: From<Violation>>(
        &self,
        fetch: impl Fn(&[PieceId]) -> Result<Vec<Piece>, E>,
    ) -> Result<Vec<String>, E> {
        let mut pieces = Pieces::default();
        pieces.load(self.texts.iter().map(String::as_str), fetch)?;
        let texts = self.texts.iter().map(|text| pieces.unpack(text));
        let texts = texts.collect::<Result<Vec<_>, _>>()?;
        let damaged = || Violation::new(Code::InvalidJson, "a stored delta is missing").into();
        self.with_deltas_from(texts.iter().map(String::as_str).collect()).ok_or_else(damaged)
    }

    fn with_deltas_from<'j>(&'j self, mut unread: Vec<&str>) -> Option<Vec<String>> {
        let mut cuts = self.text_numbers.iter().zip(&self.lengths);
        let mut around_cut = None;
        let event = |line: &'j str| {
            if !line.is_empty() {
                around_cut = line.split_once(CUT);
            }
            let Some((before, after)) = around_cut else { return Some(line.to_owned()) };
            let (&number, &length) = cuts.next()?;
            let (delta, rest) = unread.get(number)?.split_at_checked(length)?;
            unread[number] = rest;
            Some([before, delta, after].concat())
        };
        self.outline.split_terminator('\n').map(event).collect()
    }
}

/// An event, split around the part of a message that it carries.
#[derive(Clone, Copy)]
struct Delta<'e> {
    before: &'e str,
    text: &'e str,
    after: &'e str,
}

impl<'e> Delta<'e> {
    /// The message or call that `json` adds to, and the event taken apart.
    fn of(json: &'e str) -> Option<((OpenKind, String), Self)> {
        if has_references(json.as_bytes()) {
            return None;
        }
        let event = EventView::parse(json).ok()?;
        let (item, field) = match event.acts_on() {
            Some((Verb::Continue, kind)) => ((kind, event.item_id().to_owned()), "delta"),
            _ if event.kind() == Some(EventType::ToolCallResult) => {
                ((OpenKind::Text, event.text("messageId")?.into_owned()), "content")
            }
            _ => return None,
        };
        let string = event.field(field).filter(|value| value.starts_with('"'))?;
        let start = json.rfind(string)? + 1;
        let end = start + string.len() - 2;
        Some((item, Self { before: &json[..start], text: &json[start..end], after: &json[end..] }))
    }

    /// Takes `json` apart without parsing it, if only its text differs from this event's.
    fn with_text_of(self, json: &'e str) -> Option<Self> {
        let text = json.strip_prefix(self.before)?.strip_suffix(self.after)?;
        (plain_len(text.as_bytes()) == text.len()).then_some(Self { text, ..self })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pieces::Packer;

    fn among(pieces: &[Piece]) -> impl Fn(&[PieceId]) -> Result<Vec<Piece>, Violation> {
        |ids| Ok(pieces.iter().filter(|piece| ids.contains(&piece.id)).cloned().collect())
    }

    fn delta(kind: &str, id: &str, text: &str) -> String {
        json!({"type": kind, "messageId": id, "toolCallId": id, "delta": text}).to_string()
    }

    #[test]
    fn what_the_messages_hold_is_not_kept_again() {
        let answer = "Ein \"großes\" Wort\n".repeat(30);
        let thought = "Let me think. ".repeat(30);
        let result = "It found a row. ".repeat(30);
        let mut packer = Packer::default();
        packer.pack(&json!([answer, thought, result]).to_string());
        let pieces = packer.take_new();

        let mut events = Vec::new();
        for (word, idea) in answer.split_inclusive('\n').zip(thought.split_inclusive(". ")) {
            events.push(delta("TEXT_MESSAGE_CONTENT", "m", word));
            events.push(delta("REASONING_MESSAGE_CONTENT", "m", idea));
        }
        events.push(
            json!({"type": "TOOL_CALL_RESULT", "messageId": "r", "content": result}).to_string(),
        );
        let mut joined = JoinedDeltas::of(events.iter().map(String::as_str));
        joined.refer_to_pieces(packer.key(), among(&pieces)).unwrap();

        let stored = serde_json::to_string(&joined).unwrap();
        assert!(["Wort", "think", "found"].iter().all(|word| !stored.contains(word)), "{stored}");
        assert_eq!(joined.events(among(&pieces)).unwrap(), events);
        assert!(joined.events(among(&[])).is_err());
    }

    #[test]
    fn any_events_come_back_as_they_were() {
        let kinds = ["TEXT_MESSAGE_CONTENT", "TOOL_CALL_ARGS", "STATE_DELTA", "CUSTOM"];
        let texts = ["", "a", "delta", "\"", "\\", "é😀", "\u{1f}\u{1a}", &"long ".repeat(60)];
        let odd = [
            r#"{ "delta" : "\ud83d", "messageId":"a", "type":"TEXT_MESSAGE_CONTENT" }"#,
            r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"a","delta":"a","rawEvent":"a"}"#,
            r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"a","delta":7}"#,
            r#"{"type":"TOOL_CALL_RESULT","messageId":"a","content":[{"type":"text"}]}"#,
        ];
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut packer = Packer::default();
            let event = |_| {
                let kind = random.choice(kinds).unwrap();
                let id = random.choice(["a", "b"]).unwrap();
                let plain = delta(kind, id, random.choice(texts).unwrap());
                match random.u8(..6) {
                    0 => random.choice(odd).unwrap().to_owned(),
                    1 => packer.pack(&plain),
                    _ => plain,
                }
            };
            let events: Vec<String> = (0..seed % 30).map(event).collect();
            let pieces = packer.take_new();
            let mut joined = JoinedDeltas::of(events.iter().map(String::as_str));
            joined.refer_to_pieces(packer.key(), among(&pieces)).unwrap();
            assert_eq!(joined.events(among(&pieces)).unwrap(), events, "seed {seed}");
        }
    }
}
