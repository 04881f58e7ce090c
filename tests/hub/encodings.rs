//! Request bodies that are compressed, or in an encoding that the hub does not read.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures::SinkExt;
use reqwest::RequestBuilder;
use serde_json::json;

use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Viewer};

const EVENTS: &str = "/v1/threads/t/runs/r/events";

fn gzip(text: impl ToString) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.to_string().as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn post(hub: &HubProcess, path: &str, encoding: &str) -> RequestBuilder {
    hub.bare("POST", path).bearer_auth(TOKEN).header("content-encoding", encoding)
}

fn post_lines(hub: &HubProcess) -> RequestBuilder {
    post(hub, EVENTS, "gzip").header("content-type", "application/x-ndjson")
}

fn line(delta: &str) -> String {
    format!("{}\n", json!({"hook": "text", "delta": delta}))
}

#[tokio::test]
async fn every_kind_of_body_may_be_gzip() {
    let hub = HubProcess::start("");
    for path in ["/", "/copilotkit/agent/default/run"] {
        let viewer = Viewer::of(post(&hub, path, "GZip").body(gzip(input("u", "r", "Hi")))).await;
        assert_eq!(viewer.all().await.text(), "You said: Hi");
    }
    let made = Reply::of(post(&hub, "/v1/tokens", "x-gzip").body(gzip(json!({"name": "n"})))).await;
    assert_eq!(made.ok()["name"], "n");
    Reply::of(post(&hub, EVENTS, "gzip").body(gzip(line("a")))).await.ok();
    let members = [gzip(line("b")), gzip(line("c"))].concat();
    assert_eq!(Reply::of(post_lines(&hub).body(members)).await.ok()["nextOffset"], 3);
    Reply::of(post(&hub, "/v1/threads/t/runs/r/cancel", "gzip")).await.ok();

    let export = gzip(hub.get("/v1/threads/t/export").await.text);
    Reply::of(post(&hub, "/v1/threads?threadId=copy", "gzip").body(export)).await.ok();
    assert_eq!(hub.get("/v1/threads/copy").await.ok()["messages"][0]["content"], "abc");
}

#[tokio::test]
async fn a_line_of_a_gzip_stream_is_shown_as_soon_as_it_is_flushed() {
    let hub = HubProcess::start("");
    hub.post(EVENTS, json!([])).await.ok();
    let mut viewer = hub.watch(EVENTS).await;
    let (mut sender, chunks) = futures::channel::mpsc::channel::<std::io::Result<Vec<u8>>>(1);
    let reply = tokio::spawn(Reply::of(post_lines(&hub).body(reqwest::Body::wrap_stream(chunks))));
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    for delta in ["one".to_owned(), "x".repeat(300_000), "two".to_owned()] {
        encoder.write_all(line(&delta).as_bytes()).and_then(|()| encoder.flush()).unwrap();
        sender.send(Ok(std::mem::take(encoder.get_mut()))).await.unwrap();
        viewer.until_text(&delta).await;
    }
    sender.send(encoder.finish()).await.unwrap();
    drop(sender);
    assert_eq!(reply.await.unwrap().ok()["nextOffset"], 3);
}

#[tokio::test]
async fn limits_count_decoded_bytes() {
    let hub = HubProcess::start("[limits]\nmax_body_bytes = 10000");
    let large = gzip(line(&"x".repeat(10_000)));
    for request in [post(&hub, "/", "gzip"), post(&hub, EVENTS, "gzip"), post_lines(&hub)] {
        assert_eq!(Reply::of(request.body(large.clone())).await.refusal(), (413, "too_large"));
    }
    let many = gzip(line(&"x".repeat(5000)).repeat(300));
    assert_eq!(Reply::of(post_lines(&hub).body(many)).await.ok()["nextOffset"], 300);
}

#[tokio::test]
async fn a_body_that_cannot_be_read_is_refused_with_its_cause() {
    let hub = HubProcess::start("");
    let whole = gzip(line("a"));
    for (encoding, body, status, cause) in [
        ("br", &*whole, 415, "br"),
        ("gzip, gzip", &whole, 415, "gzip, gzip"),
        ("identity", &whole, 415, "Content-Encoding: gzip"),
        ("identity", b"\xff\xfe{\0}\0", 415, "UTF-16"),
        ("gzip", b"{\"hook\": \"done\"}", 400, "valid gzip"),
        ("gzip", &whole[..whole.len() - 3], 400, "valid gzip"),
        ("gzip", &whole[..3], 400, "valid gzip"),
    ] {
        for path in ["/", EVENTS, "/v1/tokens"] {
            let reply = Reply::of(post(&hub, path, encoding).body(body.to_vec())).await;
            assert!(reply.status == status && reply.text.contains(cause), "{path}: {reply:?}");
            assert_eq!(reply.headers.contains_key("accept-encoding"), status == 415);
        }
    }
    assert_eq!(hub.get("/v1/runs").await.ok()["runs"], json!([]));
}
