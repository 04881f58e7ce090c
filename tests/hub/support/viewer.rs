//! Reading a stream by its bytes, apart from the product's own decoder.

use reqwest::{RequestBuilder, Response};
use runbus::protocol::{Conversation, EventView, Limits, Transcript, Verifier};
use serde_json::Value;

pub struct Viewer {
    pub response: Response,
    pub seen: Seen,
    unread: Vec<u8>,
}

/// Frames, each as its id and its JSON.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Seen {
    pub frames: Vec<(Option<u64>, String)>,
    pub comments: usize,
    /// Whether the connection broke, and did not end cleanly.
    pub is_cut: bool,
}

impl Viewer {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        if response.status() != 200 {
            panic!("{} {:?}", response.status(), response.bytes().await);
        }
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { response, seen: Seen::default(), unread: Vec::new() }
    }

    /// The run's URL.
    pub fn location(&self) -> String {
        self.response.headers()["content-location"].to_str().unwrap().to_owned()
    }

    /// Reads until `is_enough`, which must come about before the stream ends.
    pub async fn until(&mut self, is_enough: impl Fn(&Seen) -> bool) -> &Seen {
        while !is_enough(&self.seen) {
            assert!(self.read().await, "the stream ended early: {:?}", self.seen);
        }
        &self.seen
    }

    pub async fn until_text(&mut self, text: &str) -> &Seen {
        self.until(|seen| seen.text().contains(text)).await
    }

    /// Reads to the end, and gives everything since the start.
    pub async fn all(mut self) -> Seen {
        while self.read().await {}
        self.seen
    }

    async fn read(&mut self) -> bool {
        match self.response.chunk().await {
            Ok(Some(chunk)) => self.unread.extend_from_slice(&chunk),
            Err(error) if error.is_timeout() => {
                panic!("the stream hung after {:?}", self.seen.frames.last())
            }
            ended => {
                self.seen.is_cut = ended.is_err();
                return false;
            }
        }
        let Some(end) = self.unread.windows(2).rposition(|pair| pair == b"\n\n") else {
            return true;
        };
        let blocks = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
        for block in blocks.split_terminator("\n\n") {
            match block.split_once("data: ") {
                Some((id, json)) => self.seen.frames.push((
                    id.strip_prefix("id: ").map(|id| id.trim().parse().unwrap()),
                    json.into(),
                )),
                None => self.seen.comments += usize::from(block.starts_with(':')),
            }
        }
        true
    }
}

impl Seen {
    pub fn events(&self) -> Vec<Value> {
        self.frames.iter().map(|(_, json)| serde_json::from_str(json).unwrap()).collect()
    }

    pub fn last(&self) -> Value {
        serde_json::from_str(&self.frames.last().expect("no event came").1).unwrap()
    }

    pub fn text(&self) -> String {
        let deltas =
            self.events().into_iter().filter(|event| event["type"] == "TEXT_MESSAGE_CONTENT");
        deltas.map(|event| event["delta"].as_str().unwrap().to_owned()).collect()
    }

    /// `success`, `interrupt`, `cancelled`, or the code of the `RUN_ERROR`. The stream must be
    /// valid.
    pub fn ending(&self) -> String {
        self.transcript();
        let last = self.last();
        last["code"]
            .as_str()
            .or(last["outcome"]["type"].as_str())
            .unwrap_or(if last["type"] == "RUN_ERROR" { "error" } else { "success" })
            .into()
    }

    /// What a fresh client holds after the stream, which must be valid and whole.
    pub fn transcript(&self) -> Value {
        let mut verifier = Verifier::default();
        let mut conversation = Conversation::new(Transcript::default(), Limits::default());
        for (_, json) in &self.frames {
            let event = EventView::parse(json).unwrap();
            event.check(&Limits::default()).and_then(|()| verifier.accept(&event)).unwrap();
            conversation.apply(&event).unwrap();
        }
        assert!(
            verifier.is_complete() && !self.is_cut,
            "the stream is cut off after {:?}",
            self.frames.last()
        );
        serde_json::json!(conversation.into_transcript())
    }

    /// This, followed by `rest`. Together their ids must count from 1 with no gap.
    pub fn resumed_by(&self, rest: Self) -> Self {
        let frames: Vec<_> = self.frames.iter().cloned().chain(rest.frames).collect();
        assert!(
            frames.iter().map(|(id, _)| *id).eq((1..=frames.len() as u64).map(Some)),
            "the ids have a gap or a double"
        );
        Self { frames, ..rest }
    }
}
