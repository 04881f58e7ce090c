//! A request's body as pieces of text, whether it was sent plain or as gzip.
//!
//! A piece is decoded only when it is asked for, and in small steps. So limits count decoded bytes,
//! and a small body that decodes to gigabytes costs no more memory than any other.

use std::io::{self, Write};
use std::time::Duration;

use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, web};
use bytes::{Bytes, BytesMut};
use flate2::write::MultiGzDecoder;
use futures::StreamExt;
use runbus_bus::{Hub, Reservation};

use crate::error::{ApiError, quoted};

/// How long a body may stall, unless it is a producer's stream.
pub(crate) const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// Decoding pauses once it has produced this much.
const PIECE_BYTES: usize = 64 << 10;
/// How much gzip is decoded in one step. It can grow 1,032 times, so a step gives 258 KiB at most.
const STEP_BYTES: usize = 256;

pub(crate) struct Body {
    pub payload: web::Payload,
    pub content_length: Option<usize>,
    encoding: Encoding,
    has_begun: bool,
    /// This counts what has been read of the body, until the request has been answered.
    memory: Option<Reservation>,
}

enum Encoding {
    Plain,
    Gzip(Box<Gzip>),
    Unknown(String),
}

struct Gzip {
    undecoded: Bytes,
    decoder: MultiGzDecoder<Vec<u8>>,
}

impl Body {
    pub fn new(request: &HttpRequest, payload: web::Payload) -> Self {
        let content_length = request.headers().get(header::CONTENT_LENGTH);
        let content_length = content_length.and_then(|length| length.to_str().ok()?.parse().ok());
        Self {
            payload,
            content_length,
            encoding: Encoding::of(request),
            has_begun: false,
            memory: None,
        }
    }

    fn is_plain(&self) -> bool {
        matches!(self.encoding, Encoding::Plain)
    }

    /// Reads the whole body. Fails if it decodes to more than `limit` bytes.
    pub(super) async fn read_to_end(&mut self, hub: &Hub, limit: usize) -> Result<Bytes, ApiError> {
        let whole = self.collect(hub, limit).await;
        if whole.as_ref().is_err_and(|error| error.status == StatusCode::SERVICE_UNAVAILABLE) {
            Box::pin(self.skip(hub, limit)).await;
        }
        whole
    }

    async fn collect(&mut self, hub: &Hub, limit: usize) -> Result<Bytes, ApiError> {
        let too_large =
            || ApiError::too_large(format!("the body is larger than the limit of {limit} bytes"));
        let expected = self.content_length.filter(|_| self.is_plain());
        if expected.is_some_and(|length| length > limit) {
            return Err(too_large());
        }
        // Room for all of it is reserved first, or bodies could each hold a part and none finish.
        self.reserve(hub, expected.unwrap_or(0)).await?;
        let mut whole = BytesMut::new();
        while let Some(piece) = self.next_within(BODY_TIMEOUT).await? {
            if whole.len() + piece.len() > limit {
                return Err(too_large());
            }
            // Most bodies arrive in one piece, which then needs no copy.
            if expected == Some(piece.len()) {
                return Ok(piece);
            }
            let size = expected.unwrap_or((whole.len() + piece.len()).next_power_of_two());
            self.reserve(hub, size).await?;
            if size > PIECE_BYTES {
                Box::pin(hub.pause_upload()).await;
            }
            whole.reserve(size.saturating_sub(whole.len()));
            whole.extend_from_slice(&piece);
        }
        Ok(whole.freeze())
    }

    /// Waits for the memory to hold `bytes` of the body.
    pub(super) async fn reserve(&mut self, hub: &Hub, bytes: usize) -> Result<(), ApiError> {
        if bytes < Hub::UNCOUNTED_BYTES {
            return Ok(());
        }
        let memory = self.memory.get_or_insert_with(|| hub.reservation_for_body());
        Ok(memory.grow_to(bytes).await?)
    }

    /// Gives back the memory of all but the last `bytes` that were read.
    pub(super) fn keep(&mut self, bytes: usize) {
        if let Some(memory) = &mut self.memory {
            memory.resize(bytes);
        }
    }

    /// Reads past a body for which there is no memory. Many clients look at no reply until they have
    /// sent their body, and would report a broken connection.
    async fn skip(&mut self, hub: &Hub, mut most: usize) {
        while most > 0
            && let Ok(Some(Ok(chunk))) =
                tokio::time::timeout(BODY_TIMEOUT, self.payload.next()).await
        {
            most = most.saturating_sub(chunk.len());
            hub.pause_upload().await;
        }
    }

    /// Like [`Self::next`], but fails if nothing arrives within `timeout`.
    pub(super) async fn next_within(
        &mut self,
        timeout: Duration,
    ) -> Result<Option<Bytes>, ApiError> {
        if !self.is_plain() {
            // One chunk can decode to thousands of pieces, and this OS thread has other
            // connections to serve.
            tokio::task::yield_now().await;
        }
        tokio::time::timeout(timeout, self.next()).await.map_err(|_| {
            let message = format!("the body stalled for {timeout:?}");
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "body_stalled", message)
        })?
    }

    /// Returns the next piece, or `None` at the end. Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        loop {
            if let Encoding::Gzip(gzip) = &mut self.encoding
                && let Some(piece) = gzip.next_piece().map_err(damaged)?
            {
                return Ok(Some(piece));
            }
            let chunk = self.payload.next().await.transpose().map_err(cut_off)?;
            let is_first = !std::mem::replace(&mut self.has_begun, true);
            match (&mut self.encoding, chunk) {
                (Encoding::Plain, Some(chunk)) if is_first => {
                    return check_is_text(chunk).map(Some);
                }
                (Encoding::Plain, chunk) => return Ok(chunk),
                (Encoding::Gzip(gzip), Some(chunk)) => gzip.undecoded = chunk,
                (Encoding::Gzip(gzip), None) if !is_first => {
                    return gzip.decoder.try_finish().map(|()| None).map_err(damaged);
                }
                (Encoding::Unknown(name), Some(_)) => {
                    return Err(unsupported(format!(
                        "the hub does not read the Content-Encoding {}; send gzip, or none",
                        quoted(name)
                    )));
                }
                (_, None) => return Ok(None),
            }
        }
    }
}

impl Encoding {
    fn of(request: &HttpRequest) -> Self {
        let names: Vec<String> = (request.headers().get_all(header::CONTENT_ENCODING))
            .flat_map(|list| list.as_bytes().split(|&byte| byte == b','))
            .map(|name| String::from_utf8_lossy(name).trim().to_ascii_lowercase())
            .filter(|name| !name.is_empty() && name != "identity")
            .collect();
        match names.as_slice() {
            [] => Self::Plain,
            [name] if name == "gzip" || name == "x-gzip" => Self::Gzip(Box::new(Gzip {
                undecoded: Bytes::new(),
                decoder: MultiGzDecoder::new(Vec::new()),
            })),
            names => Self::Unknown(names.join(", ")),
        }
    }
}

impl Gzip {
    /// Decodes the next piece. Returns `None` if everything that has arrived is decoded.
    fn next_piece(&mut self) -> io::Result<Option<Bytes>> {
        while !self.undecoded.is_empty() && self.decoder.get_ref().len() < PIECE_BYTES {
            let step = self.undecoded.split_to(self.undecoded.len().min(STEP_BYTES));
            self.decoder.write_all(&step)?;
            // Without a flush, the decoder would hold a streamed line back until more follows it.
            self.decoder.flush()?;
        }
        let piece = std::mem::take(self.decoder.get_mut());
        Ok(if piece.is_empty() { None } else { Some(piece.into()) })
    }
}

/// Refuses a body whose first bytes show that it is not UTF-8, and says what it is instead.
fn check_is_text(start: Bytes) -> Result<Bytes, ApiError> {
    match *start {
        [0x1f, 0x8b, ..] => {
            Err(unsupported("the body is gzip; send the header Content-Encoding: gzip".into()))
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            Err(unsupported("the body is UTF-16; send UTF-8".into()))
        }
        _ => Ok(start),
    }
}

fn unsupported(message: String) -> ApiError {
    ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_encoding", message)
}

fn damaged(error: io::Error) -> ApiError {
    ApiError::invalid(format!("the body is not whole and valid gzip: {error}"))
}

fn cut_off(error: actix_web::error::PayloadError) -> ApiError {
    ApiError::invalid(format!("the body was cut off: {error}"))
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn a_chunk_that_decodes_to_megabytes_comes_in_small_pieces() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(&vec![b' '; 4 << 20]).unwrap();
        let undecoded = encoder.finish().unwrap().into();
        let mut gzip = Gzip { undecoded, decoder: MultiGzDecoder::new(Vec::new()) };
        let sizes: Vec<usize> =
            std::iter::from_fn(|| gzip.next_piece().unwrap()).map(|piece| piece.len()).collect();
        assert_eq!(sizes.iter().sum::<usize>(), 4 << 20);
        assert!(sizes.iter().all(|&size| size <= PIECE_BYTES + 1032 * STEP_BYTES), "{sizes:?}");
    }
}
