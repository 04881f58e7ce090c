//! Servers and agents that do exactly as they are told.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use runbus_client::{Agent, Error, Event, EventStream, Message, RunAgentInput};
use runbus_protocol::{EventView, protobuf};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

pub fn input() -> RunAgentInput {
    RunAgentInput::new("t", "r", [Message::user("u", "Hi")])
}

pub fn started() -> Value {
    json!({"type": "RUN_STARTED", "threadId": "t", "runId": "r"})
}

pub fn finished() -> Value {
    json!({"type": "RUN_FINISHED", "threadId": "t", "runId": "r"})
}

pub fn ended(outcome: Value) -> Value {
    json!({"type": "RUN_FINISHED", "threadId": "t", "runId": "r", "outcome": outcome})
}

pub fn text(id: &str, delta: &str) -> Value {
    json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": id, "delta": delta})
}

pub fn call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"type": "TOOL_CALL_CHUNK", "toolCallId": id, "toolCallName": name, "delta": arguments})
}

/// The text that a stream delivers, and how it ends.
pub async fn read_text(mut events: EventStream) -> (String, Result<(), Error>) {
    let mut text = String::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::TextMessageContent(content)) => text += &content.delta,
            Ok(_) => {}
            Err(error) => {
                assert!(events.next().await.is_none());
                return (text, Err(error));
            }
        }
    }
    (text, Ok(()))
}

/// An agent that plays the next of its scripts for each run. A `null` makes it hang.
#[derive(Clone)]
pub struct Scripted {
    runs: Arc<Mutex<VecDeque<Vec<Value>>>>,
    inputs: Arc<Mutex<Vec<RunAgentInput>>>,
}

impl Scripted {
    pub fn new(runs: impl Into<VecDeque<Vec<Value>>>) -> Self {
        Self { runs: Arc::new(Mutex::new(runs.into())), inputs: Arc::default() }
    }

    pub fn inputs(&self) -> Vec<RunAgentInput> {
        self.inputs.lock().clone()
    }
}

impl Agent for Scripted {
    fn run(&self, input: RunAgentInput) -> EventStream {
        self.inputs.lock().push(input);
        let script = self.runs.lock().pop_front().expect("a script for this run");
        let play = async |event: Value| match event {
            Value::Null => std::future::pending().await,
            event => Ok(serde_json::from_value(event).unwrap()),
        };
        stream::iter(script).then(play).boxed()
    }
}

/// One HTTP response.
pub struct Reply {
    head: String,
    body: Vec<u8>,
    end: End,
}

enum End {
    Clean,
    Cut,
    /// Stays open until the next request has been answered, and then sends this and ends.
    Held(Vec<u8>),
}

impl Reply {
    pub fn new(status: u16, media_type: &str, body: impl Into<Vec<u8>>) -> Self {
        let head = format!("HTTP/1.1 {status} X\r\ncontent-type: {media_type}\r\n");
        Self { head, body: body.into(), end: End::Clean }
    }

    pub fn sse(events: &[Value]) -> Self {
        Self::numbered(1, events)
    }

    pub fn numbered(first_id: usize, events: &[Value]) -> Self {
        let frame = |(event, id)| format!("id: {id}\ndata: {event}\n\n");
        let body: String = events.iter().zip(first_id..).map(frame).collect();
        Self::new(200, "text/event-stream; charset=utf-8", body)
    }

    pub fn protobuf(events: &[Value]) -> Self {
        let mut encoder = protobuf::Encoder::default();
        let mut body = Vec::new();
        for event in events {
            encoder.write_frame(&EventView::parse(&event.to_string()).unwrap(), &mut body);
        }
        Self::new(200, protobuf::MEDIA_TYPE, body)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.head += &format!("{name}: {value}\r\n");
        self
    }

    /// Names the run as a hub does.
    pub fn by_hub(self) -> Self {
        self.header("content-location", "/v1/threads/t/runs/hub-1")
    }

    pub fn less(mut self, bytes: usize) -> Self {
        self.body.truncate(self.body.len() - bytes);
        self
    }

    pub fn cut(self) -> Self {
        Self { end: End::Cut, ..self }
    }

    pub fn held_for(self, rest: Reply) -> Self {
        Self { end: End::Held(rest.body), ..self }
    }
}

#[derive(Debug, Clone)]
pub struct Request {
    /// The method and the path.
    pub line: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }
}

/// A server that gives its replies in order, and then hangs up on every request.
pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub async fn start(replies: impl Into<VecDeque<Reply>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { url, requests: Arc::default() };
        tokio::spawn(serve(listener, replies.into(), server.requests.clone()));
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.line).collect()
    }
}

async fn serve(
    listener: TcpListener,
    mut replies: VecDeque<Reply>,
    seen: Arc<Mutex<Vec<Request>>>,
) {
    let chunk = |body: &[u8]| match body {
        [] => Vec::new(),
        _ => [format!("{:x}\r\n", body.len()).as_bytes(), body, b"\r\n"].concat(),
    };
    let mut held: Option<(TcpStream, Vec<u8>)> = None;
    loop {
        let (mut socket, _) = listener.accept().await.unwrap();
        let request = read_request(&mut socket).await;
        seen.lock().push(request);
        let Some(Reply { head, body, end }) = replies.pop_front() else { continue };
        let head = head + "connection: close\r\ntransfer-encoding: chunked\r\n\r\n";
        let last = if matches!(end, End::Clean) { "0\r\n\r\n" } else { "" };
        // The client may have hung up, as it does on a frame past its limit.
        let _ = socket.write_all(&[head.into(), chunk(&body), last.into()].concat()).await;
        if let Some((mut earlier, rest)) = held.take() {
            let _ = earlier.write_all(&[chunk(&rest), "0\r\n\r\n".into()].concat()).await;
        }
        if let End::Held(rest) = end {
            held = Some((socket, rest));
        }
    }
}

async fn read_request(socket: &mut TcpStream) -> Request {
    let mut lines = BufReader::new(socket).lines();
    let line = lines.next_line().await.unwrap().unwrap_or_default().replace(" HTTP/1.1", "");
    let mut request = Request { line, headers: Vec::new(), body: Vec::new() };
    while let Some((name, value)) =
        lines.next_line().await.unwrap().unwrap_or_default().split_once(": ")
    {
        request.headers.push((name.into(), value.into()));
    }
    request.body = vec![0; request.header("content-length").map_or(0, |n| n.parse().unwrap())];
    lines.get_mut().read_exact(&mut request.body).await.unwrap();
    request
}
