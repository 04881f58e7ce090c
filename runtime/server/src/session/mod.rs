//! One viewer's stream.
//!
//! ```text
//! Subscription ──► SessionActor ──► transport ──► socket
//!                  merge, dialect   (the response body)
//! ```
//!
//! The actor owns the viewer and makes every decision. It reads the subscription only while the
//! transport has room, so a slow viewer falls behind in the log and does not pile up in memory.
//! The actor lives on its connection's OS thread. Events reach the transport without passing
//! through a mailbox, and without being copied.
//!
//! | File | Job |
//! | --- | --- |
//! | `idle_timer` | When a quiet viewer gets a keep-alive, and when a stalled one is evicted |
//! | `merge_window` | When the events that were gathered for `?mergeMs` are sent |
//! | `wake_queue` | Wakes viewers a few at a time, so that they do not hold up other requests |
//! | `transport` | The bounded buffer between the actor and the response body |
//! | `actor` | The session actor |

mod actor;
mod idle_timer;
mod merge_window;
#[cfg(test)]
mod tests;
mod transport;
mod wake_queue;

use actix_web::http::header::{self, Accept, Header, Quality};
use actix_web::{HttpResponse, HttpResponseBuilder};
use actor::SessionActor;
pub(crate) use merge_window::StreamQuery;
use runbus_bus::Subscription;
use runbus_protocol::dialect::{AgUi, Dialect, Downgrade, Protobuf};
use runbus_protocol::{RunInput, protobuf};

use crate::request::Request;

/// Streams `subscription` to the caller in `dialect`. The headers go out at once.
pub(crate) fn respond(
    request: &Request,
    mut reply: HttpResponseBuilder,
    subscription: Subscription,
    dialect: Box<dyn Dialect>,
) -> HttpResponse {
    set_stream_headers(&mut reply, dialect.media_type());
    for header in dialect.headers() {
        reply.insert_header(*header);
    }
    reply.body(SessionActor::spawn(request, subscription, dialect))
}

/// Streams `subscription` in the form of AG-UI that the request asks for. `input` is what the
/// request posted, if it posted one.
pub(crate) fn respond_as_ag_ui(
    request: &Request,
    reply: HttpResponseBuilder,
    subscription: Subscription,
    input: Option<&RunInput>,
) -> HttpResponse {
    let mut dialect: Box<dyn Dialect> = match input {
        Some(input) if input.is_from_old_client() => Box::new(Downgrade::new(input)),
        _ => Box::new(AgUi),
    };
    if names_protobuf(request) {
        let mut protobuf = Protobuf::new(dialect);
        // Merging skips ids on purpose, and a follower's ids are not counts.
        if request.merge_window.is_none() && !subscription.follows_thread() {
            protobuf = protobuf.with_placeholders_after(subscription.position());
        }
        dialect = Box::new(protobuf);
    }
    respond(request, reply, subscription, dialect)
}

/// Sets the media type, and tells proxies not to cache, compress or buffer the stream.
pub(crate) fn set_stream_headers(reply: &mut HttpResponseBuilder, media_type: &'static str) {
    reply
        .insert_header((header::CONTENT_TYPE, media_type))
        .insert_header((header::CACHE_CONTROL, "no-cache, no-transform"))
        .insert_header(("x-accel-buffering", "no"));
}

/// `Accept: */*` allows protobuf too, but it does not count here, because curl sends it.
fn names_protobuf(request: &Request) -> bool {
    Accept::parse(&request.http).is_ok_and(|accept| {
        accept.iter().any(|entry| {
            entry.item.essence_str() == protobuf::MEDIA_TYPE && entry.quality > Quality::ZERO
        })
    })
}
