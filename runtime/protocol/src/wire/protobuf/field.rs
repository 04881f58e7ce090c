//! Declaring a message once, for `prost` and for JSON.
//!
//! Writing is lenient, since events have been checked before: a value of the wrong type counts as
//! absent. The elements of a list stay encoded until they are needed, so that a frame of a million
//! empty messages never becomes a million structs.

use bytes::Bytes;
use prost::Message;

use super::malformed;
use crate::event::Violation;
use crate::json::{self, Object};

/// The most bytes of JSON that one frame may decode to.
#[derive(Debug, Clone, Copy)]
pub(super) struct SizeLimit(pub usize);

impl SizeLimit {
    pub fn check(self, json: &str) -> Result<(), Violation> {
        if json.len() > self.0 { Err(Violation::too_large("an event", self.0)) } else { Ok(()) }
    }
}

/// JSON text, or `None` for what is absent or belongs to a later version.
pub(super) type Decoded = Result<Option<String>, Violation>;

/// What a field can hold.
pub(super) trait Json: Sized {
    fn from_json(json: &str) -> Option<Self>;
    fn into_json(self, limit: SizeLimit) -> Decoded;
}

/// A message that is a JSON object.
pub(super) trait Record: Message + Default {
    fn from_fields(fields: Object<'_>) -> Option<Self>;
    fn into_fields(self, limit: SizeLimit) -> Result<Option<Object<'static>>, Violation>;
}

impl<R: Record> Json for R {
    fn from_json(json: &str) -> Option<Self> {
        Self::from_fields(Object::parse(json).ok()?)
    }

    fn into_json(self, limit: SizeLimit) -> Decoded {
        Ok(self.into_fields(limit)?.map(|fields| fields.to_json()))
    }
}

impl Json for String {
    fn from_json(json: &str) -> Option<Self> {
        json::unquote(json).map(Into::into)
    }

    fn into_json(self, _: SizeLimit) -> Decoded {
        Ok(Some(json::quote(&self)))
    }
}

impl Json for bool {
    fn from_json(json: &str) -> Option<Self> {
        json.parse().ok()
    }

    fn into_json(self, _: SizeLimit) -> Decoded {
        Ok(Some(self.to_string()))
    }
}

impl Json for i64 {
    /// The number is parsed as a float, because `1.0` and `1e3` are integers too.
    fn from_json(json: &str) -> Option<Self> {
        json.parse::<f64>().ok().map(|number| number as i64)
    }

    fn into_json(self, _: SizeLimit) -> Decoded {
        Ok(Some(self.to_string()))
    }
}

pub(super) fn read<T: Json>(json: Option<&str>) -> Option<T> {
    T::from_json(json?)
}

pub(super) fn read_all<T: Json>(json: Option<&str>) -> impl Iterator<Item = T> {
    json.and_then(json::elements).into_iter().flatten().filter_map(T::from_json)
}

pub(super) fn encoded(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}

pub(super) fn write<T: Json>(value: Option<T>, limit: SizeLimit) -> Decoded {
    value.map_or(Ok(None), |value| value.into_json(limit))
}

/// Decodes a list of messages to a JSON array. Returns `None` if the list is empty.
pub(super) fn write_all<R: Record>(elements: Vec<Bytes>, limit: SizeLimit) -> Decoded {
    if elements.is_empty() {
        return Ok(None);
    }
    let mut array = String::from("[");
    for element in elements {
        if let Some(json) = R::decode(element).map_err(malformed)?.into_json(limit)? {
            array.extend([if array.len() > 1 { "," } else { "" }, &json]);
            limit.check(&array)?;
        }
    }
    Ok(Some(array + "]"))
}

/// Declares messages whose fields carry their JSON names. `as` names a [`super::reshape::Reshape`].
///
/// | Field | On the wire | In JSON |
/// | --- | --- | --- |
/// | `string`, `int64` | no presence | always there |
/// | `optional(string)`, `optional(int64)`, `optional(bool)`, `one(M)` | presence | there if set |
/// | `list(M)` | repeated | always there |
/// | `optional(list(M))`, `optional(list(string))` | repeated | there unless empty |
macro_rules! messages {
    ($($name:ident $(as $reshape:ident)? {
        $($tag:tt $field:ident: $kind:ident $(($($of:tt)*))?),* $(,)?
    })*) => {$(
        messages!(@struct $name [] $([$tag $field $kind $(($($of)*))?])*);

        impl Record for $name {
            fn from_fields(fields: Object<'_>) -> Option<Self> {
                $(let fields = $reshape::to_wire(&fields)?;)?
                Some(Self {$(
                    $field: messages!(
                        @read fields.get(messages!(@name $field)), $kind $(($($of)*))?
                    ),
                )*})
            }

            fn into_fields(self, limit: SizeLimit) -> Result<Option<Object<'static>>, Violation> {
                let mut fields = Object::default();
                $(if let Some(json) = messages!(@write self.$field, limit, $kind $(($($of)*))?) {
                    fields.set(messages!(@name $field), json);
                })*
                $(let Some(fields) = $reshape::to_json(fields)? else { return Ok(None) };)?
                Ok(Some(fields))
            }
        }
    )*};

    (@name r#type) => { "type" };
    (@name $field:ident) => { stringify!($field) };

    (@read $json:expr, optional(list(string))) => { read_all($json).collect() };
    (@read $json:expr, optional(list($of:ty))) => { read_all::<$of>($json).map(encoded).collect() };
    (@read $json:expr, list($of:ty)) => { read_all::<$of>($json).map(encoded).collect() };
    (@read $json:expr, $presence:ident($of:ty)) => { read($json) };
    (@read $json:expr, $scalar:ident) => { read($json).unwrap_or_default() };

    (@write $value:expr, $limit:ident, optional(list(string))) => {
        (!$value.is_empty()).then(|| json::encode(&$value))
    };
    (@write $value:expr, $limit:ident, optional(list($of:ty))) => { write_all::<$of>($value, $limit)? };
    (@write $value:expr, $limit:ident, list($of:ty)) => {
        write_all::<$of>($value, $limit)?.or_else(|| Some("[]".into()))
    };
    (@write $value:expr, $limit:ident, $presence:ident($of:ty)) => { write($value, $limit)? };
    (@write $value:expr, $limit:ident, $scalar:ident) => { $value.into_json($limit)? };

    (@struct $name:ident [$([$field:ident: $type:ty = $($attribute:tt)*])*]) => {
        #[derive(prost::Message)]
        pub(super) struct $name {
            $(#[prost($($attribute)*)] pub $field: $type,)*
        }
    };
    (@struct $name:ident [$($done:tt)*] [$tag:tt $field:ident string] $($rest:tt)*) => {
        messages!(@struct $name [$($done)* [$field: String = string, tag = $tag]] $($rest)*);
    };
    (@struct $name:ident [$($done:tt)*] [$tag:tt $field:ident int64] $($rest:tt)*) => {
        messages!(@struct $name [$($done)* [$field: i64 = int64, tag = $tag]] $($rest)*);
    };
    (@struct $name:ident [$($done:tt)*] [$tag:tt $field:ident optional(string)] $($rest:tt)*) => {
        messages!(@struct $name
            [$($done)* [$field: Option<String> = string, optional, tag = $tag]] $($rest)*);
    };
    (@struct $name:ident [$($done:tt)*] [$tag:tt $field:ident optional(int64)] $($rest:tt)*) => {
        messages!(@struct $name
            [$($done)* [$field: Option<i64> = int64, optional, tag = $tag]] $($rest)*);
    };
    (@struct $name:ident [$($done:tt)*] [$tag:tt $field:ident optional(bool)] $($rest:tt)*) => {
        messages!(@struct $name
            [$($done)* [$field: Option<bool> = bool, optional, tag = $tag]] $($rest)*);
    };
    (@struct $name:ident [$($done:tt)*] [$tag:tt $field:ident one($of:ty)] $($rest:tt)*) => {
        messages!(@struct $name
            [$($done)* [$field: Option<$of> = message, optional, tag = $tag]] $($rest)*);
    };
    (@struct $name:ident [$($done:tt)*] [$tag:tt $field:ident optional(list(string))] $($rest:tt)*) => {
        messages!(@struct $name
            [$($done)* [$field: Vec<String> = string, repeated, tag = $tag]] $($rest)*);
    };
    (@struct $name:ident [$($done:tt)*] [$tag:tt $field:ident $($list:tt)*] $($rest:tt)*) => {
        messages!(@struct $name
            [$($done)* [$field: Vec<Bytes> = bytes = "bytes", repeated, tag = $tag]] $($rest)*);
    };
}

pub(super) use messages;
