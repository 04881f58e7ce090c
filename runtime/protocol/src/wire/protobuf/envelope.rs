//! The protobuf `Event` message, a `oneof` with an arm for each event type. The message in each arm
//! begins with the fields that all events share.
//!
//! The arms are decoded by hand. A derived `oneof` would keep the last of two arms, and could not
//! tell an empty message from an arm of a later version.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{self, DecodeContext, WireType};

use super::field::{Decoded, Record, SizeLimit};
use super::{malformed, schema};
use crate::event::{EventType, Violation};
use crate::json::Object;

const BASE_TAG: u32 = 1;

/// The first field of any event's message. Decoding this skips the other fields.
#[derive(Message)]
struct Head {
    #[prost(message, optional, tag = 1)]
    base: Option<schema::Base>,
}

macro_rules! arms {
    ($($arm:literal $kind:ident $number:literal,)*) => {
        /// Appends the envelope for an event.
        pub(super) fn encode(kind: EventType, fields: Object<'_>, out: &mut Vec<u8>) {
            match kind {
                $(EventType::$kind => encode_arm::<schema::$kind>($arm, $number, fields, out),)*
            }
        }

        fn arm_decoder(arm: u32) -> Option<fn(Bytes, SizeLimit) -> Decoded> {
            match arm {
                $($arm => Some(|body, limit| {
                    decode_arm::<schema::$kind>(EventType::$kind, $number, body, limit)
                }),)*
                _ => None,
            }
        }
    };
}

// Each row has the arm's field number, the event, and its number in the enum `EventType`.
arms! {
    1 TextMessageStart 0,
    2 TextMessageContent 1,
    3 TextMessageEnd 2,
    4 ToolCallStart 3,
    5 ToolCallArgs 4,
    6 ToolCallEnd 5,
    7 StateSnapshot 6,
    8 StateDelta 7,
    9 MessagesSnapshot 8,
    10 Raw 9,
    11 Custom 10,
    12 RunStarted 11,
    13 RunFinished 12,
    14 RunError 13,
    15 StepStarted 14,
    16 StepFinished 15,
    17 TextMessageChunk 19,
    18 ToolCallChunk 20,
    19 SubagentStarted 16,
    20 SubagentFinished 17,
    21 SubagentError 18,
    22 ToolCallResult 21,
    23 ActivitySnapshot 22,
    24 ActivityDelta 23,
    25 ReasoningStart 24,
    26 ReasoningMessageStart 25,
    27 ReasoningMessageContent 26,
    28 ReasoningMessageEnd 27,
    29 ReasoningMessageChunk 28,
    30 ReasoningEnd 29,
    31 ReasoningEncryptedValue 30,
}

fn encode_arm<R: Record>(arm: u32, number: i64, fields: Object<'_>, out: &mut Vec<u8>) {
    let mut base = schema::Base::from_fields(fields.clone()).unwrap_or_default();
    base.r#type = number;
    let own = R::from_fields(fields).unwrap_or_default();
    let length = encoding::message::encoded_len(BASE_TAG, &base) + own.encoded_len();
    encoding::encode_key(arm, WireType::LengthDelimited, out);
    encoding::encode_varint(length as u64, out);
    encoding::message::encode(BASE_TAG, &base, out);
    own.encode_raw(out);
}

/// Decodes the event in `frame` to JSON. Returns `None` for an event of a later version.
pub(super) fn decode(mut frame: Bytes, limit: SizeLimit) -> Decoded {
    let mut known = None;
    let mut bodies = Vec::new();
    let mut has_unknown_arm = false;
    while !frame.is_empty() {
        let (arm, wire_type) = encoding::decode_key(&mut frame).map_err(malformed)?;
        let context = DecodeContext::default();
        match arm_decoder(arm) {
            Some(_) if known.is_some_and(|(first, _)| first != arm) => {
                return Err(malformed("it holds two events"));
            }
            Some(decoder) => {
                known = Some((arm, decoder));
                encoding::bytes::merge_repeated(wire_type, &mut bodies, &mut frame, context)
            }
            None if wire_type == WireType::LengthDelimited && known.is_none() => {
                let mut body = Bytes::new();
                encoding::bytes::merge(wire_type, &mut body, &mut frame, context)
                    .map(|()| has_unknown_arm |= <()>::decode(body).is_ok())
            }
            None => encoding::skip_field(wire_type, arm, &mut frame, context),
        }
        .map_err(malformed)?;
    }
    match known {
        Some((_, decoder)) => decoder(merged(bodies), limit),
        None if has_unknown_arm => Ok(None),
        None => Err(malformed("it holds no event")),
    }
}

/// Protobuf merges repeated copies of a singular message, which is the same as decoding their
/// concatenation.
fn merged(mut bodies: Vec<Bytes>) -> Bytes {
    if bodies.len() == 1 { bodies.remove(0) } else { bodies.concat().into() }
}

fn decode_arm<R: Record>(kind: EventType, number: i64, body: Bytes, limit: SizeLimit) -> Decoded {
    let base = Head::decode(body.clone()).map_err(malformed)?.base;
    let base = base.ok_or_else(|| malformed(format_args!("{kind} has no base_event")))?;
    if base.r#type != number {
        return Err(malformed(format_args!("{kind} has the type of another event")));
    }
    let own = fields_of(R::decode(body).map_err(malformed)?, limit)?;
    let shared = fields_of(base, limit)?.without("type");
    let mut event = Object::event(kind);
    for (name, json) in own.iter().chain(shared.iter()) {
        event.set(name, json);
    }
    let json = event.to_json();
    limit.check(&json)?;
    Ok(Some(json))
}

fn fields_of(record: impl Record, limit: SizeLimit) -> Result<Object<'static>, Violation> {
    record.into_fields(limit).map(Option::unwrap_or_default)
}
