//! A whole session, with a dialect that uses every part of the trait.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use actix_web::body::{BoxBody, MessageBody};
use actix_web::test::TestRequest;
use actix_web::{FromRequest, HttpResponse, web};
use bytes::Bytes;
use runbus_bus::{Caller, Hub, Limits};
use runbus_protocol::dialect::Dialect;
use runbus_protocol::sse::Frames;
use runbus_store::Sqlite;

use crate::auth::{Access, AuthMode, Authenticator};
use crate::request::{ApiSettings, Body, Request};

/// Sends the id of each event, and panics at an event that says "panic".
struct Ids;

impl Dialect for Ids {
    fn media_type(&self) -> &'static str {
        "text/plain"
    }

    fn headers(&self) -> &[(&'static str, &'static str)] {
        &[("x-dialect", "ids")]
    }

    fn keep_alive(&self) -> Bytes {
        ".".into()
    }

    fn begin(&mut self) -> Bytes {
        "[".into()
    }

    fn render(&mut self, frames: Frames) -> Bytes {
        assert!(frames.iter().all(|frame| !frame.json.contains("panic")));
        let ids = frames.iter().filter_map(|frame| frame.seq);
        ids.map(|id| id.to_string()).collect::<String>().into()
    }

    fn finish(&mut self) -> Bytes {
        "]".into()
    }
}

async fn publish(hub: &Hub, hook: &'static str) {
    let mut publisher = hub.publisher("t", "r", None);
    publisher.send(vec![hook.into()]).await.unwrap();
    publisher.finish().await.unwrap();
}

/// Starts a hub with a live run of three events, and a session that watches it.
async fn watch_live_run() -> (Hub, HttpResponse) {
    let mut limits = Limits::default();
    limits.keep_alive_interval = Duration::from_millis(30);
    let hub = Hub::builder(Sqlite::temporary().unwrap()).limits(limits).start().unwrap();
    publish(&hub, r#"{"hook":"text","delta":"Hi"}"#).await;

    let mode = AuthMode::Host(Arc::new(|_| Some(Caller::default())));
    let authenticator = Arc::new(Authenticator::new(&hub, mode, Vec::new()));
    let http = TestRequest::default().to_http_request();
    let request = Request {
        hub: hub.clone(),
        principal: authenticator.admit(&http, Access::ReadOrTicket).await.unwrap(),
        settings: Arc::new(ApiSettings {
            authenticator,
            public_prefix: "".into(),
            make_upstream: None,
            owns_os_threads: false,
        }),
        body: Body::new(&http, web::Payload::extract(&http).await.unwrap()),
        http,
        pattern: "/",
        is_strict: false,
        merge_window: None,
    };
    let subscription = hub.subscribe("t", "r", 0).await.unwrap();
    let response = super::respond(&request, HttpResponse::Ok(), subscription, Box::new(Ids));
    (hub, response)
}

/// Reads up to `last`, and returns what came without its keep-alives.
async fn read_until(body: &mut BoxBody, last: &str) -> String {
    let mut text = String::new();
    while !text.contains(last) {
        let piece = poll_fn(|task| Pin::new(&mut *body).poll_next(task)).await;
        text += str::from_utf8(&piece.unwrap().unwrap()).unwrap();
    }
    text.replace('.', "")
}

#[actix_web::test]
async fn a_dialect_decides_the_headers_the_opening_the_keep_alive_and_the_ending() {
    let (hub, response) = watch_live_run().await;
    assert_eq!(response.headers().get("content-type").unwrap(), "text/plain");
    assert_eq!(response.headers().get("x-dialect").unwrap(), "ids");
    let mut body = response.into_body();
    assert_eq!(read_until(&mut body, "3.").await, "[123");

    publish(&hub, r#"{"hook":"done"}"#).await;
    assert_eq!(read_until(&mut body, "]").await, "45]");
    assert_eq!(actix_web::body::to_bytes(body).await.unwrap(), "");
    hub.shutdown().await;
}

#[actix_web::test]
async fn a_panic_in_a_dialect_breaks_the_connection_and_leaves_the_run_alone() {
    let (hub, response) = watch_live_run().await;
    publish(&hub, r#"{"hook":"text","delta":"panic"}"#).await;
    assert!(actix_web::body::to_bytes(response.into_body()).await.is_err());

    publish(&hub, r#"{"hook":"done"}"#).await;
    assert_eq!(hub.run("t", "r").await.unwrap().last_seq, 6);
    hub.shutdown().await;
}
