//! The large values that events carry as links.
//!
//! A page loads a link in an `<img>`, which can send no credential, so the link is its own. A value
//! is whatever a user or an agent has sent, so a browser must never run it.

use actix_web::HttpResponse;
use actix_web::http::header;
use runbus_protocol::pieces::Link;

use super::in_pieces;
use super::table::Reply;
use crate::error::ApiError;
use crate::request::Request;

/// What a browser may show by itself. Anything else is a download.
const SHOWN_TYPES: [&str; 17] = [
    "image/png",
    "image/jpeg",
    "image/gif",
    "image/webp",
    "image/avif",
    "image/bmp",
    "image/heic",
    "audio/mpeg",
    "audio/mp4",
    "audio/ogg",
    "audio/wav",
    "audio/webm",
    "audio/flac",
    "video/mp4",
    "video/ogg",
    "video/webm",
    "video/quicktime",
];
/// These keep their type, since a page cannot use them without it. They can hold scripts, which an
/// `<img>` does not run, and they are downloads when opened.
const TYPED_DOWNLOADS: [&str; 2] = ["image/svg+xml", "application/pdf"];

pub(super) async fn get(request: Request) -> Reply {
    let (label, id) = request.path::<(String, String)>()?;
    let unknown = || ApiError::not_found("unknown_value", "there is no such value");
    let link = Link::parse(&label, &id).ok_or_else(unknown)?;
    let bytes = request.hub.linked_value(&link).await?.ok_or_else(unknown)?;

    let claimed = link.media_type().split(';').next().unwrap_or_default().trim();
    let among = |types: &[&'static str]| {
        types.iter().copied().find(|known| known.eq_ignore_ascii_case(claimed))
    };
    let shown = among(&SHOWN_TYPES);
    let media_type = shown.or(among(&TYPED_DOWNLOADS)).unwrap_or("application/octet-stream");
    Ok(HttpResponse::Ok()
        .content_type(media_type)
        .insert_header((
            header::CONTENT_DISPOSITION,
            if shown.is_some() { "inline" } else { "attachment" },
        ))
        .insert_header((header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::CROSS_ORIGIN_RESOURCE_POLICY, "cross-origin"))
        .insert_header((header::CACHE_CONTROL, "private, max-age=3600, immutable"))
        .body(in_pieces::body(bytes)))
}
