//! A response's body as the JSON text of its frames, before any check.

use std::sync::Arc;

use bytes::Bytes;
use futures::Stream;
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use runbus_protocol::{Violation, protobuf, sse};

use crate::other_content::{OtherContent, Unframed};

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

/// The raw, unverified JSON of each frame of `response`: a `Vec` for each network read that
/// completes any.
///
/// The body is protobuf if its `Content-Type` says so, and otherwise SSE. An error comes after the
/// frames that were ahead of it, and ends the stream.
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

/// The media type of `response`, in lower case and without parameters.
pub(crate) fn media_type(response: &Response) -> Option<String> {
    let header = response.headers().get(CONTENT_TYPE)?.to_str().ok()?;
    Some(header.split(';').next()?.trim().to_ascii_lowercase())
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
    /// `None` from the first frame on.
    unframed: Option<Unframed>,
    /// How the body ended, held until the frames ahead of that are handed over.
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
        Self { response, decoder, unframed: Some(Unframed::default()), end: None }
    }

    pub fn is_protobuf(&self) -> bool {
        matches!(self.decoder, Decoder::Protobuf(_))
    }

    /// What a body that has ended with no frame is, if it is not an event stream.
    pub fn other_content(&self) -> Option<OtherContent> {
        self.unframed.as_ref()?.identify(&self.response)
    }

    /// One or more frames, or `None` at the body's end.
    pub async fn next(&mut self) -> Result<Option<Vec<Frame>>, ItemsError> {
        let mut frames = Vec::new();
        while frames.is_empty() {
            if let Some(end) = &self.end {
                return Ok(end.clone().map(|()| None)?);
            }
            // One read from the network may unpack to thousands of chunks.
            tokio::task::coop::consume_budget().await;
            let chunk = self.response.chunk().await;
            self.end = match chunk.map_err(|error| ItemsError::Transport(error.without_url()))? {
                Some(chunk) => {
                    self.unframed.iter_mut().for_each(|unframed| unframed.push(&chunk));
                    self.decoder.push(&chunk, &mut frames).err().map(Err)
                }
                None => Some(self.decoder.finish(&mut frames)),
            };
        }
        self.unframed = None;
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
