//! A model behind HTTP. Nothing of its address, its key or its errors' text reaches a viewer.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Response};
use runbus_adapters::secrets::Secrets;
use runbus_adapters::trace::{server_of, trace_headers};
use runbus_bus::ModelRequest;
use runbus_protocol::sse;
use runbus_protocol::types::{Map, Value};
use serde_json::json;
use tokio::time::timeout;

use super::adjustments::{Adjustment, Adjustments};
use super::complaint::Complaint;
use super::endpoint::{Api, Endpoint};
use super::reply_stream::{MAX_SILENCE, ReplyStream, Source};
use super::wire::{Body, Decoder, Format, Model};
use super::{Deltas, Provider, Request, anthropic, chat, responses};
use crate::error::{Error, SetupError};
use crate::headers;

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
    asks_for_caching: bool,
    secrets: Secrets,
    /// Those with which a request has succeeded.
    adjustments: Arc<Mutex<Adjustments>>,
}

impl HttpProvider {
    /// The model `model` of the server at `base_url`. Azure's and Foundry's hosts are recognised.
    pub fn new(api: Api, base_url: &str, model: impl Into<String>) -> Result<Self, SetupError> {
        let mut secrets = Secrets::default();
        let model = model.into();
        let url = headers::parse_url(base_url)?;
        secrets.add(url.password().unwrap_or_default());
        for (_, value) in url.query_pairs() {
            secrets.add(&value);
        }
        let endpoint = Endpoint::new(api, url, &model);
        let adjustments = Adjustments::from_iter(
            endpoint.is_openai().then_some(Adjustment::UseMaxCompletionTokens),
        );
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
            asks_for_caching: true,
            secrets,
            adjustments: Arc::new(Mutex::new(adjustments)),
        })
    }

    /// Sends `key` in the header that this API expects.
    pub fn api_key(self, key: &str) -> Result<Self, SetupError> {
        let (name, scheme) = self.endpoint.key_header();
        self.header(name, &format!("{scheme}{}", key.trim()))
    }

    /// Sends this header with every request. Its value is treated as a secret.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, SetupError> {
        headers::insert(&mut self.headers, name, value)?;
        self.secrets.add(headers::credentials(name, value));
        Ok(self)
    }

    /// Sets a member of every request's body, such as `reasoning_effort`. Null leaves the member
    /// out.
    pub fn extra_body(mut self, name: impl Into<String>, value: Value) -> Self {
        self.extra_body.insert(name.into(), value);
        self
    }

    /// Sets whether the server is asked to cache requests, as it is by default. Anthropic charges
    /// more for a request that it caches, and much less for a later one that begins alike.
    pub fn prompt_caching(self, asks_for_caching: bool) -> Self {
        Self { asks_for_caching, ..self }
    }

    /// Masks `secret` where the server's errors are logged.
    pub fn secret(mut self, secret: &str) -> Self {
        self.secrets.add(secret);
        self
    }

    /// Sends `request`, and again for as long as the server's error asks for an adjustment.
    async fn post(&self, request: &Request) -> Result<ReplyStream<'_>, Error> {
        let mut adjustments = self.adjustments.lock().clone();
        loop {
            let has_moved = adjustments.has(Adjustment::UseResponses);
            let endpoint =
                if has_moved { self.endpoint.responses() } else { self.endpoint.clone() };
            let name = self.endpoint.deployment().filter(|_| has_moved).unwrap_or(&self.model);
            let model = Model { name, format: endpoint.format };
            let source =
                Source { provider: endpoint.provider_name(), model, secrets: &self.secrets };
            let body = self.body(request, model, &adjustments);
            let settings = body.settings.clone();
            let text = if has_moved {
                body.into_text(&responses::from_chat_settings(&self.extra_body))
            } else {
                body.into_text(&self.extra_body)
            };

            let post = self.client.post(endpoint.url.clone()).headers(self.headers.clone());
            let post = post.headers(trace_headers(request.trace_headers.clone()));
            let response = source.within(MAX_SILENCE, post.body(text).send()).await?;
            let status = response.status();
            if status.is_success() {
                for adjustment in self.adjustments.lock().merge(&adjustments) {
                    tracing::warn!(
                        model = name,
                        "as the server demands, requests now {adjustment}"
                    );
                }
                return Ok(ReplyStream::new(source, response, decoder(model.format, request)));
            }
            let complaint = complaint_in(response).await;
            let can_make = |adjustment| match adjustment {
                Adjustment::Omit(member) => {
                    !settings[member].is_null() && !self.extra_body.contains_key(member)
                }
                _ => model.format == Format::Chat,
            };
            if !adjustments.add_for(&complaint, can_make) {
                let message = format!("the model's server answered with HTTP {status}");
                return Err(complaint.into_error(&message, endpoint.url.path(), &self.secrets));
            }
        }
    }

    fn body(&self, request: &Request, model: Model<'_>, adjustments: &Adjustments) -> Body {
        let reuse = request.reuse.as_ref().filter(|_| self.asks_for_caching);
        let usual_mark = json!({"type": "ephemeral"});
        let mark = Some(self.extra_body.get("cache_control").unwrap_or(&usual_mark))
            .filter(|mark| reuse.is_some() && !mark.is_null())
            .filter(|_| !adjustments.has(Adjustment::Omit("cache_control")));
        let mut body = match model.format {
            Format::Chat => chat::body(request, model, adjustments),
            Format::Responses => responses::body(request, model),
            Format::Anthropic => anthropic::body(request, model, mark),
        };
        if self.endpoint.is_openai() {
            // OpenAI caches unasked, and the key sends a thread's requests to the same cache.
            body.settings["prompt_cache_key"] = json!(reuse.map(|reuse| &reuse.key));
        } else if model.name.starts_with("anthropic/") {
            // A gateway such as OpenRouter passes this on to Anthropic.
            body.settings["cache_control"] = json!(mark);
        }
        for member in adjustments.omitted() {
            body.settings[member] = Value::Null;
        }
        body
    }
}

impl Provider for HttpProvider {
    fn stream<'a>(&'a self, request: &'a Request) -> Deltas<'a> {
        stream::once(self.post(request)).map_ok(ReplyStream::into_deltas).try_flatten().boxed()
    }

    fn describe(&self) -> ModelRequest {
        ModelRequest {
            provider: Some(self.endpoint.provider_name().into()),
            model: Some(self.model.clone()),
            server: server_of(&self.endpoint.url),
        }
    }
}

fn decoder(format: Format, request: &Request) -> Box<dyn Decoder> {
    match format {
        Format::Chat => Box::new(chat::Reader::new(request)),
        Format::Responses => Box::<responses::Reader>::default(),
        Format::Anthropic => Box::<anthropic::Reader>::default(),
    }
}

async fn complaint_in(mut response: Response) -> Complaint {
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
    let said = String::from_utf8_lossy(&body).into_owned();
    let mut complaint = Complaint::new(response.status().as_u16(), said);
    complaint.wait = runbus_client::retry_after(response.headers());
    complaint
}
