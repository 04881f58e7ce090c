//! A model behind HTTP. Nothing of its address, its key or its errors' text reaches a viewer.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Response};
use runbus_adapters::secrets::Secrets;
use runbus_protocol::types::{Map, Value};
use runbus_protocol::{SurrogateJoiner, sse};
use tokio::time::{Instant, timeout};

use super::endpoint::{Api, Endpoint};
use super::wire::{self, Decoder, Format, Model, Progress};
use super::{Delta, Deltas, Provider, Request, anthropic, chat, responses};
use crate::error::{Error, SetupError, with_sources};
use crate::headers;

/// A model on a CPU may take minutes to load and to read a long prompt.
const MAX_SILENCE: Duration = Duration::from_secs(600);
/// How long to wait for the usage, from a server that has finished its reply and keeps the
/// connection open.
const USAGE_WAIT: Duration = Duration::from_secs(5);
/// A last chunk may hold the whole reply.
const MAX_CHUNK_BYTES: usize = 16 << 20;
/// The limit on a response allows for a million tokens, each in a chunk of 256 bytes.
const MAX_STREAM_BYTES: usize = 256 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
const ERROR_BODY_WAIT: Duration = Duration::from_secs(2);

/// A model that is served in OpenAI's or Anthropic's way.
///
/// It follows only a 307 or 308 to its own origin.
#[derive(Clone)]
#[must_use]
pub struct HttpProvider {
    client: Client,
    endpoint: Endpoint,
    model: String,
    headers: HeaderMap,
    extra_body: Map,
    secrets: Secrets,
}

impl HttpProvider {
    /// The model `model` of the server at `base_url`. Azure's and Foundry's hosts are recognised.
    pub fn new(api: Api, base_url: &str, model: impl Into<String>) -> Result<Self, SetupError> {
        let mut secrets = Secrets::default();
        let model = model.into();
        let endpoint = Endpoint::new(api, headers::parse_url(base_url, &mut secrets)?, &model);
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static(sse::MEDIA_TYPE));
        if endpoint.format == Format::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static(anthropic::VERSION));
        }
        Ok(Self {
            client: headers::client()?,
            endpoint,
            model,
            headers,
            extra_body: Map::new(),
            secrets,
        })
    }

    /// Sends `key` in the header that this API expects.
    pub fn api_key(self, key: &str) -> Result<Self, SetupError> {
        let (name, scheme) = self.endpoint.key_header();
        self.header(name, &format!("{scheme}{}", key.trim()))
    }

    /// Sends this header with every request. Its value is treated as a secret.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, SetupError> {
        headers::insert(&mut self.headers, &mut self.secrets, name, value)?;
        Ok(self)
    }

    /// Sets a member of every request's body, such as `reasoning_effort`. Null leaves the member
    /// out.
    pub fn extra_body(mut self, name: impl Into<String>, value: Value) -> Self {
        self.extra_body.insert(name.into(), value);
        self
    }

    /// Masks `secret` where the server's errors are logged.
    pub fn secret(mut self, secret: &str) -> Self {
        self.secrets.add(secret);
        self
    }

    fn model(&self) -> Model<'_> {
        Model { name: &self.model, format: self.endpoint.format }
    }

    async fn post(&self, request: &Request) -> Result<ReplyStream<'_>, Error> {
        let model = self.model();
        let (body, decoder): (_, Box<dyn Decoder>) = match model.format {
            Format::Chat => (
                chat::body(request, model, self.endpoint.chat_limit_field()),
                Box::<chat::Reader>::default(),
            ),
            Format::Responses => {
                (responses::body(request, model), Box::<responses::Reader>::default())
            }
            Format::Anthropic => {
                (anthropic::body(request, model), Box::<anthropic::Reader>::default())
            }
        };
        let body = body.into_text(&self.extra_body);
        let post = self.client.post(self.endpoint.url.clone()).headers(self.headers.clone());
        let response = self.within(MAX_SILENCE, post.body(body).send()).await?;
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        Ok(ReplyStream {
            provider: self,
            response,
            frames: sse::Decoder::new(MAX_CHUNK_BYTES),
            surrogates: SurrogateJoiner::default(),
            decoder,
            unframed: Some(Vec::new()),
            bytes: 0,
            last_progress_at: Instant::now(),
            progress: Progress::Going,
        })
    }

    async fn within<T>(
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

    fn failure(&self, message: &str, said: &str) -> Error {
        Error::model(message)
            .caused_by(self.secrets.loggable(said.replace(['\r', '\n'], " ").as_bytes()))
    }

    async fn refusal(&self, mut response: Response) -> Error {
        let status = response.status();
        let wait = runbus_client::retry_after(response.headers());
        let mut body = Vec::new();
        let reading = async {
            while body.len() < MAX_ERROR_BYTES
                && let Ok(Some(chunk)) = response.chunk().await
            {
                body.extend_from_slice(&chunk);
            }
        };
        // The status says enough if the body is slow.
        let _ = timeout(ERROR_BODY_WAIT, reading).await;
        let said = format!("{} said: {}", self.endpoint.url.path(), String::from_utf8_lossy(&body));
        let error = self.failure(&format!("the model's server answered with HTTP {status}"), &said);
        match status.as_u16() {
            408 | 429 | 500.. => error.retry_after(wait.unwrap_or_default()),
            _ => error,
        }
    }
}

impl Provider for HttpProvider {
    fn stream<'a>(&'a self, request: &'a Request) -> Deltas<'a> {
        let reads = |reading| {
            stream::unfold(Some(reading), |reading: Option<ReplyStream<'a>>| async move {
                let mut reading = reading?;
                let mut deltas = Vec::new();
                let error = reading.read(&mut deltas).await.err();
                let is_over = error.is_some() || reading.progress == Progress::Closed;
                let read = deltas.into_iter().map(Ok).chain(error.map(Err));
                Some((stream::iter(read), (!is_over).then_some(reading)))
            })
        };
        stream::once(self.post(request))
            .map_ok(move |reading| reads(reading).flatten())
            .try_flatten()
            .boxed()
    }
}

/// Reads a response, and turns it into deltas.
struct ReplyStream<'a> {
    provider: &'a HttpProvider,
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

impl ReplyStream<'_> {
    /// Takes one read from the network.
    async fn read(&mut self, out: &mut Vec<Delta>) -> Result<(), Error> {
        // Pings show that a model is at work, until it has said that it is done.
        let limit = match self.progress {
            Progress::Going => MAX_SILENCE,
            Progress::MayBeWhole => MAX_SILENCE.saturating_sub(self.last_progress_at.elapsed()),
            _ => USAGE_WAIT.saturating_sub(self.last_progress_at.elapsed()),
        };
        let before = self.progress;
        let taken = match self.provider.within(limit, self.response.chunk()).await {
            Ok(Some(bytes)) if !limit.is_zero() => self.take_bytes(&bytes, out),
            _ if self.progress == Progress::Finished => self.take_end(out),
            Ok(_) => self.take_end(out),
            Err(error) => Err(error),
        };
        let is_content = |delta: &Delta| !matches!(delta, Delta::Usage(_) | Delta::CutOff);
        if self.progress != before || out.iter().any(is_content) {
            self.last_progress_at = Instant::now();
        }
        for delta in out.iter_mut() {
            if let Delta::Usage(usage) = delta {
                usage.provider = Some(self.provider.endpoint.provider_name().into());
                usage.model = Some(self.provider.model.clone());
            }
        }
        if self.progress == Progress::Closed
            && let Some(kept) = self.decoder.kept()
        {
            out.push(Delta::Opaque(self.provider.model().seal(kept)));
        }
        taken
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
            return Err(self.provider.failure(message, &last));
        }
        if self.progress == Progress::Going {
            let said = format!("the stream ended with {last:?}");
            let error =
                self.provider.failure("the model stopped in the middle of its reply", &said);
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
            "[DONE]" if self.provider.endpoint.format != Format::Chat => return Ok(()),
            "[DONE]" => {
                self.progress = Progress::Closed;
                return Ok(());
            }
            text => serde_json::from_str(&self.surrogates.join_chunk(text))
                .map_err(|_| self.provider.failure("the model's reply could not be read", text))?,
        };
        if let Some(said) = wire::error_in(&chunk) {
            let mut error =
                self.provider.failure("the model's server reported an error", &said.to_string());
            error.retry_after = wire::is_retryable(said).then_some(Duration::ZERO);
            return Err(error);
        }
        self.progress = self.progress.max(self.decoder.take(&chunk, out)?);
        Ok(())
    }
}
