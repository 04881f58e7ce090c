//! Free-form JSON as `google.protobuf.Value` and `Struct`, with keys in their order.
//!
//! `prost` gives up 100 messages deep, which is 33 levels of JSON objects. So a nested object or
//! list is declared as bytes, the same on the wire, and levels are counted here.

use bytes::Bytes;
use prost::Message;

use super::field::{Decoded, Json, SizeLimit, encoded};
use super::malformed;
use crate::event::{Limits, Violation};
use crate::json::{self, Object};

#[derive(Message)]
pub(super) struct Value {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4, 5, 6")]
    kind: Option<Kind>,
}

#[derive(prost::Oneof)]
enum Kind {
    #[prost(int32, tag = 1)]
    Null(i32),
    #[prost(double, tag = 2)]
    Number(f64),
    #[prost(string, tag = 3)]
    Text(String),
    #[prost(bool, tag = 4)]
    Bool(bool),
    #[prost(bytes = "bytes", tag = 5)]
    Struct(Bytes),
    #[prost(bytes = "bytes", tag = 6)]
    List(Bytes),
}

#[derive(Message)]
pub(super) struct Struct {
    #[prost(message, repeated, tag = 1)]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(message, optional, tag = 2)]
    value: Option<Value>,
}

#[derive(Message)]
struct List {
    #[prost(message, repeated, tag = 1)]
    values: Vec<Value>,
}

impl Json for Value {
    fn from_json(json: &str) -> Option<Self> {
        let kind = match json.as_bytes().first()? {
            b'n' => Kind::Null(0),
            b't' | b'f' => Kind::Bool(json == "true"),
            b'"' => Kind::Text(String::from_json(json)?),
            b'{' => Kind::Struct(encoded(Struct::from_json(json)?)),
            b'[' => {
                let values = json::elements(json)?.into_iter().filter_map(Self::from_json);
                Kind::List(encoded(List { values: values.collect() }))
            }
            _ => Kind::Number(json.parse().ok()?),
        };
        Some(Self { kind: Some(kind) })
    }

    fn into_json(self, limit: SizeLimit) -> Decoded {
        if self.kind.is_none() {
            return Ok(None);
        }
        let mut writer = Writer { json: String::new(), limit };
        writer.value(self, 0)?;
        Ok(Some(writer.json))
    }
}

impl Json for Struct {
    fn from_json(json: &str) -> Option<Self> {
        let entry = |(key, json): (&str, &str)| Entry {
            key: key.to_owned(),
            value: Value::from_json(json),
        };
        Some(Self { entries: Object::parse(json).ok()?.iter().map(entry).collect() })
    }

    fn into_json(self, limit: SizeLimit) -> Decoded {
        let mut writer = Writer { json: String::new(), limit };
        writer.object(self, 1)?;
        Ok(Some(writer.json))
    }
}

struct Writer {
    json: String,
    limit: SizeLimit,
}

impl Writer {
    fn value(&mut self, value: Value, depth: usize) -> Result<(), Violation> {
        if depth > Limits::NESTING_CEILING {
            return Err(Violation::too_deep("an event", Limits::NESTING_CEILING));
        }
        match value.kind {
            None | Some(Kind::Null(_)) => self.json.push_str("null"),
            Some(Kind::Number(number)) => self.number(number),
            Some(Kind::Text(text)) => self.json.push_str(&json::quote(&text)),
            Some(Kind::Bool(flag)) => self.json.push_str(if flag { "true" } else { "false" }),
            Some(Kind::Struct(bytes)) => {
                self.object(Struct::decode(bytes).map_err(malformed)?, depth + 1)?;
            }
            Some(Kind::List(bytes)) => {
                self.list(List::decode(bytes).map_err(malformed)?, depth + 1)?;
            }
        }
        self.limit.check(&self.json)
    }

    /// A whole number has no `.0`, and one that JSON cannot spell is `null`, as in JavaScript.
    fn number(&mut self, number: f64) {
        if number.fract() == 0.0 && number.abs() < i64::MAX as f64 {
            self.json.push_str(itoa::Buffer::new().format(number as i64))
        } else {
            self.json.push_str(&json::encode(&number))
        }
    }

    fn object(&mut self, object: Struct, depth: usize) -> Result<(), Violation> {
        self.json.push('{');
        // A value of no kind is JavaScript's `undefined`, which an object's JSON leaves out.
        let members = object.entries.into_iter().filter_map(|entry| {
            Some((entry.key, entry.value.filter(|value| value.kind.is_some())?))
        });
        for (index, (key, value)) in members.enumerate() {
            self.json.extend([if index > 0 { "," } else { "" }, &json::quote(&key), ":"]);
            self.value(value, depth)?;
        }
        self.json.push('}');
        Ok(())
    }

    fn list(&mut self, list: List, depth: usize) -> Result<(), Violation> {
        self.json.push('[');
        for (index, value) in list.values.into_iter().enumerate() {
            self.json.push_str(if index > 0 { "," } else { "" });
            self.value(value, depth)?;
        }
        self.json.push(']');
        Ok(())
    }
}
