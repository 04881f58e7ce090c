//! Reads a response, and turns it into deltas.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use reqwest::Response;
use runbus_adapters::secrets::Secrets;
use runbus_protocol::types::{Map, Value};
use runbus_protocol::{SurrogateJoiner, sse};
use tokio::time::{Instant, timeout};

use super::Delta;
use super::complaint::{Complaint, loggable};
use super::wire::{self, Decoder, Format, Model, Progress};
use crate::error::{Error, with_sources};

/// A model on a CPU may take minutes to load and to read a long prompt.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(600);
/// How long to wait for the usage, from a server that has finished its reply and keeps the
/// connection open.
const USAGE_WAIT: Duration = Duration::from_secs(5);
/// A last chunk may hold the whole reply.
const MAX_CHUNK_BYTES: usize = 16 << 20;
/// The limit on a response allows for a million tokens, each in a chunk of 256 bytes.
const MAX_STREAM_BYTES: usize = 256 << 20;

/// Where a reply comes from.
pub(super) struct Source<'a> {
    pub provider: &'static str,
    pub model: Model<'a>,
    pub secrets: &'a Secrets,
}

pub(super) struct ReplyStream<'a> {
    source: Source<'a>,
    response: Response,
    frames: sse::Decoder,
    surrogates: SurrogateJoiner,
    decoder: Box<dyn Decoder>,
    /// The body until its first frame. Some servers answer with plain JSON, above all for an error.
    unframed: Option<Vec<u8>>,
    bytes: usize,
    progress: Progress,
    /// When the reply last grew or came nearer its end.
    last_progress_at: Instant,
}

impl<'a> ReplyStream<'a> {
    pub fn new(source: Source<'a>, response: Response, decoder: Box<dyn Decoder>) -> Self {
        Self {
            source,
            response,
            frames: sse::Decoder::new(MAX_CHUNK_BYTES),
            surrogates: SurrogateJoiner::default(),
            decoder,
            unframed: Some(Vec::new()),
            bytes: 0,
            last_progress_at: Instant::now(),
            progress: Progress::Going,
        }
    }

    pub fn into_deltas(self) -> impl Stream<Item = Result<Delta, Error>> + Send + 'a {
        let reads = stream::unfold(Some(self), |reading: Option<Self>| async move {
            let mut reading = reading?;
            let mut deltas = Vec::new();
            let error = reading.read(&mut deltas).await.err();
            let is_over = error.is_some() || reading.progress == Progress::Closed;
            let read = deltas.into_iter().map(Ok).chain(error.map(Err));
            Some((stream::iter(read), (!is_over).then_some(reading)))
        });
        reads.flatten()
    }

    /// Takes one read from the network.
    async fn read(&mut self, out: &mut Vec<Delta>) -> Result<(), Error> {
        // Pings show that a model is at work, until it has said that it is done.
        let limit = match self.progress {
            Progress::Going => MAX_SILENCE,
            Progress::MayBeWhole => MAX_SILENCE.saturating_sub(self.last_progress_at.elapsed()),
            _ => USAGE_WAIT.saturating_sub(self.last_progress_at.elapsed()),
        };
        let before = self.progress;
        let taken = match self.source.within(limit, self.response.chunk()).await {
            Ok(Some(bytes)) if !limit.is_zero() => self.take_bytes(&bytes, out),
            _ if self.progress == Progress::Finished => self.take_end(out),
            Ok(_) => self.take_end(out),
            Err(error) => Err(error),
        };
        let is_content = |delta: &Delta| !matches!(delta, Delta::Usage(_));
        if self.progress != before || out.iter().any(is_content) {
            self.last_progress_at = Instant::now();
        }
        for delta in out.iter_mut() {
            if let Delta::Usage(usage) = delta {
                usage.provider = Some(self.source.provider.into());
                usage.model = Some(self.source.model.name.into());
            }
        }
        taken?;
        // A reply that has failed says so only here, since its usage comes after its finish reason.
        if self.progress == Progress::Closed {
            out.extend(self.decoder.finish().outcome()?);
            out.extend(self.decoder.kept().map(|kept| Delta::Opaque(self.source.model.seal(kept))));
        }
        Ok(())
    }

    fn take_bytes(&mut self, bytes: &[u8], out: &mut Vec<Delta>) -> Result<(), Error> {
        let mut frames = Vec::new();
        let pushed = self.frames.push(bytes, &mut frames);
        self.bytes += bytes.len();
        if !frames.is_empty() || self.bytes > MAX_CHUNK_BYTES {
            self.unframed = None;
        }
        if let Some(body) = &mut self.unframed {
            body.extend_from_slice(bytes);
        }
        for frame in &frames {
            self.take_chunk(&frame.text, out)?;
        }
        if pushed.is_err() || self.bytes > MAX_STREAM_BYTES {
            return Err(Error::model("the reply is too large"));
        }
        Ok(())
    }

    fn take_end(&mut self, out: &mut Vec<Delta>) -> Result<(), Error> {
        let whole = self.unframed.take().map(|body| String::from_utf8_lossy(&body).into_owned());
        let last = self.frames.finish().map(|frame| frame.text).or(whole).unwrap_or_default();
        // What does not parse here is a chunk that was cut short, or a page of another server.
        if last.trim() == "[DONE]" || serde_json::from_str::<Map>(&last).is_ok() {
            self.take_chunk(&last, out)?;
        }
        if self.progress == Progress::Going && last.trim_start().starts_with('<') {
            let message = "the model's server answered with HTML, not with a reply";
            return Err(self.source.failure(message, &last));
        }
        if self.progress == Progress::Going {
            let said = format!("the stream ended with {last:?}");
            let error = self.source.failure("the model stopped in the middle of its reply", &said);
            return Err(error.retry_after(Duration::ZERO));
        }
        self.progress = Progress::Closed;
        Ok(())
    }

    fn take_chunk(&mut self, text: &str, out: &mut Vec<Delta>) -> Result<(), Error> {
        let chunk: Value = match text.trim() {
            _ if self.progress == Progress::Closed => return Ok(()),
            "" => return Ok(()),
            // The other formats have an ending of their own, and a proxy adds this to any stream.
            "[DONE]" if self.source.model.format != Format::Chat => return Ok(()),
            "[DONE]" => {
                self.progress = Progress::Closed;
                return Ok(());
            }
            text => serde_json::from_str(&self.surrogates.join_chunk(text))
                .map_err(|_| self.source.failure("the model's reply could not be read", text))?,
        };
        if let Some(error) = wire::error_in(&chunk) {
            let message = "the model's server reported an error";
            return Err(Complaint::in_stream(error).into_error(message, "it", self.source.secrets));
        }
        self.progress = self.progress.max(self.decoder.take(&chunk, out));
        Ok(())
    }
}

impl Source<'_> {
    fn failure(&self, message: &str, said: &str) -> Error {
        Error::model(message).caused_by(loggable(said, self.secrets))
    }

    /// Waits for the server for no longer than `limit`.
    pub async fn within<T>(
        &self,
        limit: Duration,
        waiting: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Error> {
        let silent = |_| Error::model(format!("the model was silent for {limit:?}"));
        timeout(limit, waiting).await.map_err(silent)?.map_err(|error| {
            let message = if error.is_connect() {
                "the model could not be reached"
            } else {
                "the connection to the model was lost"
            };
            self.failure(message, &with_sources(&error.without_url())).retry_after(Duration::ZERO)
        })
    }
}
