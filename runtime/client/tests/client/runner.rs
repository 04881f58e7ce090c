use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use runbus_client::types::{Context, Outcome, ResumeEntry, ResumeStatus, Role, ToolCall};
use runbus_client::{
    Code, Error, Event, Limits, Message, ResumeError, RunAgentInput, RunResult, Runner, Skipped,
    Subscriber,
};
use serde_json::{Value, json};

use crate::script::*;

fn says(id: &str, words: &str) -> Vec<Value> {
    vec![started(), text(id, words), finished()]
}

fn texts(messages: &[Message]) -> Vec<String> {
    messages.iter().map(|message| message.text().into()).collect()
}

#[tokio::test]
async fn messages_and_state_carry_over_and_only_the_new_is_returned() {
    let patch = json!({"type": "STATE_DELTA", "delta": [{"op": "add", "path": "/b", "value": 2}]});
    let activity =
        json!({"type": "ACTIVITY_SNAPSHOT", "messageId": "v", "activityType": "x", "content": {}});
    let first = vec![started(), text("1", "One"), patch, activity, finished()];
    let agent = Scripted::new([first, says("2", "Two")]);
    let mut runner = Runner::new(agent.clone());
    runner.state_mut()["a"] = json!(1);

    assert_eq!(runner.send("first").await.unwrap().text(), "One");
    let second = tokio::spawn(async move { runner.send("second").await }).await.unwrap().unwrap();
    assert_eq!(texts(&second.new_messages), ["Two"]);
    let [first, second] = &agent.inputs()[..] else { panic!("two runs") };
    assert_eq!(texts(&second.messages), ["first", "One", "second"]);
    assert_eq!(second.state, Some(json!({"a": 1, "b": 2}).into()));
    assert!(first.thread_id == second.thread_id && first.run_id != second.run_id);
}

#[tokio::test]
async fn a_clone_is_a_fork() {
    let mut runner = Runner::new(Scripted::new([says("1", "One"), says("2", "Two")]));
    runner.send("first").await.unwrap();
    runner.abort_handle().abort();
    let mut fork = runner.clone();
    fork.send("second").await.unwrap();
    assert_eq!((runner.messages().len(), fork.messages().len()), (2, 4));
}

#[tokio::test]
async fn what_was_delivered_stands_however_a_run_ends() {
    let error = json!({"type": "RUN_ERROR", "message": "no credit", "code": "billing"});
    let mut runner = Runner::new(Scripted::new([
        vec![started(), text("1", "failed"), error.clone()],
        vec![started(), text("2", "failed late"), finished(), error],
        vec![started(), text("3", "cut")],
        vec![started(), text("4", "invalid"), started()],
        vec![started(), text("5", "dropped"), Value::Null],
    ]));
    assert!(matches!(runner.run().await, Err(Error::Run(error)) if error.message == "no credit"));
    assert!(matches!(runner.run().await, Err(Error::Run(_))));
    assert!(matches!(runner.run().await, Err(Error::Truncated)));
    assert!(matches!(runner.run().await, Err(Error::Protocol(_))));
    assert!(runner.run().now_or_never().is_none());
    assert_eq!(texts(runner.messages()), ["failed", "failed late", "cut", "invalid", "dropped"]);
}

#[tokio::test]
async fn an_abort_stops_one_call_only() {
    let agent = Scripted::new([vec![started(), Value::Null], says("1", "Back")]);
    let mut runner = Runner::new(agent.clone());
    let abort = runner.abort_handle();
    let (first, ()) = futures::join!(runner.send("Go"), async { abort.abort() });
    assert!(matches!(first, Err(Error::Aborted)));
    assert_eq!(runner.run().await.unwrap().text(), "Back");

    runner.abort_handle().abort();
    assert!(matches!(runner.run().await, Err(Error::Aborted)));
    assert_eq!(agent.inputs().len(), 2);
}

#[tokio::test]
async fn a_run_is_not_sent_until_every_interrupt_is_answered() {
    let interrupts = json!([
        {"id": "a", "reason": "confirm", "expiresAt": "2999-01-01T00:00:00Z"},
        {"id": "b", "reason": "confirm", "expiresAt": "2001-01-01T01:00:00+01:00"},
    ]);
    let asks = vec![started(), ended(json!({"type": "interrupt", "interrupts": interrupts}))];
    let agent = Scripted::new([asks, says("1", "Done")]);
    let mut runner = Runner::new(agent.clone());
    assert!(matches!(runner.send("Go").await.unwrap().outcome, Outcome::Interrupt { .. }));

    let resolved = |id| ResumeEntry::new(id, ResumeStatus::Resolved);
    let refusals = [
        (runner.send("Well?").await, ResumeError::Unanswered("a".into())),
        (runner.resume([resolved("a")]).await, ResumeError::Unanswered("b".into())),
        (runner.resume([resolved("a"), resolved("b")]).await, ResumeError::Expired("b".into())),
    ];
    for (result, expected) in refusals {
        let error = result.unwrap_err();
        assert!(error.is_input_fault() && matches!(error, Error::Resume(why) if why == expected));
    }
    assert_eq!((agent.inputs().len(), runner.messages().len()), (1, 1));

    let answers = vec![resolved("a"), ResumeEntry::new("b", ResumeStatus::Cancelled)];
    runner.resume(answers.clone()).await.unwrap();
    assert_eq!(agent.inputs()[1].resume, Some(answers));
    assert!(runner.interrupts().is_empty());
}

#[derive(Clone, Default)]
struct Diary(Arc<Mutex<Vec<String>>>);

impl Subscriber for Diary {
    fn on_input(&self, input: &RunAgentInput) {
        self.0.lock().push(format!("input {}", input.last_user_text()));
    }
    fn on_text(&self, message: &Message, delta: &str) {
        self.0.lock().push(format!("text {delta} of {}", message.text()));
    }
    fn on_reasoning(&self, _: &Message, delta: &str) {
        self.0.lock().push(format!("reasoning {delta}"));
    }
    fn on_message(&self, message: &Message) {
        self.0.lock().push(format!("message {}", message.text()));
    }
    fn on_tool_call(&self, call: &ToolCall) {
        self.0.lock().push(format!("call {}", call.function.arguments));
    }
    fn on_tool_result(&self, result: &Message) {
        self.0.lock().push(format!("result {}", result.text()));
    }
    fn on_state(&self, state: &Value) {
        self.0.lock().push(format!("state {state}"));
    }
    fn on_skipped(&self, event: &Event, _: &Skipped) {
        self.0.lock().push(format!("skipped {}", event.kind().unwrap()));
    }
    fn on_end(&self, result: Result<&RunResult, &Error>) {
        self.0.lock().push(format!("end {}", result.unwrap().text()));
    }
}

#[tokio::test]
async fn a_subscriber_hears_of_each_thing_in_order() {
    let agent = Scripted::new([vec![
        started(),
        json!({"type": "REASONING_MESSAGE_CHUNK", "messageId": "r", "delta": "hm"}),
        text("m", "a"),
        text("m", "b"),
        call("c", "f", "[1"),
        call("c", "f", "]"),
        json!({"type": "TOOL_CALL_RESULT", "messageId": "x", "toolCallId": "c", "content": "ok"}),
        json!({"type": "STATE_SNAPSHOT", "snapshot": [0]}),
        json!({"type": "STATE_DELTA", "delta": [{"op": "remove", "path": "/9"}]}),
        finished(),
    ]]);
    let diary = Diary::default();
    Runner::new(agent).with_subscriber(diary.clone()).send("Hi").await.unwrap();
    let expected = "input Hi; reasoning hm; message hm; text a of a; text b of ab; message ab; \
        call [1]; result ok; state [0]; skipped STATE_DELTA; end ab";
    assert_eq!(diary.0.lock().join("; "), expected);
}

#[tokio::test]
async fn middleware_nests_with_the_first_outermost() {
    let agent = Scripted::new([says("m", "x")]);
    let mut runner = Runner::new(agent.clone());
    for name in ["outer", "inner"] {
        runner = runner.with_middleware(move |mut input, next| {
            input.context.get_or_insert_default().push(Context::new(name, ""));
            let sign = move |event| match event {
                Event::TextMessageChunk(chunk) => {
                    let signed = format!("{name}({})", chunk.delta.as_deref().unwrap());
                    chunk.with_delta(signed).into()
                }
                other => other,
            };
            next.run(input).map_ok(sign).boxed()
        });
    }
    assert_eq!(runner.run().await.unwrap().text(), "outer(inner(x))");
    let context = agent.inputs().remove(0).context.unwrap();
    assert_eq!([&context[0].description, &context[1].description], ["outer", "inner"]);
}

#[tokio::test]
async fn a_conversation_past_its_limit_is_refused() {
    let mut limits = Limits::default();
    limits.max_thread_bytes = 2000;
    let endless = [vec![started()], vec![text("m", &"x".repeat(100)); 100]].concat();
    let mut runner = Runner::new(Scripted::new([endless])).with_limits(limits);
    assert!(
        matches!(runner.run().await, Err(Error::Protocol(past)) if past.code == Code::LimitExceeded)
    );
    assert!(
        runner.messages()[0].role == Role::Assistant && runner.messages()[0].text().len() <= 2100
    );
}
