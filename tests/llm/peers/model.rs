//! A model's server on loopback, which gives the replies that a test has lined up. Like a real one,
//! it rejects a request that breaks its API's rules.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Response, Uri};
use futures::{StreamExt, stream};
use runbus::llm::{Api, HttpProvider, LlmAgent};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{api_rules, wire};

type Rule = Box<dyn Fn(&Request) -> Option<Reply> + Send>;

#[derive(Clone, Default)]
pub struct Model {
    pub url: String,
    rules: Arc<Mutex<Vec<Rule>>>,
    replies: Arc<Mutex<VecDeque<Reply>>>,
    requests: Arc<Mutex<Vec<Request>>>,
}

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
    pub at: Instant,
}

impl Request {
    pub fn api(&self) -> Api {
        match self.path.split('?').next().unwrap().rsplit('/').next().unwrap() {
            "messages" => Api::Anthropic,
            "responses" => Api::OpenAiResponses,
            _ => Api::OpenAi,
        }
    }

    /// The conversation, in whichever format.
    pub fn messages(&self) -> &[Value] {
        self.body.get("messages").unwrap_or(&self.body["input"]).as_array().unwrap()
    }

    /// Whether `text` is anywhere in the conversation.
    pub fn has(&self, text: &str) -> bool {
        self.messages().iter().any(|message| message.to_string().contains(text))
    }
}

pub struct Reply(Response<Body>);

impl Reply {
    pub fn raw(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Self {
        let start = Response::builder().status(status);
        let start = headers.iter().fold(start, |start, &(name, value)| start.header(name, value));
        Self(start.body(body.into()).unwrap())
    }

    /// An HTTP 400 whose error says `message`.
    pub fn rejection(message: &str) -> Self {
        let error = json!({"error": {"type": "invalid_request_error", "message": message}});
        Self::raw(400, &[("content-type", "application/json")], error.to_string())
    }

    /// A reply that goes on with whatever is sent, until the sender is dropped.
    pub fn held(start: Vec<Value>) -> (Self, mpsc::Sender<Vec<Value>>) {
        let (sender, mut more) = mpsc::channel(8);
        let chunks =
            stream::iter([start]).chain(stream::poll_fn(move |context| more.poll_recv(context)));
        let body = Body::from_stream(chunks.map(|chunks| Ok::<_, Infallible>(frames(&chunks))));
        (Self::raw(200, &[("content-type", "text/event-stream")], body), sender)
    }
}

/// A string is a frame's data as it is.
fn frames(chunks: &[Value]) -> String {
    let data = |chunk: &Value| chunk.as_str().map_or_else(|| chunk.to_string(), Into::into);
    chunks.iter().map(|chunk| format!("data: {}\n\n", data(chunk))).collect()
}

impl From<Vec<Value>> for Reply {
    fn from(chunks: Vec<Value>) -> Self {
        Self::held(chunks).0
    }
}

impl Model {
    pub const KEY: &str = "sk-the-models-key";

    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let model =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), ..Self::default() };
        let served = model.clone();
        let answer = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let path = uri.to_string();
            let body = serde_json::from_slice(&body).unwrap();
            served.answer(Request { path, headers, body, at: Instant::now() }).0
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        model
    }

    fn answer(&self, request: Request) -> Reply {
        self.requests.lock().unwrap().push(request.clone());
        (api_rules::check(&request).err().map(Reply::rejection))
            .or_else(|| self.rules.lock().unwrap().iter().find_map(|rule| rule(&request)))
            .or_else(|| self.replies.lock().unwrap().pop_front())
            .unwrap_or_else(|| Reply::raw(409, &[], "the script has ended"))
    }

    /// Adds a rule, whose reply comes before those of later rules and of the script.
    pub fn rule(&self, rule: impl Fn(&Request) -> Option<Reply> + Send + 'static) -> &Self {
        self.rules.lock().unwrap().push(Box::new(rule));
        self
    }

    /// Rejects each request that `is_wrong` with `message`.
    pub fn rejects(
        &self,
        message: &'static str,
        is_wrong: impl Fn(&Request) -> bool + Send + 'static,
    ) -> &Self {
        self.rule(move |request| is_wrong(request).then(|| Reply::rejection(message)))
    }

    /// Answers "Hello" to all that no earlier rule takes.
    pub fn greets(&self) -> &Self {
        self.rule(|request| Some(wire::reply(request.api(), "Hello", &[]).into()))
    }

    pub fn then(&self, reply: impl Into<Reply>) -> &Self {
        self.replies.lock().unwrap().push_back(reply.into());
        self
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn last_request(&self) -> Request {
        self.requests.lock().unwrap().last().unwrap().clone()
    }

    pub fn last_body(&self) -> Value {
        self.last_request().body
    }

    pub fn provider(&self, api: Api) -> HttpProvider {
        HttpProvider::new(api, &self.url, "m").unwrap().api_key(Self::KEY).unwrap()
    }

    pub fn agent(&self, api: Api) -> LlmAgent {
        LlmAgent::new(self.provider(api))
    }

    /// The config file's table for the agent `default` on this server, with these further lines.
    pub fn table(&self, more: &str) -> String {
        format!(
            "[agents.default]\nkind = \"llm\"\nmodel = \"m\"\nbase_url = \"{}\"\n{more}\n",
            self.url
        )
    }
}
