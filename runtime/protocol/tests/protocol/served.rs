//! Running items through a pipeline, and reading the result as a client would.

use runbus_protocol::sse::Frames;
use runbus_protocol::types::{Content, Message};
use runbus_protocol::*;
use serde_json::{Value, json};

use crate::generate::Case;

/// Seeds for each property. `RUNBUS_SEEDS` asks for a longer search.
pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("RUNBUS_SEEDS").map_or(240, |count| count.parse().unwrap())
}

#[derive(Debug)]
pub struct Served {
    pub events: Vec<String>,
    pub findings: Vec<Finding>,
    pub thread: Transcript,
}

pub fn settings(validation: Validation) -> Settings {
    let mut settings = Settings::new("t1", "r1");
    settings.validation = validation;
    settings
}

pub fn parse_input(input: &Value) -> RunInput {
    RunInput::parse(input.to_string().as_bytes(), "in", &Limits::default()).unwrap()
}

pub fn baseline(case: &Case) -> Transcript {
    Transcript::default().continue_with(&mut parse_input(&case.input), History::Replace).unwrap()
}

pub fn repair(case: &Case) -> Served {
    serve(case, settings(Validation::Repair))
}

pub fn strict(case: &Case) -> Served {
    serve(case, settings(Validation::Strict))
}

pub fn serve(case: &Case, settings: Settings) -> Served {
    finish(Pipeline::new(settings, baseline(case), "made"), &case.items)
}

/// Pushes `items` and ends the stream.
pub fn finish(mut pipeline: Pipeline, items: &[String]) -> Served {
    push_all(&mut pipeline, items);
    pipeline.end(Ending::Complete);
    let output = pipeline.take_output();
    let events = events_of(&Frames::from_written(output.frames));
    Served { events, findings: output.findings, thread: pipeline.into_transcript() }
}

pub fn push_all(pipeline: &mut Pipeline, items: &[String]) {
    for item in items {
        // A refusal shows in the output.
        let _ = pipeline.push(item.as_bytes());
    }
}

pub fn events_of(frames: &Frames) -> Vec<String> {
    frames.iter().map(|frame| frame.json.to_owned()).collect()
}

/// What a client that holds `held` makes of `events`, unless it rejects them.
pub fn read(held: Transcript, events: &[String], limits: Limits) -> Result<Transcript, String> {
    let mut lanes = ChunkExpander::default();
    let mut verifier = Verifier::default();
    let mut conversation = Conversation::new(held, limits);
    for json in events {
        let rejected = |violation: Violation| format!("{violation}: {json}");
        let event = EventView::parse(json).map_err(rejected)?;
        event.check(&limits).map_err(rejected)?;
        for plain in lanes.expand(&event).map_err(rejected)? {
            let plain = EventView::parse(&plain).unwrap();
            verifier.accept(&plain).map_err(rejected)?;
            if let Err(Skipped::Refused(violation)) = conversation.apply(&plain) {
                return Err(rejected(violation));
            }
        }
    }
    verifier.is_complete().then(|| conversation.into_transcript()).ok_or("no terminal event".into())
}

/// A case from one item a line, for a client that holds nothing.
///
/// A line is JSON, or `TYPE id rest`: `rest` is the delta, a call's name or a result's content.
pub fn script(lines: &str) -> Case {
    let items = lines.lines().map(str::trim).filter(|line| !line.is_empty()).map(item).collect();
    Case { input: json!({"messages": []}), items }
}

/// As [`script`], between `RUN_STARTED` and `RUN_FINISHED`.
pub fn run_of(lines: &str) -> Case {
    script(&format!("RUN_STARTED r1\n{lines}\nRUN_FINISHED r1"))
}

fn item(line: &str) -> String {
    let mut words = line.splitn(3, ' ');
    let mut word = || words.next().unwrap_or_default();
    let kind = word();
    let id = word();
    let rest = word();
    let mut event = match kind {
        _ if EventType::from_name(kind).is_none() => return line.into(),
        "RUN_STARTED" | "RUN_FINISHED" => json!({"threadId": "t1", "runId": id}),
        "RUN_ERROR" => json!({"message": id}),
        "STEP_STARTED" | "STEP_FINISHED" => json!({"stepName": id}),
        "TOOL_CALL_START" => json!({"toolCallId": id, "toolCallName": rest}),
        "TOOL_CALL_ARGS" => json!({"toolCallId": id, "delta": rest}),
        "TOOL_CALL_END" => json!({"toolCallId": id}),
        "TOOL_CALL_RESULT" => {
            json!({"messageId": format!("of-{rest}"), "toolCallId": id, "content": rest})
        }
        "REASONING_MESSAGE_START" => json!({"messageId": id, "role": "reasoning"}),
        _ if kind.ends_with("CONTENT") || kind.ends_with("CHUNK") => {
            json!({"messageId": id, "delta": rest})
        }
        _ => json!({"messageId": id}),
    };
    event["type"] = kind.into();
    event.to_string()
}

impl Served {
    /// Each message as `role: text name(arguments)`.
    pub fn said(&self) -> Vec<String> {
        self.thread.messages.iter().map(summary).collect()
    }

    pub fn kinds(&self) -> Vec<String> {
        self.values().iter().map(|event| event["type"].as_str().unwrap().to_owned()).collect()
    }

    pub fn values(&self) -> Vec<Value> {
        self.events.iter().map(|event| serde_json::from_str(event).unwrap()).collect()
    }

    pub fn last(&self) -> Value {
        serde_json::from_str(self.events.last().unwrap()).unwrap()
    }

    pub fn codes(&self) -> Vec<&'static str> {
        self.findings.iter().map(|finding| finding.code.as_str()).collect()
    }

    pub fn has(&self, action: Action) -> bool {
        self.findings.iter().any(|finding| finding.action == action)
    }
}

pub fn summary(message: &Message) -> String {
    let text = match &message.content {
        Some(Content::Activity(content)) => content.to_string(),
        _ => message.text().into_owned(),
    };
    let calls = message
        .calls()
        .iter()
        .map(|call| format!("{}({})", call.function.name, call.function.arguments));
    let parts: Vec<String> =
        [text].into_iter().filter(|text| !text.is_empty()).chain(calls).collect();
    format!("{}: {}", json!(message.role).as_str().unwrap(), parts.join(" "))
}
