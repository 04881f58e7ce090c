//! Erasing a user, and the webhook that is told of it.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::cluster::nodes;
use crate::support::events::*;
use crate::support::{HubProcess, JWT_SECRET, TOKEN, Upstream, Viewer, eventually};
use crate::usage::{rows, spend, tokens};
use crate::user_limits::{acme, user};
use crate::webhooks::{Receiver, SECRET};

const NAME: &str = "ada-lovelace-1815";
const PATH: &str = "/v1/users/ada-lovelace-1815";

fn config(receiver: &Receiver, upstream: &Upstream) -> String {
    let (allowed, _) = receiver.url.split_once('?').unwrap();
    format!(
        "allowed_webhooks = [\"{allowed}\"]\n{}",
        upstream.table("default", "thread_per_branch = true")
    )
}

/// Makes the tenant `acme` through the API, and gives its token.
async fn make_acme(hub: &HubProcess, receiver: &Receiver) -> String {
    let settings =
        json!({"jwt": {"secret": JWT_SECRET}, "webhook": {"url": receiver.url, "secret": SECRET}});
    hub.send(TOKEN, "PUT", "/v1/tenants/acme", settings).await.ok();
    hub.token(json!({"tenant": "acme", "scopes": ["read", "run", "admin"]})).await
}

async fn next_erasure(receiver: &mut Receiver) -> Value {
    loop {
        let mut notice = receiver.accept().await;
        if notice["type"] == "user.erased" {
            return notice["data"].take();
        }
    }
}

/// Gives the user an archived, a deleted and a live thread with two branches, and erases them.
async fn erases_a_user([a, b]: [&HubProcess; 2], upstream: &mut Upstream, receiver: &mut Receiver) {
    let admin = make_acme(a, receiver).await;
    let ada = user(NAME);
    let mut given = Vec::new();
    for thread in ["archived", "deleted"] {
        given.push(spend(a, upstream, &ada, thread, tokens("m", 7, 3)).await);
    }
    spend(a, upstream, &user("bob"), "bobs", tokens("m", 1, 0)).await;
    a.send(&ada, "PATCH", "/v1/threads/archived", json!({"archived": true})).await.ok();
    a.send(&ada, "DELETE", "/v1/threads/deleted", Value::Null).await.ok();
    a.send(&admin, "PUT", PATH, json!({"limits": {"maxTokensPerDay": 500}})).await.ok();
    let first = Viewer::of(a.request(&ada, "POST", "/", &input("live", "r", "my xylophone"))).await;
    given.push(upstream.next().await.answer("Fine")["threadId"].clone());
    first.all().await;
    let edit = with(
        input("live", "r", &format!("my xylophone {}", noise(1, 100_000))),
        json!({"runId": "edit"}),
    );
    let _edited = a.request(&ada, "POST", "/", &edit).send().await.unwrap();
    let call = upstream.next().await.begin("Half");
    given.push(call.input["threadId"].clone());
    let found = async || {
        column(
            &b.send(&admin, "GET", "/v1/threads?search=xylophone", Value::Null).await.ok()["threads"],
            "threadId",
        )
    };
    assert_eq!(found().await, json!(["live"]));

    let erased = b.send(&admin, "DELETE", PATH, Value::Null).await.ok();
    call.dropped().await;
    let ids = |list: &Value| {
        list.as_array().unwrap().iter().map(Value::to_string).collect::<BTreeSet<_>>()
    };
    assert_eq!(ids(&column(&erased["agentThreads"], "threadId")), ids(&given.into()));
    assert_eq!(
        (&erased["threads"], erased["agentThreads"].as_array().unwrap().len()),
        (&json!(2), 4)
    );
    let told = json!({"tenant": "acme", "user": NAME, "agentThreads": erased["agentThreads"], "last": true});
    assert_eq!(next_erasure(receiver).await, told);
    assert_eq!(found().await, json!([]));
    let left = a.send(&admin, "GET", "/v1/threads?archived=all", Value::Null).await.ok();
    assert_eq!(column(&left["threads"], "threadId"), json!(["bobs"]));
    assert_eq!(
        column(&a.send(&admin, "GET", "/v1/users", Value::Null).await.ok()["users"], "user"),
        json!(["bob"])
    );
    assert_eq!(
        rows(a, &admin, "groupBy=user", &["user", "runs", "totalTokens"]).await,
        json!([[null, 4, 20], ["bob", 1, 1]])
    );
    assert_eq!(
        b.send(&admin, "DELETE", PATH, Value::Null).await.ok(),
        json!({"tenant": "acme", "threads": 0, "agentThreads": []})
    );
    next_erasure(receiver).await;
}

#[tokio::test]
async fn nothing_of_an_erased_user_is_left_on_disk() {
    let mut upstream = Upstream::start().await;
    let mut receiver = Receiver::start().await;
    let hub = HubProcess::start(&config(&receiver, &upstream));
    erases_a_user([&hub, &hub], &mut upstream, &mut receiver).await;
    eventually("the name and the text are gone", async || {
        !hub.has_on_disk(NAME) && !hub.has_on_disk("xylophone")
    })
    .await;
    assert!(hub.has_on_disk("bobs"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_user_is_erased_through_another_node() {
    let mut upstream = Upstream::start().await;
    let mut receiver = Receiver::start().await;
    let (a, b, _) = nodes(&config(&receiver, &upstream));
    erases_a_user([&a, &b], &mut upstream, &mut receiver).await;
}

#[tokio::test]
async fn a_block_outlasts_the_erasure_and_its_notice_a_crash() {
    let mut upstream = Upstream::start().await;
    let mut receiver = Receiver::start().await;
    let mut hub = HubProcess::start(&config(&receiver, &upstream));
    let admin = make_acme(&hub, &receiver).await;
    let given = spend(&hub, &mut upstream, &user(NAME), "t", Value::Null).await;
    receiver.accept().await;
    hub.send(&admin, "PUT", PATH, json!({"blocked": true})).await.ok();
    hub.send(&admin, "DELETE", PATH, Value::Null).await.ok();
    receiver.refuse(503).await;
    hub.crash_and_restart();

    assert_eq!(
        next_erasure(&mut receiver).await["agentThreads"],
        json!([{"agent": "default", "threadId": given}])
    );
    assert_eq!(
        hub.send(&user(NAME), "GET", "/v1/threads", Value::Null).await.refusal(),
        (403, "user_blocked")
    );
    assert_eq!(hub.send(&admin, "GET", "/v1/users", Value::Null).await.ok()["users"], json!([]));
}

#[tokio::test]
async fn the_name_of_a_user_with_limits_leaves_the_disk_without_a_webhook_too() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(&acme(&upstream, ""));
    spend(&hub, &mut upstream, &user(NAME), "t", Value::Null).await;
    hub.send("acme", "PUT", PATH, json!({"limits": {"maxTokensPerDay": 500}})).await.ok();
    hub.send("acme", "DELETE", PATH, Value::Null).await.ok();
    eventually("the name is gone", async || !hub.has_on_disk(NAME)).await;
}

#[tokio::test]
async fn an_upload_that_began_before_the_erasure_adds_nothing_after_it() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(&acme(&upstream, ""));
    spend(&hub, &mut upstream, &user(NAME), "t", Value::Null).await;
    let export = hub.send("acme", "GET", "/v1/threads/t/export", Value::Null).await.text;
    let start = input("new", "r", "Hi").to_string();
    for (path, body) in [("/v1/threads?threadId=copy", export), ("/", start)] {
        let mut socket = TcpStream::connect(hub.url.trim_start_matches("http://")).unwrap();
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer acme\r\nX-Runbus-User: {NAME}\r\nContent-Length: {}\r\nExpect: 100-continue\r\n\r\n",
            body.len()
        );
        socket.write_all(head.as_bytes()).unwrap();
        let lines = BufReader::new(socket.try_clone().unwrap()).lines().map(Result::unwrap);
        let mut statuses = lines.filter(|line| line.starts_with("HTTP/"));
        assert_eq!(statuses.next().unwrap(), "HTTP/1.1 100 Continue");
        hub.send("acme", "DELETE", PATH, Value::Null).await.ok();
        socket.write_all(body.as_bytes()).unwrap();
        assert_eq!(statuses.next().unwrap(), "HTTP/1.1 401 Unauthorized", "{path}");
    }
    assert_eq!(hub.send("acme", "GET", "/v1/users", Value::Null).await.ok()["users"], json!([]));
}

#[tokio::test]
async fn the_users_of_a_tenant_that_has_left_the_config_file_can_be_erased() {
    let mut upstream = Upstream::start().await;
    let mut hub = HubProcess::start(&acme(&upstream, ""));
    spend(&hub, &mut upstream, &user(NAME), "t", tokens("m", 7, 3)).await;
    hub.send("acme", "DELETE", "/v1/threads/t", Value::Null).await.ok();
    std::fs::write(hub.directory.path().join("runbus.toml"), "").unwrap();
    hub.crash_and_restart();
    hub.send(TOKEN, "DELETE", "/v1/tenants/acme", Value::Null).await.ok();
    assert_eq!(rows(&hub, TOKEN, "tenant=acme&groupBy=user", &["user"]).await, json!([[null]]));
    assert_eq!(hub.get("/v1/usage?tenant=Acme").await.refusal(), (404, "unknown_tenant"));
}

#[tokio::test]
async fn an_erased_tenant_waits_for_its_webhook_and_its_usage_stays_without_names() {
    let mut upstream = Upstream::start().await;
    let mut receiver = Receiver::start().await;
    let hub = HubProcess::start(&config(&receiver, &upstream));
    let admin = make_acme(&hub, &receiver).await;
    let given = spend(&hub, &mut upstream, &user(NAME), "t", tokens("m", 7, 3)).await;
    hub.send(&admin, "PUT", PATH, json!({"blocked": true})).await.ok();
    let erase = async || hub.send(TOKEN, "DELETE", "/v1/tenants/acme", Value::Null).await;
    assert_eq!(erase().await.refusal(), (409, "notices_pending"));
    assert_eq!(next_erasure(&mut receiver).await["agentThreads"][0]["threadId"], given);
    erase().await.ok();
    assert_eq!(
        rows(&hub, TOKEN, "tenant=acme&groupBy=user", &["user", "totalTokens"]).await,
        json!([[null, 10]])
    );
    make_acme(&hub, &receiver).await;
    assert_eq!(
        hub.send(&user(NAME), "GET", "/v1/users", Value::Null).await.ok()["users"][0]["blocked"],
        false
    );
}

#[tokio::test]
async fn the_api_takes_a_webhook_only_at_an_allowed_address_and_never_shows_it() {
    let receiver = Receiver::start().await;
    let hub = HubProcess::start(&config(&receiver, &Upstream::start().await));
    make_acme(&hub, &receiver).await;
    let shown = hub.get("/v1/tenants/acme").await.ok()["webhook"].clone();
    assert_eq!(shown, json!({"url": "(hidden)", "secret": "(hidden)"}));
    for (webhook, cause) in [
        (json!({"url": receiver.url.replace("/hook/", "/other/")}), "allowed_webhooks"),
        (json!({"url": "hooks.example.com"}), "http://"),
        (json!({"secret": "short"}), "whsec_"),
        (json!({"secrets": [SECRET]}), "secrets"),
        (shown, "whsec_"),
    ] {
        let reply = hub.send(TOKEN, "PATCH", "/v1/tenants/acme", json!({"webhook": webhook})).await;
        assert!(reply.status == 400 && reply.text.contains(cause), "{}", reply.text);
    }
    let removed = hub.send(TOKEN, "PATCH", "/v1/tenants/acme", json!({"webhook": null})).await.ok();
    assert_eq!(removed["webhook"], Value::Null);
}

#[tokio::test]
async fn a_webhook_of_the_api_is_not_redirected_out_of_the_allowed_addresses() {
    let mut upstream = Upstream::start().await;
    let mut receiver = Receiver::start().await;
    receiver.url = receiver.url.replace("/hook/", "/moved");
    let hub = HubProcess::start(&config(&receiver, &upstream));
    make_acme(&hub, &receiver).await;
    spend(&hub, &mut upstream, &user(NAME), "t", Value::Null).await;
    eventually("the post fails", async || hub.log().contains("HTTP 307")).await;
}
