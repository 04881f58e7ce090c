use runbus_client::types::Tool;
use runbus_client::{Error, Message, Runner};
use serde_json::{Value, json};

use crate::script::*;

fn calculator(agent: &Scripted) -> Runner {
    Runner::new(agent.clone())
        .with_tool(Tool::new("divide", ""), async |(a, b): (i32, i32)| {
            Ok(a.checked_div(b).ok_or("division by zero")?)
        })
        .with_tool(Tool::new("name", ""), async |()| Ok("Ada"))
}

fn run(events: impl IntoIterator<Item = Value>) -> Vec<Value> {
    [started()].into_iter().chain(events).chain([finished()]).collect()
}

/// Each message's text, or the id of its call.
fn outline(messages: &[Message]) -> Vec<String> {
    let name = |message: &Message| match message.calls() {
        [call] => call.id.clone(),
        _ => message.text().into(),
    };
    messages.iter().map(name).collect()
}

#[tokio::test]
async fn results_go_back_behind_their_calls_until_the_agent_is_done() {
    let agent = Scripted::new([
        run([call("c1", "divide", "[6, 3]"), call("c2", "name", ""), text("m1", "Wait")]),
        run([call("c3", "name", "{}")]),
        run([text("m2", "Done")]),
    ]);
    let result = calculator(&agent).send("Go").await.unwrap();
    assert_eq!(outline(&agent.inputs()[1].messages), ["Go", "c1", "2", "c2", "Ada", "Wait"]);
    assert_eq!(outline(&result.new_messages[5..]), ["c3", "Ada", "Done"]);
    assert_eq!(agent.inputs()[0].tools.as_ref().unwrap().len(), 2);
    assert!(result.pending_calls.is_empty());
}

#[tokio::test]
async fn a_failure_or_bad_arguments_are_told_to_the_agent() {
    let agent =
        Scripted::new([run([call("1", "divide", "[1,0]"), call("2", "divide", "[1")]), run([])]);
    calculator(&agent).run().await.unwrap();
    let sent = agent.inputs().remove(1).messages;
    assert_eq!(sent[1].error.as_deref(), Some("division by zero"));
    assert!(sent[3].text().starts_with("Error: invalid arguments"));
}

#[tokio::test]
async fn a_call_that_is_answered_failed_or_interrupted_is_not_run() {
    let result = json!({"type": "TOOL_CALL_RESULT", "messageId": "x", "toolCallId": "1", "content": "theirs"});
    let asks = json!({"type": "interrupt", "interrupts": [{"id": "i", "reason": "tool_call"}]});
    let agent = Scripted::new([
        vec![started(), call("0", "name", "")],
        run([call("1", "name", ""), result]),
        vec![started(), call("2", "name", ""), ended(asks)],
    ]);
    let mut runner = calculator(&agent);
    runner.run().await.unwrap_err();
    assert!(runner.run().await.unwrap().pending_calls.is_empty());
    assert_eq!(runner.run().await.unwrap().pending_calls.len(), 1);
    assert_eq!(outline(runner.messages()), ["0", "1", "theirs", "2"]);
}

#[tokio::test]
async fn a_call_that_comes_only_in_a_snapshot_is_run() {
    let call =
        json!({"id": "c", "type": "function", "function": {"name": "name", "arguments": "{}"}});
    let messages = json!([{"id": "a", "role": "assistant", "toolCalls": [call]}]);
    let agent =
        Scripted::new([run([json!({"type": "MESSAGES_SNAPSHOT", "messages": messages})]), run([])]);
    assert_eq!(outline(&calculator(&agent).run().await.unwrap().new_messages), ["c", "Ada"]);
}

#[tokio::test]
async fn a_manual_tool_stops_the_loop_until_it_is_answered() {
    let agent = Scripted::new([run([call("1", "ask", "{}"), call("2", "name", "")]), run([])]);
    let mut runner = calculator(&agent).with_manual_tool(Tool::new("ask", ""));
    let pending = runner.run().await.unwrap().pending_calls;
    assert_eq!((pending.len(), agent.inputs().len()), (1, 1));
    runner.answer(&pending[0].id, "yes");
    runner.run().await.unwrap();
    assert_eq!(outline(&agent.inputs()[1].messages), ["1", "yes", "2", "Ada"]);
}

#[tokio::test]
async fn an_agent_that_never_stops_calling_is_stopped() {
    let agent = Scripted::new(["1", "2", "3"].map(|id| run([call(id, "name", "")])));
    let mut runner = calculator(&agent).with_max_runs(2);
    assert!(matches!(runner.run().await, Err(Error::TooManyRuns(2))));
    assert_eq!(outline(runner.messages()), ["1", "Ada", "2", "Ada"]);
}

#[tokio::test]
async fn an_abort_stops_a_tool_and_leaves_no_call_unanswered() {
    let agent = Scripted::new([run([call("1", "hang", ""), call("2", "name", "")])]);
    let mut runner = calculator(&agent);
    let abort = runner.abort_handle();
    let mut runner = runner.with_tool(Tool::new("hang", ""), move |()| {
        abort.abort();
        std::future::pending::<Result<(), _>>()
    });
    assert!(matches!(runner.run().await, Err(Error::Aborted)));
    let aborted = "Error: the call was aborted";
    assert_eq!(outline(runner.messages()), ["1", aborted, "2", aborted]);
}
