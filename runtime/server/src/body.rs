//! A request's body as pieces of text, whether it was sent plain or as gzip.
//!
//! A piece is decoded only when it is asked for. So limits count decoded bytes, and a small body
//! that decodes to gigabytes costs no more memory than any other.

use std::io::{self, Write};

use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, web};
use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use futures::StreamExt;

use crate::error::{ApiError, quoted};

/// Decoding pauses once it has given this much.
const PIECE_BYTES: usize = 64 << 10;
/// How much is decoded in one step. Deflate can grow 1,032 times, so that gives 258 KiB at most.
const STEP_BYTES: usize = 256;

pub(crate) struct Body {
    pub payload: web::Payload,
    encoding: Encoding,
    has_begun: bool,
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
        Self { payload, encoding: Encoding::of(request), has_begun: false }
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.encoding, Encoding::Plain)
    }

    /// The next piece, or `None` at the end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        loop {
            if let Encoding::Gzip(gzip) = &mut self.encoding
                && let Some(piece) = gzip.next_piece().map_err(damaged)?
            {
                return Ok(Some(piece));
            }
            let chunk = self.payload.next().await.transpose().map_err(cut_off)?;
            let is_first = !std::mem::replace(&mut self.has_begun, true);
            match (&mut self.encoding, chunk) {
                (Encoding::Plain, Some(chunk)) if is_first => return as_text(chunk).map(Some),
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
    /// More of the text, or `None` if all that has arrived has been given.
    fn next_piece(&mut self) -> io::Result<Option<Bytes>> {
        while !self.undecoded.is_empty() && self.decoder.get_ref().len() < PIECE_BYTES {
            let step = self.undecoded.split_to(self.undecoded.len().min(STEP_BYTES));
            self.decoder.write_all(&step)?;
            // The decoder would hold a streamed line back until more follows it.
            self.decoder.flush()?;
        }
        let piece = std::mem::take(self.decoder.get_mut());
        Ok((!piece.is_empty()).then(|| piece.into()))
    }
}

/// Names what a body is, where its first bytes show that it is not UTF-8.
fn as_text(start: Bytes) -> Result<Bytes, ApiError> {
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
