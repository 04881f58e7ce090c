//! AG-UI's binary wire: frames of a big-endian `u32` length and one protobuf `Event`.
//!
//! Events enter and leave as JSON text, so one event gets one verdict whatever its transport.
//! Protobuf is not a faithful record: unknown types, fields, parts and patch operations have no
//! encoding, and every number in free-form JSON becomes a double.
//!
//! | File | Job |
//! | --- | --- |
//! | `schema` | The messages and their field numbers |
//! | `field` | How each kind of field is read from JSON and written back |
//! | `reshape` | The few places where a message is laid out unlike its JSON |
//! | `value` | Free-form JSON as `google.protobuf.Value` |
//! | `envelope` | The `Event` around every message |

mod envelope;
mod field;
mod reshape;
mod schema;
#[cfg(test)]
mod tests;
mod value;

use bytes::{Buf, BytesMut};

use crate::event::{Code, EventView, Limits, SurrogateJoiner, Violation};
use crate::json::{self, Object, surrogates};

/// The media type of a protobuf stream. The official client knows it only without parameters.
pub const MEDIA_TYPE: &str = "application/vnd.ag-ui.event+proto";

const PREFIX_BYTES: usize = size_of::<u32>();

/// Writes one stream's events as frames.
///
/// A protobuf string cannot hold half a surrogate pair, so a half that ends one delta is sent with
/// the next. Use one encoder for a whole stream.
#[derive(Debug, Clone, Default)]
pub struct Encoder {
    joiner: SurrogateJoiner,
}

impl Encoder {
    /// Appends the frame for a valid `event`, or nothing if its type has no encoding.
    pub fn write_frame(&mut self, event: &EventView<'_>, out: &mut Vec<u8>) {
        let Some(kind) = event.kind() else { return };
        if json::nests_deeper(event.json(), Limits::NESTING_CEILING) {
            return;
        }
        let joined = self.joiner.join(event);
        let whole = surrogates::replace_lone(&joined);
        let fields = if whole == event.json() {
            event.edit()
        } else {
            Object::parse(&whole).unwrap_or_default()
        };
        let start = out.len();
        out.extend_from_slice(&[0; PREFIX_BYTES]);
        envelope::encode(kind, fields, out);
        match u32::try_from(out.len() - start - PREFIX_BYTES) {
            Ok(length) => out[start..start + PREFIX_BYTES].copy_from_slice(&length.to_be_bytes()),
            Err(_) => out.truncate(start),
        }
    }
}

/// Reads frames, however their bytes are cut, as the JSON text of their events.
///
/// It only decodes: whether an event's fields and order are right is asked later, as for SSE.
#[derive(Debug)]
pub struct Decoder {
    pending: BytesMut,
    max_event_bytes: usize,
    frames_read: u64,
}

impl Decoder {
    /// A decoder that refuses a frame, or an event's JSON, longer than `max_event_bytes`.
    pub fn new(max_event_bytes: usize) -> Self {
        Self { pending: BytesMut::new(), max_event_bytes, frames_read: 0 }
    }

    /// Adds the events that `chunk` completes to `out`. If a frame is bad, the events before it are
    /// still added. A frame that holds an event of a later protocol version is skipped.
    pub fn push(&mut self, chunk: &[u8], out: &mut Vec<String>) -> Result<(), Violation> {
        self.pending.extend_from_slice(chunk);
        while let Some(prefix) = self.pending.first_chunk() {
            let length = u32::from_be_bytes(*prefix) as usize;
            if length > self.max_event_bytes {
                return Err(Violation::too_large("a protobuf frame", self.max_event_bytes));
            }
            if self.pending.len() - PREFIX_BYTES < length {
                break;
            }
            self.pending.advance(PREFIX_BYTES);
            let frame = self.pending.split_to(length).freeze();
            out.extend(envelope::decode(frame, field::SizeLimit(self.max_event_bytes))?);
            self.frames_read += 1;
        }
        Ok(())
    }

    /// The number of whole frames read, including those that were skipped.
    pub fn frames_read(&self) -> u64 {
        self.frames_read
    }

    /// Fails, with [`Code::Truncated`], if the stream ended inside a frame.
    pub fn finish(&mut self) -> Result<(), Violation> {
        if self.pending.is_empty() {
            Ok(())
        } else {
            Err(Violation::new(Code::Truncated, "the stream ends inside a protobuf frame"))
        }
    }
}

fn malformed(problem: impl std::fmt::Display) -> Violation {
    Violation::new(Code::NotAnEvent, format!("a protobuf frame is malformed: {problem}"))
}
