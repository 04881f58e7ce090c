use std::time::Duration;

use runbus_client::{Agent, Error, HttpAgent};
use serde_json::{Value, json};

use crate::script::*;

const EVENTS: &str = "GET /v1/threads/t/runs/hub-1/events";

fn run() -> [Value; 5] {
    [started(), text("m", "one "), text("m", "two "), text("m", "three"), finished()]
}

async fn assert_whole(agent: HttpAgent) {
    let (text, end) = read_text(agent.run(input())).await;
    assert_eq!((&*text, end.ok()), ("one two three", Some(())));
}

#[tokio::test]
async fn a_broken_stream_goes_on_after_the_last_whole_event() {
    let server = Server::start([
        Reply::sse(&run()[..3]).less(10).by_hub().cut(),
        Reply::new(503, "text/plain", "draining"),
        Reply::numbered(3, &run()[2..4]).less(10),
        Reply::numbered(4, &run()[3..]),
    ])
    .await;
    assert_whole(HttpAgent::new(&server.url).unwrap().with_token("k").unwrap()).await;

    assert_eq!(server.lines(), ["POST /", EVENTS, EVENTS, EVENTS]);
    let requests = server.requests();
    let ids: Vec<_> = requests.iter().map(|request| request.header("last-event-id")).collect();
    assert_eq!(ids, [None, Some("2"), Some("2"), Some("3")]);
    assert!(requests.iter().all(|request| request.header("authorization") == Some("Bearer k")));
}

#[tokio::test]
async fn a_stream_broken_before_its_first_event_starts_over() {
    let server = Server::start([Reply::sse(&[]).by_hub().cut(), Reply::sse(&run())]).await;
    assert_whole(HttpAgent::new(&server.url).unwrap()).await;
    assert_eq!(server.requests()[1].header("last-event-id"), None);
}

#[tokio::test]
async fn protobuf_is_read_again_and_nothing_is_repeated() {
    let mut run = run().to_vec();
    run.insert(1, json!({"type": "HAS_AN_ID_AND_NO_FRAME"}));
    let server = Server::start([
        Reply::protobuf(&run[..5]).less(2).by_hub().cut(),
        Reply::protobuf(&run[..3]).cut(),
        Reply::protobuf(&run),
    ])
    .await;
    assert_whole(HttpAgent::new(&server.url).unwrap().with_protobuf()).await;
    assert!(server.requests().iter().all(|request| request.header("last-event-id").is_none()));
}

#[tokio::test]
async fn a_break_after_the_last_event_is_no_failure() {
    let no_more = Reply::new(204, "text/plain", "");
    let server = Server::start([Reply::sse(&run()).by_hub().cut(), no_more]).await;
    assert_whole(HttpAgent::new(&server.url).unwrap()).await;
}

#[tokio::test]
async fn reconnecting_stays_on_the_server_and_prefix_that_were_given() {
    let other = Server::start([]).await;
    let location = format!("{}/v1/threads/a%2Fb/runs/hub-1", other.url);
    let first = Reply::sse(&run()[..2]).header("content-location", &location).cut();
    let server = Server::start([first, Reply::numbered(3, &run()[2..])]).await;
    assert_whole(HttpAgent::new(&format!("{}/hub/agents/a", server.url)).unwrap()).await;
    assert_eq!(server.lines()[1], "GET /hub/v1/threads/a%2Fb/runs/hub-1/events");
    assert!(other.lines().is_empty());
}

#[tokio::test]
async fn a_hub_that_cannot_go_on_is_not_asked_again() {
    for status in [204, 401, 404, 409] {
        let first = Reply::sse(&run()[..2]).by_hub().cut();
        let server = Server::start([first, Reply::new(status, "text/plain", "")]).await;
        let (_, end) = read_text(HttpAgent::new(&server.url).unwrap().run(input())).await;
        assert!(matches!(end, Err(Error::Transport(_))), "{status}");
        assert_eq!(server.lines().len(), 2);
    }
}

#[tokio::test]
async fn trying_stops_when_the_window_has_passed() {
    for (window, requests) in [(Duration::ZERO, 1..=1), (Duration::from_millis(300), 1..=5)] {
        let server = Server::start([Reply::sse(&run()[..2]).by_hub().cut()]).await;
        let agent = HttpAgent::new(&server.url).unwrap().with_reconnect_window(window);
        let (text, end) = read_text(agent.run(input())).await;
        assert!(text == "one " && end.unwrap_err().is_retryable());
        assert!(requests.contains(&server.lines().len()));
    }
}

#[tokio::test]
async fn attaching_to_a_run_escapes_its_ids_and_reconnects() {
    let server =
        Server::start([Reply::sse(&run()[..2]).cut(), Reply::numbered(3, &run()[2..])]).await;
    let agent = HttpAgent::new(&format!("{}/agents/a", server.url)).unwrap();
    let (text, end) = read_text(agent.attach_run("a/b?", "r 1")).await;
    assert_eq!((&*text, end.ok()), ("one two three", Some(())));
    assert_eq!(server.lines(), ["GET /v1/threads/a%2Fb%3F/runs/r%201/events"; 2]);
}
