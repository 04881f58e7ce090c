//! Well-formed events and hooks. They are drawn from only a few ids, so that ids often collide.

use fastrand::Rng;
use runbus_protocol::EventType::{self, *};
use serde_json::{Value, json};

use super::pick;

pub fn any(rng: &mut Rng) -> Value {
    let common = [
        TextMessageStart,
        TextMessageContent,
        TextMessageContent,
        ToolCallStart,
        ToolCallArgs,
        ToolCallArgs,
        ToolCallEnd,
        ToolCallResult,
        StateDelta,
    ];
    let kind = pick(rng, EventType::ALL);
    let is_replaced = rng.u8(..3) == 0 || (kind == RunError && rng.bool());
    let kind = if is_replaced { pick(rng, &common) } else { kind };
    of_kind(rng, kind)
}

pub fn closer(rng: &mut Rng) -> Value {
    let kinds = [
        TextMessageEnd,
        ToolCallEnd,
        ReasoningMessageEnd,
        ReasoningEnd,
        StepFinished,
        SubagentFinished,
    ];
    let kind = pick(rng, &kinds);
    of_kind(rng, kind)
}

/// An event of this type. Fields written with a `?` are there half of the time.
pub fn of_kind(rng: &mut Rng, kind: EventType) -> Value {
    let id = message_id(rng);
    let call = call_id(rng);
    let subagent = subagent_id(rng);
    let name = pick(rng, &["f", "f", "g"]);
    let role = pick(rng, &["assistant", "assistant", "user"]);
    let arguments = pick(rng, &["{}", "{\"a\":", "1}", "{\"b\":[2]}", "}", ""]);
    let usage = json!([{"provider": "p", "model": "m", "inputTokens": 3, "outputTokens": 0}]);
    let run = pick(rng, &["r1", "r1", "r0"]);
    let mut event = match kind {
        RunStarted => {
            json!({"threadId": "t1", "runId": run, "protocolVersion?": "1.0", "parentRunId?": "p",
            "input?": {"threadId": "t1", "runId": run, "messages": messages(rng), "state?": {"x": 1},
                "tools?": [{"name": "f", "description": "", "parameters?": {"type": "object"}}],
                "context?": [{"description": "d", "value": "v"}],
                "resume?": [{"interruptId": "i", "status": "resolved", "payload?": false}]}})
        }
        RunFinished => {
            json!({"threadId": "t1", "runId": run, "result?": value(rng), "usage?": usage,
            "outcome?": pick(rng, &[json!({"type": "success", "pendingToolCallIds?": [call]}), json!({"type": "cancelled"}),
                json!({"type": "interrupt", "interrupts": [{"id": "i", "reason": "ask", "toolCallId?": call,
                    "responseSchema?": {"type": "boolean"}, "subagentRunId?": subagent}]})])})
        }
        RunError => json!({"message": "it broke", "code?": "broken", "usage?": usage}),
        StepStarted | StepFinished => json!({"stepName": name}),
        TextMessageStart => json!({"messageId": id, "role?": role, "name?": name}),
        TextMessageContent | ReasoningMessageContent => {
            json!({"messageId": id, "delta": text(rng)})
        }
        TextMessageChunk => json!({"messageId?": id, "role?": role, "delta?": text(rng)}),
        ReasoningMessageStart => json!({"messageId": id, "role": "reasoning"}),
        ReasoningMessageChunk => json!({"messageId?": id, "delta?": text(rng)}),
        TextMessageEnd | ReasoningMessageEnd | ReasoningStart | ReasoningEnd => {
            json!({"messageId": id})
        }
        ToolCallStart => json!({"toolCallId": call, "toolCallName": name, "parentMessageId?": id}),
        ToolCallArgs => json!({"toolCallId": call, "delta": arguments}),
        ToolCallEnd => json!({"toolCallId": call}),
        ToolCallChunk => {
            json!({"toolCallId?": call, "toolCallName?": name, "parentMessageId?": id, "delta?": arguments})
        }
        ToolCallResult => {
            json!({"messageId": pick(rng, &["x", "y", id]), "toolCallId": call, "content": content(rng), "role?": "tool"})
        }
        ReasoningEncryptedValue => json!({"subtype": pick(rng, &["message", "tool-call"]),
            "entityId": pick(rng, &[id, call]), "encryptedValue": "sealed"}),
        StateSnapshot => json!({"snapshot": state(rng)}),
        StateDelta => json!({"delta": patch(rng)}),
        MessagesSnapshot => json!({"messages": messages(rng)}),
        ActivitySnapshot => {
            json!({"messageId": id, "activityType": name, "content": {"a": value(rng), "list": [1]}, "replace?": rng.bool()})
        }
        ActivityDelta => json!({"messageId": id, "activityType": name, "patch": patch(rng)}),
        SubagentStarted => json!({"subagentRunId": subagent, "name": name, "description?": "d",
            "parentSubagentRunId?": subagent_id(rng), "parentToolCallId?": call}),
        SubagentFinished => json!({"subagentRunId": subagent, "result?": value(rng),
            "outcome?": pick(rng, &[json!({"type": "success"}), json!({"type": "suspended", "interruptIds?": ["i"]})])}),
        SubagentError => {
            json!({"subagentRunId": subagent, "message": "it broke", "code?": "broken"})
        }
        Raw => json!({"event": value(rng), "source?": "elsewhere"}),
        _ => json!({"name": name, "value": value(rng)}),
    };
    event["type"] = kind.as_str().into();
    let takes_tag = !matches!(kind, RunStarted | RunFinished | RunError | MessagesSnapshot);
    let scope = json!({"@ag-ui/client": {"authoritativeActivityTypes": pick(rng, &[json!(null), json!(["f"])])}});
    match rng.u8(..16) {
        0..3 if takes_tag => event["subagentRunId"] = subagent.into(),
        0..3 if kind == MessagesSnapshot => event["metadata"] = scope,
        3 | 4 => event["metadata"] = json!({name: value(rng)}),
        5 => event["timestamp"] = 1_700_000_000_000_u64.into(),
        6 => event["rawEvent"] = json!({"raw": null}),
        _ => {}
    }
    decide(rng, event)
}

/// A hook that does not end the run.
pub fn hook(rng: &mut Rng) -> Value {
    let hooks = [
        json!({"hook": "text", "delta": text(rng)}),
        json!({"hook": "reasoning", "delta": text(rng)}),
        json!({"hook": "text_end", "text?": text(rng)}),
        json!({"hook": "tool_call_start", "name": pick(rng, &["f", "g"]), "id?": call_id(rng)}),
        json!({"hook": "tool_args", "delta": pick(rng, &["{\"a\":", "1}", "{}", ""]), "id?": call_id(rng)}),
        json!({"hook": "tool_call_end", "id?": call_id(rng)}),
        json!({"hook": "activity", "name": pick(rng, &["f", "g"]), "content": state(rng), "id?": pick(rng, &["x", "m1"])}),
        json!({"hook": "custom", "name": "f", "value?": value(rng)}),
        json!({"hook": "tool_call", "name": pick(rng, &["f", "g"]), "args?": value(rng), "id?": call_id(rng)}),
        json!({"hook": "tool_result", "content?": value(rng), "id?": call_id(rng)}),
        json!({"hook": "step", "name": pick(rng, &["f", "g"])}),
        json!({"hook": "step_end"}),
        json!({"hook": "state", "state": state(rng)}),
        json!({"hook": "subagent", "name": "helper"}),
        json!({"hook": "subagent_end", "result?": value(rng), "error?": "it broke"}),
    ];
    let hook = pick(rng, &hooks);
    decide(rng, hook)
}

pub fn messages(rng: &mut Rng) -> Vec<Value> {
    let message = |rng: &mut Rng| {
        let call = json!({"id": call_id(rng), "type": "function", "encryptedValue?": "sealed",
            "function": {"name": "f", "arguments": pick(rng, &["{}", "{\"a\":", ""])}});
        let roles = [
            json!({"role": "user", "content": content(rng), "name?": "n"}),
            json!({"role": "assistant", "content?": text(rng), "toolCalls?": [call]}),
            json!({"role": "assistant", "toolCalls": [call]}),
            json!({"role": "tool", "content": content(rng), "toolCallId": call_id(rng), "error?": "e"}),
            json!({"role": pick(rng, &["system", "developer"]), "content": text(rng)}),
            json!({"role": "reasoning", "content": text(rng), "encryptedValue?": "sealed"}),
            json!({"role": "activity", "activityType": pick(rng, &["f", "g"]), "content": {"a": 1}}),
        ];
        let mut message = pick(rng, &roles);
        message["id"] = pick(rng, &["m1", "m2", "m3", "x", "y", "z"]).into();
        match rng.u8(..8) {
            0 => message["subagentRunId"] = subagent_id(rng).into(),
            1 => message["metadata"] = json!({"f": null}),
            _ => {}
        }
        decide(rng, message)
    };
    (0..rng.usize(..6)).map(|_| message(rng)).collect()
}

pub fn state(rng: &mut Rng) -> Value {
    json!({"a": value(rng), "list": [1, {"b": value(rng)}], "long": "a text that makes a patch the shorter way to say it"})
}

pub fn text(rng: &mut Rng) -> &'static str {
    pick(rng, &["Hi", " there", "", "é 🎉", "\"q\"\n\\", "\u{2028}data: NaN"])
}

pub fn value(rng: &mut Rng) -> Value {
    pick(
        rng,
        &[
            json!(0),
            json!(1),
            json!(1.0),
            json!(-2.5),
            json!("s"),
            json!(false),
            json!([]),
            json!([1, null]),
            json!({"b": null}),
            json!({"snake_key": {"b": 2}}),
        ],
    )
}

pub fn content(rng: &mut Rng) -> Value {
    let sources = [
        json!({"type": "url", "value": "https://example.com/a.png"}),
        json!({"type": "data", "value": "AAAA", "mimeType": "image/png"}),
        json!({"type": "file", "value": "file-1", "provider": "p"}),
    ];
    match rng.u8(..4) {
        0 => {
            json!([{"type": "text", "text": text(rng)}, {"type": "image", "source": pick(rng, &sources)}])
        }
        _ => text(rng).into(),
    }
}

fn patch(rng: &mut Rng) -> Vec<Value> {
    let paths = [
        "/a",
        "/a",
        "/a/b",
        "/list",
        "/list/0",
        "/list/1/b",
        "/list/-",
        "/list/7",
        "/new",
        "/new/-",
        "/x~1y",
        "/__proto__/a",
    ];
    let operation = |rng: &mut Rng| match pick(
        rng,
        &["add", "add", "replace", "test", "remove", "move", "copy"],
    ) {
        op @ "remove" => json!({"op": op, "path": pick(rng, &paths)}),
        op @ ("move" | "copy") => {
            json!({"op": op, "path": pick(rng, &paths), "from": pick(rng, &paths)})
        }
        op => json!({"op": op, "path": pick(rng, &paths), "value": value(rng)}),
    };
    (0..pick(rng, &[0, 1, 1, 1, 2, 3])).map(|_| operation(rng)).collect()
}

fn message_id(rng: &mut Rng) -> &'static str {
    pick(rng, &["m1", "m1", "m2", "m3"])
}

fn call_id(rng: &mut Rng) -> &'static str {
    pick(rng, &["c1", "c1", "c2", "m3"])
}

fn subagent_id(rng: &mut Rng) -> &'static str {
    pick(rng, &["s1", "s1", "s2"])
}

/// Keeps or drops each member whose key ends in `?`.
fn decide(rng: &mut Rng, value: Value) -> Value {
    match value {
        Value::Array(elements) => {
            elements.into_iter().map(|element| decide(rng, element)).collect()
        }
        Value::Object(members) => members
            .into_iter()
            .filter_map(|(key, member)| match key.strip_suffix('?') {
                Some(_) if rng.bool() => None,
                name => Some((name.unwrap_or(&key).to_owned(), decide(rng, member))),
            })
            .collect(),
        other => other,
    }
}
