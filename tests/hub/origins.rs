//! Where a request may come from: through a proxy, or from a page that sends credentials.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{HubProcess, Reply, TOKEN};

const APP: &str = "https://app.example";

#[tokio::test]
async fn without_auth_nothing_gets_in_through_a_proxy() {
    let hub = HubProcess::start_with("trusted_proxies = [\"127.0.0.1\"]", |command| {
        command.arg("--no-auth");
    });
    Reply::of(hub.bare("GET", "/v1/threads").header("x-request-id", "1")).await.ok();
    for name in [
        "forwarded",
        "x-forwarded-for",
        "x-forwarded-proto",
        "x-forwarded-host",
        "x-real-ip",
        "via",
        "cf-connecting-ip",
        "true-client-ip",
    ] {
        for path in ["/v1/threads", "/console", "/copilotkit/info"] {
            let reply = Reply::of(hub.bare("GET", path).header(name, "127.0.0.1")).await;
            assert!(reply.status == 403 && reply.text.contains(name), "{reply:?}");
        }
    }

    let address = hub.url.trim_start_matches("http://");
    let as_nginx =
        format!("GET /v1/threads HTTP/1.0\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
    socket.write_all(as_nginx.as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.0 403"), "{answer}");
}

#[tokio::test]
async fn only_an_origin_that_is_named_may_send_credentials() {
    let stranger = "https://other.example";
    for (listed, origin, allowed, with_credentials) in [
        (format!("[{APP:?}]"), APP, Some(APP), Some("true")),
        (format!("[{APP:?}]"), stranger, None, None),
        ("\"*\"".into(), APP, Some("*"), None),
        ("\"*\"".into(), "*", Some("*"), None),
        (format!("[\"*\", {APP:?}]"), APP, Some(APP), Some("true")),
        (format!("[\"*\", {APP:?}]"), stranger, Some("*"), None),
    ] {
        let hub = HubProcess::start(&format!("cors_origins = {listed}"));
        for request in [
            hub.bare("OPTIONS", "/").header("access-control-request-method", "POST"),
            hub.bare("GET", "/v1/runs").bearer_auth(TOKEN),
            hub.bare("GET", "/v1/runs"),
        ] {
            let reply = Reply::of(request.header("origin", origin)).await;
            let said = |name| reply.headers.get(name).map(|value| value.to_str().unwrap());
            assert_eq!(
                (said("access-control-allow-origin"), said("access-control-allow-credentials")),
                (allowed, with_credentials),
                "{origin} with {listed}"
            );
            assert!(allowed.is_none() || said("vary").unwrap().contains("Origin"));
        }
    }
}

#[tokio::test]
async fn a_page_of_another_origin_cannot_replace_or_remove_the_consoles_cookie() {
    let hub = HubProcess::start(&format!("cors_origins = [{APP:?}]"));
    let cookie_name = async |method, origin, site| {
        let request = hub.bare(method, "/v1/session").bearer_auth(TOKEN);
        let reply =
            Reply::of(request.header("origin", origin).header("sec-fetch-site", site)).await;
        reply.headers["set-cookie"].to_str().unwrap().split('=').next().unwrap().to_owned()
    };
    let consoles = cookie_name("POST", "https://hub.app.example", "same-origin").await;
    for method in ["POST", "DELETE"] {
        assert_ne!(cookie_name(method, APP, "same-site").await, consoles);
    }
}
