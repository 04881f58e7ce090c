use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use runbus_client::types::Role;
use runbus_client::{
    Agent, Code, Error, Event, HttpAgent, ItemsError, Limits, Message, Runner, http_client, items,
};
use serde_json::{Value, json};

use crate::script::*;

async fn outcome_of(reply: Reply) -> (String, Result<(), Error>) {
    let server = Server::start([reply]).await;
    read_text(HttpAgent::new(&server.url).unwrap().run(input())).await
}

#[tokio::test]
async fn the_request_is_complete_and_has_no_activity() {
    let server = Server::start([Reply::sse(&[started(), finished()])]).await;
    let agent = HttpAgent::new(&format!("{}/chat?key=k", server.url)).unwrap();
    let agent = agent.with_token("secret\n").unwrap().with_header("Accept", "*/*").unwrap();
    let mut input = input();
    input.messages.push(Message::new("a", Role::Activity));
    read_text(agent.run(input)).await.1.unwrap();

    let request = &server.requests()[0];
    assert_eq!(request.line, "POST /chat?key=k");
    assert_eq!(request.header("authorization"), Some("Bearer secret"));
    assert_eq!(request.header("accept"), Some("text/event-stream"));
    let expected = json!({
        "threadId": "t", "runId": "r", "protocolVersion": "1.0", "state": {}, "tools": [],
        "context": [], "forwardedProps": {}, "messages": [{"id": "u", "role": "user", "content": "Hi"}],
    });
    assert_eq!(serde_json::from_slice::<Value>(&request.body).unwrap(), expected);
    assert!(!format!("{agent:?}").contains("secret") && !format!("{agent:?}").contains("key=k"));
}

#[tokio::test]
async fn events_arrive_plain_whatever_their_spelling() {
    let body = concat!(
        "\u{feff}: hello\r\n\r\n",
        r#"data:{"type":"RUN_STARTED","threadId":"t","runId":"r","private":1}"#,
        "\r\n\r\ndata: {\"type\":\"THINKING_START\"}\n\ndata: {\"type\":\"THINKING_END\"}\n\n",
        "data: {\"type\":\"FROM_THE_FUTURE\"}\n\n",
        r#"data: {"type":"TEXT_MESSAGE_CHUNK","messageId":"m","delta":"a\ud83d"}"#,
        "\n\n",
        r#"data: {"type":"TEXT_MESSAGE_CHUNK","delta":"\ude00"}"#,
        "\n\n",
        r#"data: {"type":"RUN_FINISHED","threadId":"t","runId":"r"}"#,
    );
    let server = Server::start([Reply::new(200, "text/plain", body)]).await;
    let events = HttpAgent::new(&server.url).unwrap().run(input());
    let events: Vec<Value> = events.map_ok(|event| json!(event)).try_collect().await.unwrap();

    let types: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    let expected = "RUN_STARTED REASONING_START REASONING_END FROM_THE_FUTURE TEXT_MESSAGE_START \
        TEXT_MESSAGE_CONTENT TEXT_MESSAGE_CONTENT TEXT_MESSAGE_END RUN_FINISHED";
    assert_eq!(types.join(" "), expected);
    assert_eq!(events[0], started());
    assert_eq!([&events[5]["delta"], &events[6]["delta"]], ["a", "😀"]);
}

#[tokio::test]
async fn asking_for_protobuf_reads_either_answer() {
    let run = [started(), text("m", "Hello"), finished()];
    let server = Server::start([Reply::protobuf(&run), Reply::sse(&run)]).await;
    let agent = HttpAgent::new(&server.url).unwrap().with_protobuf();
    for _ in 0..2 {
        let (text, end) = read_text(agent.run(input())).await;
        assert_eq!((&*text, end.ok()), ("Hello", Some(())));
    }
    assert!(server.requests()[0].header("accept").unwrap().contains("ag-ui.event+proto"));
}

#[tokio::test]
async fn a_stream_that_stops_early_is_an_error_after_what_it_delivered() {
    let run = [started(), text("m", "Half"), finished()];
    for reply in [Reply::sse(&run[..2]), Reply::sse(&run).less(9), Reply::protobuf(&run).less(3)] {
        let (text, end) = outcome_of(reply).await;
        assert!(text == "Half" && matches!(end, Err(Error::Truncated)), "{text} {end:?}");
    }
    let (text, end) = outcome_of(Reply::sse(&run[..2]).cut()).await;
    assert!(
        text == "Half" && matches!(&end, Err(error @ Error::Transport(_)) if error.is_retryable())
    );
    assert!(matches!(outcome_of(Reply::sse(&[])).await.1, Err(Error::Truncated)));
}

#[tokio::test]
async fn an_invalid_stream_is_not_worth_retrying() {
    let orphan = json!({"type": "TEXT_MESSAGE_END", "messageId": "other"});
    let (text, end) = outcome_of(Reply::sse(&[started(), text("m", "Hi"), orphan])).await;
    let error = end.unwrap_err();
    assert!(matches!(&error, Error::Protocol(violation) if violation.code == Code::NotOpen));
    assert_eq!((&*text, error.is_retryable(), error.is_input_fault()), ("Hi", false, false));
}

#[tokio::test]
async fn a_page_that_is_no_stream_is_named_as_such() {
    let (_, end) = outcome_of(Reply::new(200, "text/html", "<h1>Welcome</h1>")).await;
    assert!(matches!(end, Err(Error::NotAgUi(media_type)) if media_type == "text/html"));
}

#[tokio::test]
async fn a_refusal_says_whether_to_retry_and_whose_fault_it_is() {
    let body = r#"{"error":{"code":"too_many_runs","message":"wait"}}"#;
    let busy = outcome_of(Reply::new(429, "application/json", body).header("retry-after", "3"));
    let busy = busy.await.1.unwrap_err();
    assert_eq!(busy.retry_after(), Some(Duration::from_secs(3)));
    assert_eq!(busy.to_string(), "the server answered 429 Too Many Requests: wait");
    assert!(matches!(&busy, Error::Rejected(no) if no.code.as_deref() == Some("too_many_runs")));

    for (status, verdicts) in [(429, (true, false)), (422, (false, true)), (401, (false, false))] {
        let error =
            outcome_of(Reply::new(status, "text/plain", "x".repeat(9000))).await.1.unwrap_err();
        assert_eq!((error.is_retryable(), error.is_input_fault()), verdicts);
        assert!(error.to_string().len() < 2200);
    }
}

#[tokio::test]
async fn a_redirect_is_followed_only_with_its_method_and_to_its_own_origin() {
    let redirect = |status, to: &str| Reply::new(status, "text/plain", "").header("location", to);
    let run = || Reply::sse(&[started(), text("m", "Hi"), finished()]);
    let server = Server::start([redirect(307, "/b"), run()]).await;
    let (said, end) = read_text(HttpAgent::new(&server.url).unwrap().run(input())).await;
    assert_eq!((&*said, end.is_ok()), ("Hi", true));
    assert_eq!(server.lines(), ["POST /", "POST /b"]);

    let other = Server::start([run()]).await;
    for (status, to) in [(303, "/b"), (307, &*other.url)] {
        let (_, end) = outcome_of(redirect(status, to)).await;
        assert_eq!(end.unwrap_err().status().unwrap(), status);
    }
    assert!(other.lines().is_empty());
}

#[tokio::test]
async fn errors_do_not_repeat_secrets() {
    let server = Server::start([]).await;
    let agent = HttpAgent::new(&format!("{}/?key=secret", server.url)).unwrap();
    let errors = [
        read_text(agent.run(input())).await.1.unwrap_err(),
        agent.with_token("sec\nret-secret").unwrap_err(),
        HttpAgent::new("localhost:8000/?key=secret").unwrap_err(),
    ];
    assert!(!format!("{errors:?}").contains("secret"), "{errors:?}");
}

#[tokio::test]
async fn an_event_past_the_limit_is_refused() {
    let run = [started(), text("m", "fits"), text("m", &"x".repeat(500))];
    let mut limits = Limits::default();
    limits.max_event_bytes = 200;
    let server = Server::start([Reply::sse(&run), Reply::protobuf(&run)]).await;
    let agent = HttpAgent::new(&server.url).unwrap().with_limits(limits);
    for _ in 0..2 {
        let (text, end) = read_text(agent.run(input())).await;
        assert_eq!(text, "fits");
        assert!(matches!(end, Err(Error::Protocol(past)) if past.code == Code::LimitExceeded));
    }
}

#[tokio::test]
async fn a_body_held_open_after_the_run_does_not_hang_the_caller() {
    let server =
        Server::start([Reply::sse(&[started(), finished()]).held_for(Reply::sse(&[]))]).await;
    let mut events = HttpAgent::new(&server.url).unwrap().run(input());
    assert!(matches!(events.by_ref().skip(1).next().await, Some(Ok(Event::RunFinished(_)))));
    tokio::time::pause();
    assert!(events.next().await.is_none());
}

#[tokio::test]
async fn capabilities_are_read_where_a_server_has_them() {
    let declared = Reply::new(200, "application/json", r#"{"transport":{"resumable":true}}"#);
    let server = Server::start([declared, Reply::new(404, "text/plain", "")]).await;
    let ask = async |path| {
        HttpAgent::new(&format!("{}{path}", server.url)).unwrap().capabilities().await.unwrap()
    };
    assert_eq!(ask("/agents/a/").await.unwrap().transport.unwrap().resumable, Some(true));
    assert_eq!(ask("").await, None);
    assert_eq!(server.lines(), ["GET /agents/a/capabilities", "GET /agents/default/capabilities"]);
}

#[tokio::test]
async fn aborting_cancels_a_hubs_run_and_only_hangs_up_on_others() {
    let ending =
        || Reply::numbered(3, &[text("m", " and more"), ended(json!({"type": "cancelled"}))]);
    let live = || Reply::sse(&[started(), text("m", "Some")]).held_for(ending());
    let cancel = "POST /v1/threads/t/runs/hub-1/cancel";
    for (reply, held, lines) in
        [(live().by_hub(), "Some and more", &["POST /", cancel][..]), (live(), "Some", &["POST /"])]
    {
        let server = Server::start([reply, Reply::new(200, "application/json", "{}")]).await;
        let mut runner = Runner::new(HttpAgent::new(&server.url).unwrap());
        let abort = runner.abort_handle();
        let mut runner = runner.on_event(move |event| {
            if matches!(event, Event::TextMessageContent(_)) {
                abort.abort();
            }
        });
        assert!(matches!(runner.send("Go").await, Err(Error::Aborted)));
        assert_eq!(runner.messages()[1].text(), held);
        assert_eq!(server.lines(), lines);
    }
}

#[tokio::test]
async fn items_are_raw_and_tell_a_lost_connection_from_a_bad_frame() {
    let odd = Reply::new(200, "text/event-stream", "data: not  json\n\n").cut();
    let server = Server::start([odd, Reply::protobuf(&[started(), finished()]).less(1)]).await;
    let client = http_client().build().unwrap();
    let read = async || {
        items(client.get(&server.url).send().await.unwrap(), 1000).collect::<Vec<_>>().await
    };

    let [Ok(raw), Err(ItemsError::Transport(_))] = &read().await[..] else { panic!("SSE") };
    assert_eq!(raw, &["not  json"]);
    let [Ok(raw), Err(ItemsError::Violation(cut))] = &read().await[..] else { panic!("protobuf") };
    assert_eq!((raw, cut.code), (&vec![started().to_string().into()], Code::Truncated));
}
