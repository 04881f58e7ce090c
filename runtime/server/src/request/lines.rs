//! An NDJSON body, read line by line while it is still arriving.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use runbus_protocol::items::Lines;

use super::Request;
use crate::error::ApiError;

/// Lines that have already arrived are returned together, up to about this many bytes.
const BATCH_BYTES: usize = 512 << 10;

pub(crate) struct LineReader {
    splitter: Lines,
    /// How much has been read of a line that is not yet whole.
    partial_bytes: usize,
    idle_timeout: Duration,
    /// How the body ended. An error is held back until the lines before it have been returned.
    end: Option<Result<(), ApiError>>,
}

impl LineReader {
    pub fn new(max_line_bytes: usize, idle_timeout: Duration) -> Self {
        Self { splitter: Lines::new(max_line_bytes), partial_bytes: 0, idle_timeout, end: None }
    }

    /// Returns the lines that have arrived, at least one, or `None` at the end of the body.
    ///
    /// A short body of known length is returned as one batch, however the network cut it.
    pub async fn next(&mut self, request: &mut Request) -> Result<Option<Vec<Bytes>>, ApiError> {
        let body = &mut request.body;
        let is_short = body.content_length.is_some_and(|length| length <= BATCH_BYTES);
        let mut lines = Vec::new();
        let mut bytes = self.partial_bytes;
        body.keep(bytes);
        while self.end.is_none() && (lines.is_empty() || bytes <= BATCH_BYTES) {
            let piece = if lines.is_empty() || is_short {
                body.next_within(self.idle_timeout).await
            } else if let Some(piece) = body.next().now_or_never() {
                piece
            } else {
                break;
            };
            match piece {
                Ok(Some(piece)) => {
                    bytes += piece.len();
                    self.partial_bytes = match memchr::memrchr(b'\n', &piece) {
                        Some(line_end) => piece.len() - line_end,
                        None => self.partial_bytes + piece.len(),
                    };
                    if let Err(refusal) =
                        body.reserve(&request.hub, bytes.next_power_of_two()).await
                    {
                        self.end = Some(Err(refusal));
                    } else if let Err(overlong) = self.splitter.push(&piece, &mut lines) {
                        self.end = Some(Err(ApiError::too_large(overlong.message)));
                    }
                }
                Ok(None) => {
                    lines.extend(self.splitter.finish());
                    self.end = Some(Ok(()));
                }
                Err(error) => self.end = Some(Err(error)),
            }
        }
        if lines.is_empty() {
            self.end.replace(Ok(())).transpose()?;
            Ok(None)
        } else if request.principal.revocation.is_revoked() {
            Err(ApiError::revoked())
        } else {
            Ok(Some(lines))
        }
    }
}
