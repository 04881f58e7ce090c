//! Chunks in each wire format, and whole replies by the book.

use runbus::llm::Api;
use serde_json::{Value, json};

pub const APIS: [Api; 4] = [Api::OpenAi, Api::OpenAiResponses, Api::Anthropic, Api::Azure];

pub fn done() -> Value {
    "[DONE]".into()
}

pub fn chat(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

pub fn chat_text(text: &str) -> Value {
    chat(json!({"content": text}))
}

/// A piece of a call. Whatever is null is left out.
pub fn chat_call(
    index: impl Into<Value>,
    id: impl Into<Value>,
    name: impl Into<Value>,
    arguments: &str,
) -> Value {
    let present = |mut object: Value| {
        object.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        object
    };
    let function = present(json!({"name": name.into(), "arguments": arguments}));
    chat(
        json!({"tool_calls": [present(json!({"index": index.into(), "id": id.into(), "function": function}))]}),
    )
}

pub fn chat_end(reason: &str, delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})
}

pub fn block(index: usize, start: Value, deltas: &[Value]) -> Vec<Value> {
    let delta = |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    [json!({"type": "content_block_start", "index": index, "content_block": start})]
        .into_iter()
        .chain(deltas.iter().map(delta))
        .chain([json!({"type": "content_block_stop", "index": index})])
        .collect()
}

/// An Anthropic message with 10 input tokens, of which 3 were cached and 2 are now, and 5 of
/// output.
pub fn message(blocks: Vec<Vec<Value>>, stop_reason: &str) -> Vec<Value> {
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 3, "cache_creation_input_tokens": 2, "output_tokens": 1});
    let start = json!({"type": "message_start", "message": {"usage": usage}});
    let output = json!({"output_tokens": 5, "output_tokens_details": {"thinking_tokens": 1}});
    let end =
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": output});
    [
        vec![start, json!({"type": "ping"})],
        blocks.concat(),
        vec![end, json!({"type": "message_stop"})],
    ]
    .concat()
}

pub fn completed(output: Vec<Value>) -> Value {
    let usage = json!({
        "input_tokens": 10, "input_tokens_details": {"cached_tokens": 3}, "output_tokens": 5,
        "output_tokens_details": {"reasoning_tokens": 1}, "total_tokens": 15,
    });
    json!({"type": "response.completed", "response": {"status": "completed", "output": output, "usage": usage}})
}

/// A reply that thinks "Hm.", says `text` and makes `calls`, each in two pieces, at 10 and 5
/// tokens.
pub fn reply(api: Api, text: &str, calls: &[(&str, &str)]) -> Vec<Value> {
    let halves = |text: &str| <[&str; 2]>::from(text.split_at(text.len() / 2)).map(str::to_owned);
    let calls = calls
        .iter()
        .enumerate()
        .map(|(at, &(name, arguments))| (at, format!("c{at}"), name, arguments));
    match api {
        Api::Anthropic => {
            let thinking = [
                json!({"type": "thinking_delta", "thinking": "Hm."}),
                json!({"type": "signature_delta", "signature": "signed"}),
            ];
            let said = halves(text).map(|text| json!({"type": "text_delta", "text": text}));
            let mut blocks = vec![
                block(0, json!({"type": "thinking", "thinking": ""}), &thinking),
                block(1, json!({"type": "text", "text": ""}), &said),
            ];
            blocks.extend(calls.map(|(at, id, name, arguments)| {
                let pieces = halves(arguments)
                    .map(|json| json!({"type": "input_json_delta", "partial_json": json}));
                block(
                    at + 2,
                    json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
                    &pieces,
                )
            }));
            message(blocks, "end_turn")
        }
        Api::OpenAiResponses => {
            let summary = json!([{"type": "summary_text", "text": "Hm."}]);
            let mut output = vec![
                json!({"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": "signed"}),
                json!({"type": "message", "content": [{"type": "output_text", "text": text}]}),
            ];
            let mut chunks =
                vec![json!({"type": "response.reasoning_summary_text.delta", "delta": "Hm."})];
            chunks.extend(
                halves(text)
                    .map(|text| json!({"type": "response.output_text.delta", "delta": text})),
            );
            for (at, id, name, arguments) in calls {
                let mut item = json!({"type": "function_call", "id": format!("fc{at}"), "call_id": id, "name": name, "arguments": ""});
                chunks.push(json!({"type": "response.output_item.added", "output_index": at + 2, "item": item}));
                chunks.extend(halves(arguments).map(|json| {
                    json!({"type": "response.function_call_arguments.delta", "item_id": item["id"], "output_index": at + 2, "delta": json})
                }));
                item["arguments"] = arguments.into();
                chunks.push(json!({"type": "response.output_item.done", "output_index": at + 2, "item": item}));
                output.push(item);
            }
            [chunks, vec![completed(output)]].concat()
        }
        _ => {
            let mut chunks = vec![chat(json!({"role": "assistant", "reasoning_content": "Hm."}))];
            chunks.extend(halves(text).map(|text| chat_text(&text)));
            for (at, id, name, arguments) in calls {
                let [first, second] = halves(arguments);
                chunks.extend([chat_call(at, id, name, &first), chat_call(at, (), (), &second)]);
            }
            let usage = json!({
                "prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 3},
                "completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 1},
            });
            [
                chunks,
                vec![chat_end("stop", json!({})), json!({"choices": [], "usage": usage}), done()],
            ]
            .concat()
        }
    }
}

pub fn answer(text: &str) -> Vec<Value> {
    reply(Api::OpenAi, text, &[])
}

pub fn calling(calls: &[(&str, &str)]) -> Vec<Value> {
    reply(Api::OpenAi, "", calls)
}
