//! The size of messages, kept up to date as they change, so that nothing has to measure them all.

use std::iter::Sum;
use std::ops::{Add, AddAssign};

use crate::json::{self, block_bytes};
use crate::types::{
    Content, ContentPart, Json, JsonMap, MediaPart, Message, Source, TextPart, ToolCall,
};

/// What a message or a call counts toward the limit beyond its text.
const OVERHEAD_BYTES: usize = 256;
/// About the length of the JSON around the values of a part.
const PART_BYTES: usize = 32;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Size {
    /// What counts toward the thread's limit, which is about the length of the text.
    pub bytes: usize,
    /// The memory that is held on the heap.
    pub heap: usize,
}

impl Size {
    pub fn of_message(message: &Message) -> Self {
        let labels = [
            &message.name,
            &message.error,
            &message.activity_type,
            &message.encrypted_value,
            &message.encrypted_value_type,
        ];
        let ids = Self::of_text(&message.id)
            + Self::of_labels([&message.tool_call_id, &message.subagent_run_id]);
        Self { bytes: OVERHEAD_BYTES, heap: ids.heap }
            + Self::of_content(message.content.as_ref())
            + Self::of_labels(labels)
            + message.tool_calls.as_ref().map(Self::of_slots).unwrap_or_default()
            + message.calls().iter().map(Self::of_call).sum()
            + Self::of_metadata(message.metadata.as_ref())
    }

    pub fn of_call(call: &ToolCall) -> Self {
        let ids = Self::of_text(&call.id) + Self::of_text(&call.r#type);
        Self { bytes: OVERHEAD_BYTES, heap: ids.heap }
            + Self::of_text(&call.function.name)
            + Self::of_text(&call.function.arguments)
            + Self::of_labels([&call.encrypted_value, &call.encrypted_value_type])
            + Self::of_metadata(call.metadata.as_ref())
    }

    pub fn of_content(content: Option<&Content>) -> Self {
        match content {
            None => Self::default(),
            Some(Content::Text(text)) => Self::of_text(text),
            Some(Content::Activity(json)) => Self::of_json(json),
            Some(Content::Parts(parts)) => {
                Self::of_slots(parts) + parts.iter().map(Self::of_part).sum()
            }
        }
    }

    pub fn of_metadata(metadata: Option<&JsonMap>) -> Self {
        metadata.map(|metadata| Self::of_json(&metadata.0)).unwrap_or_default()
    }

    pub fn of_json(json: &Json) -> Self {
        Self { bytes: json.node().bytes(), heap: json.heap_bytes() }
    }

    pub fn of_text(text: &String) -> Self {
        Self { bytes: text.len(), heap: block_bytes(text.capacity()) }
    }

    pub fn of_labels<const N: usize>(labels: [&Option<String>; N]) -> Self {
        labels.into_iter().flatten().map(Self::of_text).sum()
    }

    /// The size of a list, without what its elements hold.
    pub fn of_slots<T>(list: &Vec<T>) -> Self {
        Self { bytes: 0, heap: block_bytes(list.capacity() * size_of::<T>()) }
    }

    /// Accounts for a part of the whole that has changed its size.
    pub fn resize(&mut self, before: Self, after: Self) {
        self.bytes = (self.bytes + after.bytes).saturating_sub(before.bytes);
        self.heap = (self.heap + after.heap).saturating_sub(before.heap);
    }

    fn of_part(part: &ContentPart) -> Self {
        let around = |id, metadata: &Option<Json>| {
            Self { bytes: PART_BYTES, heap: 0 }
                + Self::of_labels([id])
                + metadata.iter().map(Self::of_json).sum()
        };
        match part {
            ContentPart::Text(TextPart { text, id, metadata, .. }) => {
                Self::of_text(text) + around(id, metadata)
            }
            ContentPart::Image(MediaPart { source, id, metadata, .. })
            | ContentPart::Audio(MediaPart { source, id, metadata, .. })
            | ContentPart::Video(MediaPart { source, id, metadata, .. })
            | ContentPart::Document(MediaPart { source, id, metadata, .. }) => {
                Self::of_source(source) + around(id, metadata)
            }
        }
    }

    fn of_source(source: &Source) -> Self {
        match source {
            Source::Data(data) => Self::of_text(&data.value) + Self::of_text(&data.mime_type),
            Source::Url(url) => Self::of_text(&url.value) + Self::of_labels([&url.mime_type]),
            Source::File(file) => {
                Self::of_text(&file.value) + Self::of_labels([&file.provider, &file.mime_type])
            }
        }
    }
}

impl Message {
    /// The message's JSON, written into a buffer of about the right size.
    pub(crate) fn to_json(&self) -> String {
        json::encode_sized(self, Size::of_message(self).bytes)
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, heap: self.heap + other.heap }
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Self::add)
    }
}

/// The memory that a hash table with room for `capacity` entries takes. It keeps an eighth of its
/// slots free, and has a byte beside each.
pub(super) fn table_bytes<Entry>(capacity: usize) -> usize {
    capacity.div_ceil(7) * 8 * (size_of::<Entry>() + 1)
}
