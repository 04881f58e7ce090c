//! Trimming and summarising a long conversation.

use runbus::llm::{Delta, Error, LlmAgent, Request, Tool};
use runbus::protocol::types::Role;
use serde_json::{Value, json};

use crate::peers::{Own, calls, says, typed, user, watch};

/// Questions that are each answered by way of a call, in about 450 bytes, and then a last one.
fn thread(questions: usize) -> Value {
    let round = |n| {
        let call = json!({"id": format!("c{n}"), "type": "function", "function": {"name": "f", "arguments": "{}"}});
        [
            user(format!("question {n}")),
            json!({"id": format!("a{n}"), "role": "assistant", "toolCalls": [call]}),
            json!({"id": format!("r{n}"), "role": "tool", "toolCallId": call["id"], "content": "x".repeat(360)}),
            json!({"id": format!("b{n}"), "role": "assistant", "content": format!("answer {n}")}),
        ]
    };
    let last = user(format!("question {questions}"));
    json!({"messages": (0..questions).flat_map(round).chain([last]).collect::<Value>()})
}

fn assert_whole_and_within(request: &Request, tokens: usize) {
    let messages = &request.messages;
    let called: Vec<_> =
        messages.iter().flat_map(|message| message.calls()).map(|call| &call.id).collect();
    let answered: Vec<_> =
        messages.iter().filter_map(|message| message.tool_call_id.as_ref()).collect();
    assert_eq!(called, answered);
    assert_eq!(messages[0].role, Role::User);
    assert!(messages.iter().map(|message| message.text().len()).sum::<usize>() <= tokens * 3);
}

fn is_for_summary(request: &Request) -> bool {
    request.instructions.starts_with("Summarise")
}

#[tokio::test]
async fn trimming_keeps_the_newest_and_never_parts_a_call_from_its_result() {
    let model = Own::replying([says("Hello")]);
    for tokens in (30..1700).step_by(23) {
        let agent =
            LlmAgent::new(model.clone()).system_prompt("Be brief.").max_input_tokens(tokens);
        assert_eq!(agent.answer(typed(thread(10))).await.unwrap().messages.len(), 42);
        let request = model.requests().pop().unwrap();
        assert_whole_and_within(&request, tokens as usize);
        assert!(request.messages[0].text().starts_with("question"));
        assert_eq!(request.messages.last().unwrap().text(), "question 10");
        // No more goes than a quarter of the room, and the rest of the turn that the cut is in.
        let turns_that_fit = (tokens as usize * 3 * 3 / 4 / 450).min(10);
        assert!(request.messages.len() / 4 + 1 >= turns_that_fit, "{tokens}");
    }
    assert_eq!(model.last_heard().len(), 41);
}

#[tokio::test]
async fn a_trimmed_conversation_begins_alike_for_many_turns() {
    let model = Own::replying([says("Hello")]);
    let agent = LlmAgent::new(model.clone()).max_input_tokens(6000);
    let mut beginnings = Vec::new();
    for questions in 50..90 {
        agent.answer(typed(thread(questions))).await.unwrap();
        beginnings.push(model.last_heard().remove(0));
    }
    beginnings.dedup();
    assert_eq!(beginnings.len(), 5, "{beginnings:?}");
}

#[tokio::test]
async fn a_long_run_keeps_its_question_and_the_start_of_a_huge_result() {
    let read = Tool::new("read", "", json!({}), async |_: Value, _| Ok("é".repeat(5000)));
    let model = Own::replying([
        calls(&[("read", "{}")]),
        calls(&[("read", "{}"), ("read", "{}")]),
        says("Done"),
    ]);
    LlmAgent::new(model.clone()).tool(read).max_input_tokens(500).ask("Read it").await.unwrap();
    for request in &model.requests() {
        assert_whole_and_within(request, 500);
    }
    let heard = model.last_heard();
    assert_eq!((&*heard[0], heard.len()), ("User: Read it", 4));
    assert!(
        heard[2..]
            .iter()
            .all(|result| result.len() > 500 && result.ends_with("é\n[The rest was cut.]"))
    );
}

#[tokio::test]
async fn a_message_that_cannot_fit_is_refused_and_the_next_one_is_answered() {
    let agent = LlmAgent::new(Own::replying([says("Hello")])).max_input_tokens(100);
    assert_eq!(watch(agent.ask("x".repeat(400))).await.seen.ending(), "input_limit");

    let model = Own::replying([says("Hello")]);
    let answer = json!({"id": "a", "role": "assistant", "content": "Noted."});
    let messages = [user("I am Ada."), answer, user("x".repeat(400)), user("Hi")];
    let agent = LlmAgent::new(model.clone()).max_input_tokens(100);
    agent.answer(typed(json!({"messages": messages}))).await.unwrap();
    assert_eq!(model.last_heard(), ["User: I am Ada.", "Assistant: Noted.", "User: Hi"]);
}

#[tokio::test]
async fn what_is_dropped_is_summarised_once() {
    let mut usage = runbus::protocol::types::TokenUsage::new();
    usage.input_tokens = Some(1);
    let model = Own::new(move |request, number| {
        let text = if is_for_summary(request) { format!("gist {number}") } else { "Hello".into() };
        vec![Ok(Delta::Text(text)), Ok(Delta::Usage(usage.clone()))]
    });
    let agent = LlmAgent::new(model.clone()).max_input_tokens(1000).summarise(true);
    let watched = watch(agent.answer(typed(thread(10)))).await;
    let requests = model.requests();
    for request in &requests {
        assert_whole_and_within(request, 1000);
    }
    let everything: String = requests
        .iter()
        .flat_map(|request| &request.messages)
        .map(|message| message.text())
        .collect();
    assert!((0..10).all(|n| everything.contains(&format!("answer {n}"))));
    assert!(requests[1].messages[0].text().contains("gist 0"));
    let summary = format!(
        "User: A summary of the conversation so far:\ngist {}\n\nquestion",
        requests.len() - 2
    );
    assert!(model.last_heard()[0].starts_with(&summary), "{:?}", model.last_heard());
    assert_eq!(
        (&*watched.seen.text(), watched.answer().usage[0].input_tokens),
        ("Hello", Some(requests.len() as u64))
    );

    agent.answer(typed(thread(11))).await.unwrap();
    assert_eq!(model.requests().len(), requests.len() + 1);
    assert!(model.last_heard()[0].starts_with(&summary));

    let mut edited = thread(11);
    edited["messages"][0]["content"] = "another beginning".into();
    agent.answer(typed(edited)).await.unwrap();
    assert!(!model.last_heard()[0].starts_with(&summary));
}

#[tokio::test]
async fn a_summary_that_fails_leaves_the_conversation_trimmed() {
    let model = Own::new(|request, _| {
        vec![if is_for_summary(request) {
            Err(Error::model("no"))
        } else {
            Ok(Delta::Text("Hello".into()))
        }]
    });
    let agent = LlmAgent::new(model.clone()).max_input_tokens(1000).summarise(true);
    assert_eq!(agent.answer(typed(thread(1000))).await.unwrap().text, "Hello");
    assert_whole_and_within(&model.requests()[1], 1000);
}
