//! A large reply, whose bytes other readers may share, or which counts toward the memory budget.

use std::convert::Infallible;

use actix_web::HttpResponse;
use actix_web::body::{BodySize, BoxBody, MessageBody, SizedStream};
use bytes::Bytes;
use futures::stream;
use runbus_bus::Hub;

use super::table::Reply;

/// actix copies whatever it is given into the connection's buffer, where a reader that stalls would
/// keep it.
const PIECE_BYTES: usize = 32 << 10;

/// Has a large `reply` sent in pieces, and counted toward the memory of the `payer` until then.
pub(crate) fn reply(reply: HttpResponse, payer: Option<&Hub>) -> Reply {
    if !matches!(reply.body().size(), BodySize::Sized(size) if size > Hub::UNCOUNTED_BYTES as u64) {
        return Ok(reply);
    }
    let (head, whole) = reply.into_parts();
    Ok(head.set_body(match (whole.try_into_bytes(), payer) {
        (Ok(bytes), Some(hub)) => body(hub.hold_reply(bytes)?),
        (Ok(bytes), None) => body(bytes),
        (Err(in_pieces), _) => in_pieces,
    }))
}

pub(super) fn body(bytes: Bytes) -> BoxBody {
    if bytes.len() <= PIECE_BYTES {
        return BoxBody::new(bytes);
    }
    let length = bytes.len() as u64;
    BoxBody::new(SizedStream::new(length, stream::iter(split(bytes).map(Ok::<_, Infallible>))))
}

pub(super) fn split(mut bytes: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let piece = bytes.split_to(bytes.len().min(PIECE_BYTES));
        (!piece.is_empty()).then_some(piece)
    })
}
