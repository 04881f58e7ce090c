//! Cutting a response's body into the JSON text of its frames. The events are not checked here.

use std::sync::Arc;

use bytes::Bytes;
use futures::Stream;
use reqwest::Response;
use reqwest::header::HeaderMap;
use runbus_protocol::{Violation, protobuf, sse};

use crate::other_content::{BodyStart, OtherContent};
use crate::transport::media_type;

/// Why a response's frames could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ItemsError {
    /// The connection failed. The error names no URL.
    #[error("the connection broke")]
    Transport(#[source] reqwest::Error),
    /// A frame is too large, or is not protobuf, or the body ends inside a protobuf frame.
    #[error(transparent)]
    Violation(#[from] Violation),
    /// The body has no frame, and is something other than an event stream.
    #[error("the server answered with {0}, not AG-UI")]
    NotAgUi(OtherContent),
}

/// Streams the unchecked JSON of each frame of `response`, with one `Vec` for each network read
/// that completes any.
///
/// The body is read as protobuf if its `Content-Type` says so, and otherwise as SSE. An error comes
/// after the frames that were before it, and ends the stream.
pub fn items(
    response: Response,
    max_event_bytes: usize,
) -> impl Stream<Item = Result<Vec<Bytes>, ItemsError>> + Send + 'static {
    futures::stream::try_unfold(Body::new(response, max_event_bytes), async |mut body| {
        let texts =
            |frames: Vec<Frame>| frames.into_iter().map(|frame| frame.json.into()).collect();
        match body.next().await? {
            Some(frames) => Ok(Some((texts(frames), body))),
            None => body.other_content().map(ItemsError::NotAgUi).map_or(Ok(None), Err),
        }
    })
}

pub(crate) struct Frame {
    /// The last SSE `id:` up to here.
    pub id: Option<Arc<str>>,
    pub json: String,
    /// Whether the body ended before the blank line, so that this may be only part of a frame.
    pub is_unterminated: bool,
}

pub(crate) struct Body {
    response: Response,
    decoder: Decoder,
    /// The body's first bytes, which are kept only until a frame has been found.
    start: Option<BodyStart>,
    /// How the body ended. This is returned once the frames before the end have been.
    end: Option<Result<(), Violation>>,
}

enum Decoder {
    Sse(Box<sse::Decoder>),
    Protobuf(protobuf::Decoder),
}

impl Body {
    pub fn new(response: Response, max_event_bytes: usize) -> Self {
        let decoder = match media_type(&response).as_deref() {
            Some(protobuf::MEDIA_TYPE) => {
                Decoder::Protobuf(protobuf::Decoder::new(max_event_bytes))
            }
            _ => Decoder::Sse(Box::new(sse::Decoder::new(max_event_bytes))),
        };
        Self { response, decoder, start: Some(BodyStart::default()), end: None }
    }

    pub fn is_protobuf(&self) -> bool {
        matches!(self.decoder, Decoder::Protobuf(_))
    }

    /// Says what a body that ended with no frame was, if it was not an event stream.
    pub fn other_content(&self) -> Option<OtherContent> {
        self.start.as_ref()?.identify(&self.response)
    }

    /// Returns one or more frames, or `None` at the end of the body.
    pub async fn next(&mut self) -> Result<Option<Vec<Frame>>, ItemsError> {
        let mut frames = Vec::new();
        while frames.is_empty() {
            if let Some(end) = &self.end {
                return Ok(end.clone().map(|()| None)?);
            }
            // One read from the network may decompress to thousands of chunks, so other tasks get a
            // chance here.
            tokio::task::coop::consume_budget().await;
            let chunk = self.response.chunk().await;
            self.end = match chunk.map_err(|error| ItemsError::Transport(error.without_url()))? {
                Some(chunk) => {
                    if let Some(start) = &mut self.start {
                        start.push(&chunk);
                    }
                    self.decoder.push(&chunk, &mut frames).err().map(Err)
                }
                None => Some(self.decoder.finish(&mut frames)),
            };
        }
        if self.start.take().is_some() {
            // The headers' values keep the connection's first buffer alive, which has 8 KiB.
            *self.response.headers_mut() = HeaderMap::new();
        }
        Ok(Some(frames))
    }
}

impl Decoder {
    fn push(&mut self, chunk: &[u8], frames: &mut Vec<Frame>) -> Result<(), Violation> {
        match self {
            Self::Sse(decoder) => {
                let mut payloads = Vec::new();
                let pushed = decoder.push(chunk, &mut payloads);
                frames.extend(payloads.into_iter().map(Frame::from));
                pushed
            }
            Self::Protobuf(decoder) => {
                let mut events = Vec::new();
                let pushed = decoder.push(chunk, &mut events);
                frames.extend(events.into_iter().map(|json| Frame {
                    id: None,
                    json,
                    is_unterminated: false,
                }));
                pushed
            }
        }
    }

    fn finish(&mut self, frames: &mut Vec<Frame>) -> Result<(), Violation> {
        match self {
            Self::Sse(decoder) => {
                frames.extend(
                    decoder.finish().map(|data| Frame { is_unterminated: true, ..data.into() }),
                );
                Ok(())
            }
            Self::Protobuf(decoder) => decoder.finish(),
        }
    }
}

impl From<sse::Data> for Frame {
    fn from(data: sse::Data) -> Self {
        Self { id: data.id, json: data.text, is_unterminated: false }
    }
}
