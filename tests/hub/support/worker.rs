//! A worker, as one written from `docs/workers.md` would talk to the hub.

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use super::events::with;
use super::{HubProcess, TIMEOUT};

pub struct Worker(pub WebSocketStream<MaybeTlsStream<tokio::net::TcpStream>>);

impl Worker {
    /// The status, if the hub refuses.
    pub async fn open(hub: &HubProcess, token: &str, agent: &str) -> Result<Self, u16> {
        let url = format!("{}/v1/workers/{agent}", hub.url.replace("http", "ws"));
        let mut request = url.into_client_request().unwrap();
        request.headers_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        match tokio_tungstenite::connect_async(request).await {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(Error::Http(response)) => Err(response.status().as_u16()),
            Err(other) => panic!("{other}"),
        }
    }

    /// `hello` has what differs from a new worker `w` that takes ten runs.
    pub async fn join(hub: &HubProcess, token: &str, hello: Value) -> Self {
        let mut worker = Self::open(hub, token, "default").await.unwrap();
        worker.say(with(json!({"type": "hello", "worker": "w", "capacity": 10}), hello)).await;
        worker.expect("welcome").await;
        worker
    }

    pub async fn say(&mut self, message: impl ToString) {
        self.0.send(Message::text(message.to_string())).await.unwrap();
    }

    pub async fn text(&mut self, run: &Value, offset: usize, deltas: &[&str], end: bool) {
        let head = json!({"type": "items", "run": run, "offset": offset, "end": end});
        let hooks =
            deltas.iter().map(|delta| format!("\r\n{}", json!({"hook": "text", "delta": delta})));
        self.say(format!("{head}{}", hooks.collect::<String>())).await;
    }

    /// The next message, which must be of this type. Acknowledgements are skipped unless asked for.
    pub async fn expect(&mut self, kind: &str) -> Value {
        loop {
            let next = tokio::time::timeout(TIMEOUT, self.0.next()).await.expect(kind);
            let Message::Text(text) = next.expect(kind).unwrap() else { continue };
            let message: Value = serde_json::from_str(&text).unwrap();
            if message["type"] != "ack" || kind == "ack" {
                assert_eq!(message["type"], kind, "{message}");
                return message;
            }
        }
    }

    pub async fn start(&mut self) -> Value {
        self.expect("start").await["run"].clone()
    }
}
