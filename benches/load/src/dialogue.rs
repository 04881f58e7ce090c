//! One user's conversation as a chat page has it: the history that it posts, and the reply that is
//! due next.
//!
//! A reply follows from its run's id alone, so the agent and the user agree on it without sharing
//! anything.

use serde_json::json;
use uuid::Uuid;

use crate::prose::Prose;

pub const DELTAS: usize = 100;
pub const DELTA_BYTES: usize = 8;
const QUESTION_BYTES: usize = 80;
const RESULT_BYTES: usize = 300;

/// One turn of one user. Its text is the id of that turn's run.
#[derive(Clone, Copy)]
pub struct Turn {
    pub user: usize,
    /// It counts from 0.
    pub number: usize,
    pub calls_tool: bool,
}

pub struct Dialogue {
    user: usize,
    turns: usize,
    /// The JSON of every message so far, with a comma after each.
    history: String,
    /// One turn in this many calls a tool and changes the state.
    tool_interval: Option<usize>,
    tool_calls: usize,
}

/// What the agent says in one turn.
pub struct Reply {
    pub turn: Turn,
    pub message_id: Uuid,
    /// It has only letters and spaces, so it is its own JSON.
    pub text: String,
}

impl Turn {
    pub fn parse(run_id: &str) -> Option<Self> {
        let mut parts = run_id.split('-');
        let user = parts.next()?.parse().ok()?;
        let number = parts.next()?.parse().ok()?;
        Some(Self { user, number, calls_tool: parts.next()? == "tool" })
    }

    /// A seed for the `part`-th thing that is said in this turn.
    fn seed(self, part: u64) -> u64 {
        (self.user as u64) << 32 | (self.number as u64) << 8 | part
    }

    /// An id that is as long and as random as those of real clients.
    fn id(self, part: u64) -> Uuid {
        Uuid::from_u128(fastrand::Rng::with_seed(self.seed(part)).u128(..))
    }

    fn text(self, part: u64, bytes: usize) -> String {
        let mut text = Prose::with_seed(self.seed(part)).text(bytes);
        text.truncate(bytes);
        text
    }
}

impl std::fmt::Display for Turn {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = if self.calls_tool { "tool" } else { "text" };
        write!(formatter, "{}-{}-{kind}", self.user, self.number)
    }
}

impl Dialogue {
    pub fn new(user: usize, tool_interval: Option<usize>) -> Self {
        Self { user, turns: 0, history: String::new(), tool_interval, tool_calls: 0 }
    }

    pub fn thread_id(&self) -> String {
        format!("chat-{}", self.user)
    }

    /// Gives the input of the next turn, and the reply that is due. The history then has both.
    pub fn ask(&mut self) -> (String, Reply) {
        let is_due = |interval| (self.user + self.turns).is_multiple_of(interval);
        let calls_tool = self.tool_interval.is_some_and(is_due);
        let turn = Turn { user: self.user, number: self.turns, calls_tool };
        let content = turn.text(0, QUESTION_BYTES);
        self.history += &json!({"id": turn.id(0), "role": "user", "content": content}).to_string();
        let input = self.input(&turn.to_string(), &self.history);

        let reply = Reply::to(turn);
        self.history.push(',');
        for message in reply.messages() {
            self.history.extend([&message.to_string(), ","]);
        }
        self.turns += 1;
        self.tool_calls += usize::from(calls_tool);
        (input, reply)
    }

    /// The input with which a page that has just been loaded joins the thread.
    pub fn input_to_join(&self) -> String {
        self.input("join", "")
    }

    /// All that has been said, as a JSON array.
    pub fn messages(&self) -> String {
        format!("[{}]", self.history.trim_end_matches(','))
    }

    fn input(&self, run_id: &str, messages: &str) -> String {
        let thread_id = self.thread_id();
        let state = json!({"lookups": self.tool_calls});
        format!(
            r#"{{"threadId":"{thread_id}","runId":"{run_id}","protocolVersion":"1.0","tools":[],"context":[],"forwardedProps":{{}},"state":{state},"messages":[{messages}]}}"#
        )
    }
}

impl Reply {
    pub fn to(turn: Turn) -> Self {
        Self { turn, message_id: turn.id(1), text: turn.text(1, DELTAS * DELTA_BYTES) }
    }

    /// The events that come before the deltas. `lookups` is the count in the input's state.
    pub fn openers(&self, thread_id: &str, lookups: u64) -> Vec<String> {
        let turn = self.turn;
        let mut events =
            vec![json!({"type": "RUN_STARTED", "threadId": thread_id, "runId": turn.to_string()})];
        if turn.calls_tool {
            let call_id = turn.id(2);
            let patch = json!([{"op": "replace", "path": "/lookups", "value": lookups + 1}]);
            events.extend([
                json!({"type": "TOOL_CALL_START", "toolCallId": call_id, "toolCallName": "look_up", "parentMessageId": turn.id(3)}),
                json!({"type": "TOOL_CALL_ARGS", "toolCallId": call_id, "delta": self.arguments()}),
                json!({"type": "TOOL_CALL_END", "toolCallId": call_id}),
                json!({"type": "TOOL_CALL_RESULT", "messageId": turn.id(4), "toolCallId": call_id, "content": self.result()}),
                json!({"type": "STATE_DELTA", "delta": patch}),
            ]);
        }
        events.push(
            json!({"type": "TEXT_MESSAGE_START", "messageId": self.message_id, "role": "assistant"}),
        );
        events.iter().map(ToString::to_string).collect()
    }

    pub fn deltas(&self) -> impl Iterator<Item = String> {
        let id = self.message_id.to_string();
        (0..DELTAS).map(move |number| {
            let delta = &self.text[number * DELTA_BYTES..][..DELTA_BYTES];
            format!(r#"{{"type":"TEXT_MESSAGE_CONTENT","messageId":"{id}","delta":"{delta}"}}"#)
        })
    }

    pub fn closers(&self, thread_id: &str) -> [String; 2] {
        let run_id = self.turn.to_string();
        let end = json!({"type": "TEXT_MESSAGE_END", "messageId": self.message_id});
        let finished = json!({"type": "RUN_FINISHED", "threadId": thread_id, "runId": run_id});
        [end, finished].map(|event| event.to_string())
    }

    /// The messages that the official client makes of the events.
    fn messages(&self) -> Vec<serde_json::Value> {
        let turn = self.turn;
        let mut messages = Vec::new();
        if turn.calls_tool {
            let function = json!({"name": "look_up", "arguments": self.arguments()});
            let call = json!({"id": turn.id(2), "type": "function", "function": function});
            messages.extend([
                json!({"id": turn.id(3), "role": "assistant", "toolCalls": [call]}),
                json!({"id": turn.id(4), "role": "tool", "toolCallId": turn.id(2), "content": self.result()}),
            ]);
        }
        messages.push(json!({"id": self.message_id, "role": "assistant", "content": self.text}));
        messages
    }

    fn arguments(&self) -> String {
        json!({"query": self.turn.text(2, QUESTION_BYTES)}).to_string()
    }

    fn result(&self) -> String {
        self.turn.text(4, RESULT_BYTES)
    }
}
