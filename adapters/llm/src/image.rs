//! Images as providers take them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use runbus_protocol::types::{DataSource, MediaPart, Source};

/// The types that every model with vision takes.
const COMMON_TYPES: [&str; 4] = ["image/jpeg", "image/png", "image/gif", "image/webp"];
/// This much base64 holds the signature of an image's type.
const SIGNATURE_LETTERS: usize = 64;

/// `image` as a web address, or as plain base64 under its true type. `None` if it is neither.
pub(crate) fn sendable(image: MediaPart) -> Option<MediaPart> {
    let source = match image.source {
        Source::Url(url)
            if url.value.starts_with("https://") || url.value.starts_with("http://") =>
        {
            Source::Url(url)
        }
        Source::Url(url) => {
            let (media_type, data) = in_data_url(&url.value)?;
            inline(media_type, data)
        }
        Source::Data(given) => {
            let (media_type, data) =
                in_data_url(&given.value).unwrap_or((&given.mime_type, &given.value));
            inline(media_type, data)
        }
        _ => return None,
    };
    Some(MediaPart::new(source))
}

/// Whether `image` is of a type that only some models take.
pub(crate) fn is_unusual(image: &MediaPart) -> bool {
    matches!(&image.source, Source::Data(data) if !COMMON_TYPES.contains(&&*data.mime_type))
}

/// The address or the data of a sendable image.
pub(crate) fn content(image: &MediaPart) -> &str {
    match &image.source {
        Source::Data(data) => &data.value,
        Source::Url(url) => &url.value,
        _ => "",
    }
}

/// The media type and the base64 in a `data:` URL.
pub(crate) fn in_data_url(url: &str) -> Option<(&str, &str)> {
    url.strip_prefix("data:")?.split_once(";base64,")
}

/// Browsers take a type from the file's name, and Anthropic rejects one that the bytes do not match.
fn inline(declared_type: &str, data: &str) -> Source {
    let data: String = data.split_ascii_whitespace().collect();
    let start = &data.as_bytes()[..data.len().min(SIGNATURE_LETTERS)];
    let found = BASE64_STANDARD.decode(start).ok().and_then(|bytes| infer::get(&bytes));
    let media_type = match found.map(|found| found.mime_type()) {
        Some(found) if found.starts_with("image/") => found.to_owned(),
        _ => declared_type.trim().to_ascii_lowercase(),
    };
    Source::Data(DataSource::new(data, media_type))
}
