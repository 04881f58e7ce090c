//! What an end user can see and set on every route, and what an agent remembers of them.

use runbus::protocol::protobuf;
use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Upstream, Viewer, exchange, jwt, users_of};

const RUN: &str = "/v1/threads/t/runs/r";

async fn hub_with(settings: &str) -> (HubProcess, Upstream, String) {
    let upstream = Upstream::start().await;
    let tables = upstream.table("other", "") + &upstream.table("default", settings);
    (HubProcess::start(&(users_of("default") + &tables)), upstream, user("ada"))
}

fn user(name: &str) -> String {
    jwt(json!({"tenant": "default", "sub": name}))
}

/// Every route that gives something of the run `r` or its thread, with what it gives `credential`.
async fn read_everything(hub: &HubProcess, credential: &str) -> Vec<(String, String)> {
    let of_run = ["", "/events", "/log", "/input", "/snapshot"].map(|rest| format!("{RUN}{rest}"));
    let of_thread = ["", "/events", "/export"].map(|rest| format!("/v1/threads/t{rest}"));
    let of_copilotkit = ["events", "state"].map(|rest| format!("/copilotkit/threads/t/{rest}"));
    let reads = of_run.into_iter().chain(of_thread).chain(of_copilotkit).chain(["/v1/runs".into()]);
    let mut requests: Vec<_> = reads.map(|path| ("GET", path, Value::Null)).collect();
    requests.push(("POST", format!("{RUN}/cancel"), Value::Null));
    requests.push(("POST", "/copilotkit/agent/default/connect".into(), input("t", "join", "")));
    let mut replies = Vec::new();
    for (method, path, body) in requests {
        let reply = hub.send(credential, method, &path, body).await;
        assert_eq!(reply.status, 200, "{path}");
        replies.push((path, reply.text));
    }
    replies
}

async fn assert_nowhere(hub: &HubProcess, credential: &str, secret: &str) {
    for (path, text) in read_everything(hub, credential).await {
        assert!(!text.contains(secret), "{path} gave {text}");
    }
}

fn debugging_and_failing() -> Vec<Value> {
    vec![
        json!({"type": "RAW", "event": "SECRET prompt"}),
        with(open("m"), json!({"rawEvent": "SECRET prompt"})),
        say("m", "Half"),
        json!({"type": "CUSTOM", "name": "runbus.mcp", "value": "SECRET prompt"}),
        json!({"type": "CUSTOM", "name": "on_interrupt", "value": "Go on?", "rawEvent": "SECRET prompt"}),
        json!({"type": "CUSTOM", "name": "hook_error", "value": "SECRET key"}),
        json!({"type": "error", "errorText": "SECRET key"}),
        json!({"type": "STEP_FINISHED", "stepName": "SECRET key"}),
        json!({"type": "SUBAGENT_STARTED", "subagentRunId": "s", "name": "helper"}),
        json!({"type": "SUBAGENT_ERROR", "subagentRunId": "s", "message": "SECRET key"}),
        json!({"type": "RUN_ERROR", "code": "quota", "message": "SECRET key", "stack": "SECRET key"}),
    ]
}

#[tokio::test]
async fn debug_events_and_the_text_of_errors_reach_no_end_user() {
    let (hub, mut upstream, ada) = hub_with("").await;
    let (_, seen) =
        exchange(&hub, &mut upstream, &ada, &input("t", "r", "hi"), debugging_and_failing()).await;
    assert!(!format!("{seen:?}").contains("SECRET"), "{seen:?}");
    assert_eq!((seen.text(), seen.ending()), ("Half".into(), "quota".into()));
    let record = hub.get(RUN).await.ok();
    assert!(seen.last()["message"].as_str().unwrap().contains(record["id"].as_str().unwrap()));
    assert_nowhere(&hub, &ada, "SECRET").await;

    let ticket = hub.send(&ada, "POST", "/v1/threads/t/ticket", Value::Null).await.ok();
    let by_ticket =
        hub.bare("GET", &format!("{RUN}/events?ticket={}", ticket["ticket"].as_str().unwrap()));
    let log = hub.request(TOKEN, "GET", &format!("{RUN}/log"), &Value::Null);
    for request in [by_ticket, log.header("x-runbus-user", "ada")] {
        let text = Reply::of(request).await.text;
        assert!(text.contains("Half") && !text.contains("SECRET"), "{text}");
    }
    assert_eq!(record["error"]["message"], "SECRET key");
    assert_eq!(hub.get(&format!("{RUN}/events")).await.text.matches("SECRET").count(), 9);
}

#[tokio::test]
async fn a_published_run_hides_the_same() {
    let (hub, _upstream, ada) = hub_with("").await;
    let events = [vec![started("t", "r")], debugging_and_failing()].concat();
    let publish = hub.request(TOKEN, "POST", &format!("{RUN}/events"), &events.into());
    Reply::of(publish.header("x-runbus-user", "ada")).await.ok();
    assert_nowhere(&hub, &ada, "SECRET").await;
}

#[tokio::test]
async fn an_agents_settings_open_each_by_itself() {
    for (setting, shown, count, hidden) in
        [("raw_events", "prompt", 4, "key"), ("error_text", "key", 5, "prompt")]
    {
        let (hub, mut upstream, ada) = hub_with(&format!("end_users.{setting} = true")).await;
        let (_, seen) =
            exchange(&hub, &mut upstream, &ada, &input("t", "r", "hi"), debugging_and_failing())
                .await;
        assert_eq!(
            format!("{seen:?}").matches(&format!("SECRET {shown}")).count(),
            count,
            "{setting}"
        );
        assert_nowhere(&hub, &ada, &format!("SECRET {hidden}")).await;
    }
}

#[tokio::test]
async fn protobuf_has_a_frame_for_each_event_also_a_hidden_one() {
    let (hub, mut upstream, ada) = hub_with("").await;
    exchange(&hub, &mut upstream, &ada, &input("t", "r", "hi"), debugging_and_failing()).await;
    let request = hub.request(&ada, "GET", &format!("{RUN}/events?after=1"), &Value::Null);
    let reply = request.header("accept", protobuf::MEDIA_TYPE).send().await.unwrap();
    let mut events = Vec::new();
    protobuf::Decoder::new(1 << 20).push(&reply.bytes().await.unwrap(), &mut events).unwrap();
    assert_eq!(json!(events.len() + 1), hub.get(RUN).await.ok()["lastSeq"]);
    assert!(!events.concat().contains("SECRET"));
}

fn with_state(run: &str, state: Value) -> Value {
    with(input("t", run, "hi"), json!({"state": state}))
}

#[tokio::test]
async fn an_end_user_sees_and_sets_only_the_named_keys_of_the_state() {
    let (hub, mut upstream, ada) = hub_with("end_users.state_keys = [\"todos\"]").await;
    let patch = |operation: Value| json!({"type": "STATE_DELTA", "delta": [operation]});
    let events = vec![
        json!({"type": "STATE_SNAPSHOT", "snapshot": {"todos": [], "role": "SECRET", "draft": "milk"}}),
        patch(json!({"op": "replace", "path": "/role", "value": "SECRET guest"})),
        patch(json!({"op": "move", "from": "/draft", "path": "/todos/0"})),
        patch(json!({"op": "add", "path": "/todos/-", "value": "tea"})),
        json!({"hook": "done"}),
    ];
    let forged = with_state("r", json!({"todos": ["own"], "role": "admin"}));
    let (heard, seen) = exchange(&hub, &mut upstream, &ada, &forged, events).await;
    assert_eq!(heard["state"], json!({"todos": ["own"]}));
    assert_eq!(seen.transcript()["state"], json!({"todos": ["milk", "tea"]}));
    assert_nowhere(&hub, &ada, "SECRET").await;

    // Neither another agent of the thread nor a published run is a way round.
    let forged = with_state("r", json!({"todos": [], "role": "admin"}));
    let viewer = Viewer::of(hub.request(&ada, "POST", "/agents/other", &forged)).await;
    assert_eq!(
        upstream.next().await.answer("ok")["state"],
        json!({"todos": [], "role": "SECRET guest"})
    );
    viewer.all().await;
    assert_nowhere(&hub, &ada, "SECRET").await;
    let publisher = jwt(json!({"tenant": "default", "scope": "publish"}));
    let state = json!({"hook": "state", "state": {"role": "admin"}});
    assert_eq!(
        hub.send(&publisher, "POST", "/v1/threads/t/runs/p/events", state).await.status,
        403
    );
    assert_eq!(hub.get("/v1/threads/t").await.ok()["state"]["role"], "SECRET guest");
}

#[tokio::test]
async fn private_state_stays_hidden_when_its_agent_is_no_longer_served() {
    let (mut hub, mut upstream, ada) = hub_with("end_users.state_keys = [\"todos\"]").await;
    let state = json!({"hook": "state", "state": {"todos": ["tea"], "role": "SECRET"}});
    exchange(&hub, &mut upstream, &ada, &input("t", "r", "hi"), vec![state]).await;
    let renamed = users_of("default") + &upstream.table("renamed", "");
    std::fs::write(hub.directory.path().join("runbus.toml"), renamed).unwrap();
    hub.crash_and_restart();
    assert_nowhere(&hub, &ada, "SECRET").await;
    let thread = hub.send(&ada, "GET", "/v1/threads/t", Value::Null).await.ok();
    assert_eq!(thread["state"], json!({"todos": ["tea"]}));
}

#[tokio::test]
async fn an_errors_text_is_hidden_also_where_it_stands_in_the_code() {
    let (hub, mut upstream, ada) = hub_with("").await;
    let error = json!({"type": "RUN_ERROR", "message": "failed", "code": {"detail": "SECRET key"}});
    exchange(&hub, &mut upstream, &ada, &input("t", "r", "hi"), vec![error]).await;
    assert_nowhere(&hub, &ada, "SECRET").await;
    assert!(hub.get(RUN).await.text.contains("SECRET"));
}

#[tokio::test]
async fn state_that_an_end_user_could_set_before_does_not_become_the_agents() {
    let (hub, mut upstream, ada) = hub_with("end_users.state_keys = []").await;
    let forged = with_state("first", json!({"role": "admin"}));
    let viewer = Viewer::of(hub.request(&ada, "POST", "/agents/other", &forged)).await;
    upstream.next().await.answer("ok");
    viewer.all().await;
    let (heard, _) = exchange(&hub, &mut upstream, &ada, &with_state("r", json!({})), vec![]).await;
    assert_eq!(heard["state"], json!({}));
}

#[tokio::test]
async fn no_thread_has_the_id_by_which_an_agent_knew_a_deleted_one() {
    let (mut hub, mut upstream, ada) = hub_with("").await;
    let mut ids = Vec::new();
    for credential in [TOKEN, &ada, &user("bob"), TOKEN, TOKEN] {
        let asking = |run| input("t", &format!("{run}-{}", ids.len()), "hi");
        let (first, seen) = exchange(&hub, &mut upstream, credential, &asking("r"), vec![]).await;
        assert_eq!(seen.events()[0]["threadId"], "t");
        hub.crash_and_restart();
        let sneaky = with(asking("r2"), json!({"THREADID": "another"}));
        let (second, _) = exchange(&hub, &mut upstream, credential, &sneaky, vec![]).await;
        assert_eq!((&second["threadId"], &second["THREADID"]), (&first["threadId"], &Value::Null));
        assert!(!ids.contains(&first["threadId"]), "{ids:?}");
        ids.push(first["threadId"].clone());
        hub.send(credential, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    }
    assert_eq!(ids[0], "t");
}

#[tokio::test]
async fn a_users_import_does_not_meet_the_memory_of_the_thread_that_was_exported() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(&(users_of("acme") + &upstream.table("default", "")));
    let ada = jwt(json!({}));
    let bob = jwt(json!({"sub": "bob", "scope": "run publish"}));
    let (adas, _) = exchange(&hub, &mut upstream, &ada, &input("t", "r", "hi"), vec![]).await;
    let export = hub.send(&ada, "GET", "/v1/threads/t/export", Value::Null).await.text;
    hub.send(&ada, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    Reply::of(hub.bare("POST", "/v1/threads").bearer_auth(&bob).body(export)).await.ok();
    let (bobs, _) = exchange(&hub, &mut upstream, &bob, &input("t", "r2", "hi"), vec![]).await;
    assert_ne!(bobs["threadId"], adas["threadId"]);
}
