//! Deserializing a message's content. A derived implementation would first buffer a copy of it,
//! which takes 32 bytes for each element of an activity or of a part's metadata.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Content, ContentPart, Json, Map, MediaPart, Source, TextPart, Value};
use crate::json;

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

/// Takes any value, since a patch can leave any as an activity's content.
struct ContentVisitor;

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a message's content")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Content, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<Content, A::Error> {
        let list = Json::deserialize(SeqAccessDeserializer::new(elements))?;
        let parts = Vec::deserialize(&mut json::deserializer(&list.text()));
        Ok(parts.map_or(Content::Activity(list), |mut parts| {
            parts.shrink_to_fit();
            Content::Parts(parts)
        }))
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<Content, A::Error> {
        Json::deserialize(MapAccessDeserializer::new(members)).map(Content::Activity)
    }

    fn visit_unit<E: Error>(self) -> Result<Content, E> {
        Ok(Content::Activity(Json::default()))
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Content, E> {
        Ok(Content::Activity(Value::from(value).into()))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Content, E> {
        Ok(Content::Activity(Value::from(value).into()))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Content, E> {
        Ok(Content::Activity(Value::from(value).into()))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Content, E> {
        Ok(Content::Activity(Value::from(value).into()))
    }
}

/// The fields of every kind of part.
#[derive(Deserialize)]
pub(super) struct AnyPart {
    r#type: String,
    text: Option<String>,
    source: Option<Source>,
    id: Option<String>,
    metadata: Option<Json>,
    #[serde(flatten)]
    extra: Map,
}

impl TryFrom<AnyPart> for ContentPart {
    type Error = &'static str;

    fn try_from(part: AnyPart) -> Result<Self, Self::Error> {
        let AnyPart { r#type, text, source, id, metadata, extra } = part;
        let media: fn(MediaPart) -> Self = match &*r#type {
            "text" => {
                let text = text.ok_or("a text part needs a text")?;
                return Ok(Self::Text(TextPart { text, id, metadata, extra }));
            }
            "image" => Self::Image,
            "audio" => Self::Audio,
            "video" => Self::Video,
            "document" => Self::Document,
            _ => return Err("the part is of an unknown type"),
        };
        let source = source.ok_or("a media part needs a source")?;
        Ok(media(MediaPart { source, id, metadata, extra }))
    }
}
