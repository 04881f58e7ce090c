//! Listing, changing, deleting, exporting and importing threads.

use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, eventually, relay};

async fn listed(hub: &HubProcess, path: &str) -> Value {
    let page = hub.get(path).await.ok();
    column(page.get("threads").unwrap_or(&page["runs"]), "threadId")
}

async fn publish_run(hub: &HubProcess, thread: &str, query: &str) {
    hub.post(
        &format!("/v1/threads/{thread}/runs/r/events{query}"),
        json!(whole_run(thread, "r", "text")),
    )
    .await
    .ok();
}

async fn import(hub: &HubProcess, query: &str, body: &str) -> Reply {
    Reply::of(
        hub.bare("POST", &format!("/v1/threads{query}")).bearer_auth(TOKEN).body(body.to_owned()),
    )
    .await
}

#[tokio::test]
async fn lists_come_newest_first_and_are_filtered() {
    let hub = HubProcess::start("");
    publish_run(&hub, "in-project", "?project=p").await;
    hub.run("/", &input("echoed", "r", "hi")).await.all().await;
    let of_user =
        hub.request(TOKEN, "POST", "/v1/threads/of-ada/runs/r/events", &started("of-ada", "r"));
    Reply::of(of_user.header("x-runbus-user", "ada").header("x-runbus-project", "q")).await.ok();

    for list in ["/v1/threads", "/v1/runs"] {
        for (query, want) in [
            ("", json!(["of-ada", "echoed", "in-project"])),
            ("?agent=default", json!(["echoed"])),
            ("?project=p", json!(["in-project"])),
            ("?user=ada&project=q&status=running", json!(["of-ada"])),
            ("?status=finished&since=2020-01-01T01:00:00+01:00", json!(["echoed", "in-project"])),
            ("?until=2020-01-01", json!([])),
            ("?project=p'%20OR%201=1--", json!([])),
        ] {
            assert_eq!(listed(&hub, &format!("{list}{query}")).await, want, "{list}{query}");
        }
        for query in ["?status=done", "?since=yesterday", "?cursor=x", "?agnet=default"] {
            assert_eq!(
                hub.get(&format!("{list}{query}")).await.refusal(),
                (400, "invalid_input"),
                "{list}{query}"
            );
        }
    }
    assert_eq!(listed(&hub, "/v1/runs?threadId=echoed").await, json!(["echoed"]));
}

#[tokio::test]
async fn pages_hold_each_entry_once() {
    let hub = HubProcess::start("");
    let names: Vec<String> = (0..25).map(|n| format!("t{n:02}")).collect();
    // Made at once, so that many share a millisecond.
    futures::future::join_all(names.iter().map(|name| publish_run(&hub, name, ""))).await;
    for list in ["threads", "runs"] {
        let mut found = Vec::new();
        let mut query = Some(String::new());
        while let Some(cursor) = query {
            let page = hub.get(&format!("/v1/{list}?limit=4{cursor}")).await.ok();
            found.extend(
                page[list]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|entry| entry["threadId"].as_str().unwrap().to_owned()),
            );
            query = page["nextCursor"].as_str().map(|cursor| format!("&cursor={cursor}"));
        }
        found.sort();
        assert_eq!(found, names);
    }
    let page = hub.get("/v1/threads/t00/runs/r/log?after=1&limit=2").await.ok();
    assert_eq!(
        (column(&page["events"], "event"), &page["nextAfter"]),
        (json!(whole_run("t00", "r", "text")[1..3]), &json!(3))
    );
    let page = hub.get("/v1/threads/t00/runs/r/log?after=3").await.ok();
    assert_eq!((column(&page["events"], "seq"), &page["nextAfter"]), (json!([4, 5]), &Value::Null));
}

#[tokio::test]
async fn a_thread_is_renamed_archived_and_deleted_for_good() {
    let (mut hub, mut upstream) = relay("").await;
    let viewer = hub.run("/", &input("t", "r", "hi")).await;
    let call = upstream.next().await.begin("one");
    hub.send(TOKEN, "PATCH", "/v1/threads/t", json!({"name": "<b>Plans</b>"})).await.ok();
    assert_eq!(
        hub.send(TOKEN, "PATCH", "/v1/threads/t", json!({"archived": true})).await.ok()["name"],
        "<b>Plans</b>"
    );
    for (query, want) in
        [("", json!([])), ("?archived=true", json!(["t"])), ("?archived=all", json!(["t"]))]
    {
        assert_eq!(listed(&hub, &format!("/v1/threads{query}")).await, want);
    }

    assert_eq!(hub.send(TOKEN, "DELETE", "/v1/threads/t", Value::Null).await.status, 204);
    assert_eq!(viewer.all().await.ending(), "cancelled");
    call.dropped().await;
    hub.crash_and_restart();
    for path in ["/v1/threads/t", "/v1/threads/t/runs/r", "/v1/threads/t/runs/r/events"] {
        assert_eq!(hub.get(path).await.status, 404);
    }
    assert_eq!(hub.get("/v1/totals").await.ok()["storedBytes"], 0);
}

#[tokio::test]
async fn a_project_is_made_on_first_use_and_deleted_with_its_threads() {
    let hub = HubProcess::start("");
    let names: Vec<String> = (0..150).map(|n| format!("t{n}")).collect();
    futures::future::join_all(names.iter().map(|name| publish_run(&hub, name, "?project=big%2F1")))
        .await;
    hub.run("/?project=small", &input("kept", "r", "hi")).await.all().await;
    hub.run("/", &input("kept", "r2", "hi")).await.all().await;
    let projects = hub.get("/v1/projects").await.ok()["projects"].clone();
    assert_eq!(
        (column(&projects, "name"), column(&projects, "threads")),
        (json!(["big/1", "small"]), json!([150, 1]))
    );

    for status in [204, 404] {
        assert_eq!(
            hub.send(TOKEN, "DELETE", "/v1/projects/big%2F1", Value::Null).await.status,
            status
        );
    }
    assert_eq!(listed(&hub, "/v1/runs?project=small").await, json!(["kept", "kept"]));
    assert_eq!(listed(&hub, "/v1/threads").await, json!(["kept"]));
}

#[tokio::test]
async fn totals_count_what_is_stored_and_the_tokens_used() {
    let mut hub = HubProcess::start("");
    let usage = json!({"usage": [{"inputTokens": 7, "outputTokens": 3}, {"model": "other", "inputTokens": 1}]});
    hub.post(
        "/v1/threads/t/runs/r1/events",
        json!([started("t", "r1"), with(finished("t", "r1"), usage)]),
    )
    .await
    .ok();
    hub.post("/v1/threads/t/runs/r2/events", json!([started("t", "r2")])).await.ok();
    let bytes = hub.get("/v1/threads/t/runs/r1/events").await.text.len()
        + format!("id: 1\ndata: {}\n\n", started("t", "r2")).len();
    let stored = hub.get("/v1/totals").await.ok()["storedBytes"].as_u64().unwrap() as usize;
    assert!((bytes..bytes + 100).contains(&stored), "the events and an empty state take {stored}");
    let want = json!({"threads": 1, "runs": 2, "events": 3, "storedBytes": stored, "inputTokens": 8, "outputTokens": 3});
    assert_eq!(hub.get("/v1/totals").await.ok(), want);
    hub.crash_and_restart();
    assert_eq!(hub.get("/v1/totals").await.ok(), want);
}

#[tokio::test]
async fn an_export_imports_whole_into_another_hub() {
    let (hub, mut upstream) = relay("history = \"merge\"").await;
    for (run, text) in [("r1", "one"), ("r2", "two")] {
        let viewer = hub.run("/?project=p", &input("t", run, text)).await;
        let outcome = json!({"outcome": {"type": "interrupt", "interrupts": [{"id": run, "reason": "why"}]}, "usage": [{"inputTokens": 2}]});
        upstream.next().await.send([
            started("t", run),
            say(run, "never opened"),
            with(finished("t", run), outcome),
        ]);
        viewer.all().await;
    }
    hub.send(TOKEN, "PATCH", "/v1/threads/t", json!({"name": "Plans"})).await.ok();
    let export = hub.get("/v1/threads/t/export").await.text;

    let other = HubProcess::start("");
    assert_eq!(
        import(&other, "", &format!("\u{feff}{}", export.replace('\n', "\r\n\r\n"))).await.status,
        201
    );
    for path in [
        "/v1/threads/t",
        "/v1/threads/t/runs/r1/events",
        "/v1/threads/t/runs/r2/log",
        "/v1/threads/t/runs/r2/input",
    ] {
        assert_eq!(other.get(path).await.text, hub.get(path).await.text, "{path}");
    }
    let there = other.get("/v1/threads/t/runs/r1").await.ok();
    let here = hub.get("/v1/threads/t/runs/r1").await.ok();
    assert_eq!((&here["agentThreadId"], &there["agentThreadId"]), (&json!("t"), &Value::Null));
    let of_this_hub =
        json!({"id": here["id"], "nextOffset": here["nextOffset"], "agentThreadId": "t"});
    assert_eq!(with(there, of_this_hub), here);

    assert_eq!(import(&other, "", &export).await.refusal(), (409, "thread_exists"));
    import(&other, "?threadId=copy", &export).await.ok();
    assert_eq!(
        other.watch("/v1/threads/copy/runs/r1/events").await.all().await.last()["threadId"],
        "copy"
    );
}

#[tokio::test]
async fn a_damaged_export_is_refused_and_leaves_nothing() {
    let hub = HubProcess::start("");
    publish_run(&hub, "t", "").await;
    let export = hub.get("/v1/threads/t/export").await.text;
    let without =
        |word| export.lines().filter(|line| !line.contains(word)).collect::<Vec<_>>().join("\n");
    for (body, cause) in [
        (without("\"end\""), "cut off"),
        (without("TEXT_MESSAGE_START"), "line 4: TEXT_MESSAGE_CONTENT"),
        (without("RUN_FINISHED"), "no terminal event"),
        (export.replace("\"version\":2", "\"version\":9"), "not 9"),
        (started("t", "r").to_string(), "line 1: not a line of an export"),
    ] {
        let reply = import(&hub, "?threadId=copy", &body).await;
        assert!(reply.status == 400 && reply.text.contains(cause), "{reply:?}");
    }
    import(&hub, "?threadId=copy", &export).await.ok();
    assert_eq!(hub.get("/v1/totals").await.ok()["runs"], 2);
}

#[tokio::test]
async fn old_threads_are_deleted_and_their_disk_space_comes_back() {
    let mut hub = HubProcess::start("");
    // The store would pack anything that repeats.
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(1_100_000).collect();
    let filler = json!({"type": "CUSTOM", "name": "test.fill", "value": noise});
    for thread in 0..8 {
        hub.post(
            &format!("/v1/threads/t{thread}/runs/r/events"),
            json!([started("t", "r"), filler, finished("t", "r")]),
        )
        .await
        .ok();
    }
    hub.post("/v1/threads/live/runs/r/events", started("live", "r")).await.ok();
    let data = hub.directory.path().join("runbus-data");
    let on_disk = || {
        data.read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>()
    };
    assert!(on_disk() > 8_000_000);

    std::fs::write(hub.directory.path().join("runbus.toml"), "[limits]\nretention = \"1s\"")
        .unwrap();
    hub.crash_and_restart();
    // An empty store has about 1.2 MB, so this leaves no room for one filler.
    eventually("the space is back", async || on_disk() < 1_500_000).await;
    assert_eq!(listed(&hub, "/v1/threads").await, json!(["live"]));
}
