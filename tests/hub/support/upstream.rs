//! An AG-UI endpoint on loopback, whose every reply the test writes by hand.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::http::HeaderMap;
use serde_json::Value;
use tokio::sync::mpsc;

use super::{TIMEOUT, events};

pub struct Upstream {
    pub url: String,
    calls: mpsc::Receiver<Call>,
}

/// One request. Dropping it ends the reply's body.
pub struct Call {
    pub input: Value,
    pub headers: HeaderMap,
    body: mpsc::Sender<Bytes>,
}

impl Upstream {
    pub async fn start() -> Self {
        let (sender, calls) = mpsc::channel(256);
        let answer = async move |headers: HeaderMap, input: Bytes| {
            let (body, mut chunks) = mpsc::channel(1024);
            sender
                .send(Call { input: serde_json::from_slice(&input).unwrap(), headers, body })
                .await
                .ok();
            let chunks = futures::stream::poll_fn(move |context| {
                chunks.poll_recv(context).map(|chunk| chunk.map(Ok::<_, Infallible>))
            });
            ([("content-type", "text/event-stream")], Body::from_stream(chunks))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/", axum::routing::post(answer)))
                .into_future(),
        );
        Self { url, calls }
    }

    /// The config file's table for this endpoint as the agent `name`.
    pub fn table(&self, name: &str, more: &str) -> String {
        format!("[agents.{name}]\nkind = \"upstream\"\nurl = \"{}\"\n{more}\n", self.url)
    }

    pub async fn next(&mut self) -> Call {
        tokio::time::timeout(TIMEOUT, self.calls.recv())
            .await
            .expect("the hub never called the agent")
            .unwrap()
    }

    pub fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }
}

impl Call {
    pub fn send(&self, events: impl IntoIterator<Item = Value>) -> &Self {
        self.send_raw(
            &events.into_iter().map(|event| format!("data: {event}\n\n")).collect::<String>(),
        )
    }

    /// Sends `event`, unless the hub has dropped the connection.
    pub fn try_send(&self, event: Value) {
        let _ = self.body.try_send(format!("data: {event}\n\n").into());
    }

    pub fn send_raw(&self, text: &str) -> &Self {
        self.body.try_send(text.to_owned().into()).unwrap();
        self
    }

    pub fn started(&self) -> Value {
        events::started(self.id("threadId"), self.id("runId"))
    }

    pub fn finished(&self) -> Value {
        events::finished(self.id("threadId"), self.id("runId"))
    }

    /// Starts the run, and says `text` in a message `m` that stays open.
    pub fn begin(self, text: &str) -> Self {
        self.send([self.started(), events::open("m"), events::say("m", text)]);
        self
    }

    /// Says `text` in the message that [`Self::begin`] opened, and finishes.
    pub fn finish(self, text: &str) {
        self.send([events::say("m", text), events::close("m"), self.finished()]);
    }

    /// Gives a whole run that says `text`.
    pub fn answer(self, text: &str) -> Value {
        self.send(events::whole_run(self.id("threadId"), self.id("runId"), text));
        self.input
    }

    /// Resolves once the hub has dropped the connection.
    pub async fn dropped(&self) {
        tokio::time::timeout(TIMEOUT, self.body.closed())
            .await
            .expect("the hub kept the connection");
    }

    fn id(&self, name: &str) -> &str {
        self.input[name].as_str().unwrap()
    }
}
