//! Upstreams that are down, or answer with something other than a plain event stream.

use std::convert::Infallible;
use std::io::Write;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{any, post};
use flate2::write::GzEncoder;
use futures::{FutureExt, StreamExt, stream};
use serde_json::Value;
use tokio::net::TcpSocket;

use crate::support::events::*;
use crate::support::{HubProcess, Seen};

/// The URL of a server with these routes, with no slash at its end.
async fn serve(routes: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

fn hub_for(url: &str) -> HubProcess {
    HubProcess::start(&format!(
        "[agents.default]\nkind = \"upstream\"\nurl = \"{url}\"\nheaders = {{ X-Key = \"the-agents-key\" }}"
    ))
}

async fn run_on(hub: &HubProcess) -> Seen {
    hub.run("/", &input("t", "r", "hi")).await.all().await
}

fn frames(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("data: {event}\n\n")).collect()
}

/// An agent that says the key and the message that it was sent.
async fn repeat(headers: HeaderMap, body: Bytes) -> String {
    let sent: Value = serde_json::from_slice(&body).unwrap();
    let said = sent["messages"][0]["content"].as_str().unwrap();
    frames(whole_run("t", "r", &format!("{} {said}", headers["x-key"].to_str().unwrap())))
}

#[tokio::test]
async fn only_a_307_or_308_to_the_same_origin_is_followed() {
    let elsewhere = serve(Router::new().route("/agent", any(repeat))).await + "/agent";
    for (status, location, is_followed) in [
        (307, "/agent", true),
        (308, "/agent", true),
        (302, "/agent", false),
        (307, "/agent/", false),
        (307, &elsewhere, false),
    ] {
        let redirect = (StatusCode::from_u16(status).unwrap(), [("location", location.to_owned())]);
        let routes = Router::new().route("/agent/", post(redirect)).route("/agent", any(repeat));
        let seen = run_on(&hub_for(&(serve(routes).await + "/agent/"))).await;
        if is_followed {
            assert_eq!((&*seen.text(), &*seen.ending()), ("the-agents-key hi", "success"));
        } else {
            assert_eq!(seen.ending(), "agent_unavailable");
            let message = seen.last()["message"].to_string();
            assert!(message.contains(&format!("HTTP {status}")), "{location}: {message}");
        }
    }
}

#[tokio::test]
async fn gzip_is_not_asked_for_and_is_read_as_it_comes() {
    let answer = async |headers: HeaderMap| {
        let asked_for = headers["accept-encoding"].to_str().unwrap();
        let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::default());
        let events = frames([started("t", "r"), open("m"), say("m", asked_for), say("m", ".")]);
        packer.write_all(events.as_bytes()).and_then(|()| packer.flush()).unwrap();
        let start = stream::iter([Ok::<_, Infallible>(packer.get_ref().clone())]);
        let headers = [("content-type", "text/event-stream"), ("content-encoding", "gzip")];
        (headers, Body::from_stream(start.chain(stream::pending())))
    };
    let hub = hub_for(&serve(Router::new().route("/", post(answer))).await);
    let mut viewer = hub.run("/", &input("t", "r", "hi")).await;
    assert_eq!(viewer.until_text(".").await.text(), "identity.");
}

#[tokio::test]
async fn a_reply_that_is_no_stream_is_named_and_only_the_log_quotes_it() {
    let sse = "text/event-stream";
    for (media_type, encoding, body, named) in [
        ("text/html; charset=utf-8", "identity", "<h1>private the-agents-key</h1>", "text/html"),
        ("application/json", "identity", r#"{"private":"the-agents-key"}"#, "application/json"),
        (sse, "identity", "{\"private\":\"the-agents-key\"}\n", "JSON that has no `data:` lines"),
        (sse, "br", "private the-agents-key", "the encoding br"),
    ] {
        let reply = ([("content-type", media_type), ("content-encoding", encoding)], body);
        let hub = hub_for(&serve(Router::new().route("/", post(reply))).await);
        let seen = run_on(&hub).await;
        assert_eq!(seen.ending(), "agent_unavailable");
        assert!(seen.last()["message"].as_str().unwrap().contains(named), "{seen:?}");
        assert!(!format!("{seen:?}").contains("private"));
        assert!(hub.log().contains("private") && !hub.log().contains("the-agents-key"));
    }
    let cut_off = ([("content-type", sse)], ": ping\n\n");
    let hub = hub_for(&serve(Router::new().route("/", post(cut_off))).await);
    assert_eq!(run_on(&hub).await.ending(), "stream_truncated");
}

/// A socket that has its port and does not listen yet, so that connections to it are refused.
fn refusing_socket() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    (socket, url)
}

#[tokio::test]
async fn an_upstream_that_is_down_is_waited_for_and_a_stop_ends_the_wait() {
    let (socket, url) = refusing_socket();
    let hub = hub_for(&url);
    let waiting = hub.run("/", &input("t", "r", "hi")).await;
    let stopped = hub.run("/", &input("other", "r", "hi")).await;
    tokio::time::sleep(Duration::from_millis(150)).await;
    hub.post("/v1/threads/other/runs/r/cancel", Value::Null).await.ok();
    assert_eq!(stopped.all().await.ending(), "cancelled");

    let routes = Router::new().route("/", post(repeat));
    tokio::spawn(axum::serve(socket.listen(8).unwrap(), routes).into_future());
    assert_eq!(waiting.all().await.text(), "the-agents-key hi");
}

#[tokio::test]
async fn a_run_that_may_have_reached_its_upstream_is_not_posted_again() {
    let (socket, url) = refusing_socket();
    let listener = socket.listen(8).unwrap();
    let hub = hub_for(&url);
    let viewer = hub.run("/", &input("t", "r", "hi")).await;
    let (connection, _) = listener.accept().await.unwrap();
    connection.readable().await.unwrap();
    drop(connection);
    assert_eq!(viewer.all().await.ending(), "agent_disconnected");
    assert!(listener.accept().now_or_never().is_none());
}
