//! Naming a successful response that is not an event stream.

use std::fmt;

use bytes::Bytes;
use reqwest::Response;
use reqwest::header::CONTENT_ENCODING;
use runbus_protocol::{protobuf, sse};

use crate::transport::media_type;

const MAX_START_BYTES: usize = 2048;
const MAX_NAME_BYTES: usize = 80;

/// What a response held in place of events. It displays as its name alone.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OtherContent {
    /// Its media type, or else what it looks like.
    pub name: String,
    /// The body's first 2 KiB.
    pub start: Bytes,
}

impl fmt::Display for OtherContent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

/// The start of a body in which no frame has been found so far.
#[derive(Default)]
pub(crate) struct BodyStart(Vec<u8>);

impl BodyStart {
    pub fn push(&mut self, chunk: &[u8]) {
        self.0.extend(chunk.iter().take(MAX_START_BYTES - self.0.len()));
    }

    /// Says what `response` is. Returns `None` for an event stream that was cut off before its
    /// first event.
    pub fn identify(&self, response: &Response) -> Option<OtherContent> {
        // `reqwest` removes this header when it decompresses a body, so it is left only for an
        // encoding that cannot be read.
        let encoding = response.headers().get(CONTENT_ENCODING).and_then(|name| name.to_str().ok());
        let encoding = encoding.filter(|name| !name.eq_ignore_ascii_case("identity"));
        let mut name = match (encoding, media_type(response).as_deref(), self.0.trim_ascii_start())
        {
            (Some(encoding), ..) => format!("a body in the encoding {encoding}"),
            (.., [0x1f, 0x8b, ..]) => "gzip that has no Content-Encoding header".into(),
            (_, Some(sse::MEDIA_TYPE), [b'<', ..]) => "HTML".into(),
            (_, Some(sse::MEDIA_TYPE), [b'{' | b'[', ..]) => {
                "JSON that has no `data:` lines".into()
            }
            (_, Some(sse::MEDIA_TYPE | protobuf::MEDIA_TYPE), _) => return None,
            (_, Some(other), _) => other.into(),
            (_, None, []) => "an empty body".into(),
            (_, None, _) => "no content type".into(),
        };
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        Some(OtherContent { name, start: self.0.clone().into() })
    }
}
