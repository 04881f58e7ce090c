//! A large reply whose bytes other readers may share.

use std::convert::Infallible;

use actix_web::body::{BoxBody, SizedStream};
use bytes::Bytes;
use futures::stream;

/// actix copies whatever it is given into the connection's buffer, where a reader that stalls would
/// keep it.
const PIECE_BYTES: usize = 32 << 10;

pub(super) fn body(mut bytes: Bytes) -> BoxBody {
    if bytes.len() <= PIECE_BYTES {
        return BoxBody::new(bytes);
    }
    let length = bytes.len() as u64;
    let pieces = std::iter::from_fn(move || {
        let piece = bytes.split_to(bytes.len().min(PIECE_BYTES));
        (!piece.is_empty()).then_some(Ok::<_, Infallible>(piece))
    });
    BoxBody::new(SizedStream::new(length, stream::iter(pieces)))
}
