//! The usage ledger, and the operator's view into a tenant.

use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Upstream, Viewer, eventually};
use crate::user_limits::{acme, user};

pub fn tokens(model: &str, input: u64, output: u64) -> Value {
    json!([{"model": model, "inputTokens": input, "outputTokens": output}])
}

/// One run of the agent `default` that reports `usage`. Gives the thread id that the agent got.
pub async fn spend(
    hub: &HubProcess,
    upstream: &mut Upstream,
    credential: &str,
    thread: &str,
    usage: Value,
) -> Value {
    let run = uuid::Uuid::new_v4().to_string();
    let viewer = Viewer::of(hub.request(credential, "POST", "/", &input(thread, &run, "Hi"))).await;
    let call = upstream.next().await;
    let reported = if usage.is_null() { json!({}) } else { json!({"usage": usage}) };
    call.send([call.started(), with(call.finished(), reported)]);
    let given = call.input["threadId"].clone();
    drop(call);
    assert_eq!(viewer.all().await.last()["type"], "RUN_FINISHED");
    given
}

/// The `columns` of each row that `query` gives.
pub async fn rows(hub: &HubProcess, credential: &str, query: &str, columns: &[&str]) -> Value {
    let report = hub.send(credential, "GET", &format!("/v1/usage?{query}"), Value::Null).await.ok();
    let pick = |row: &Value| columns.iter().map(|name| row[name].clone()).collect::<Value>();
    report["rows"].as_array().unwrap().iter().map(pick).collect()
}

const RUNS_AND_TOKENS: [&str; 3] = ["runs", "unknownRuns", "totalTokens"];

#[tokio::test]
async fn usage_is_grouped_filtered_and_kept_to_its_caller() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(&acme(&upstream, ""));
    spend(&hub, &mut upstream, &user("ada"), "a", tokens("small", 7, 3)).await;
    spend(&hub, &mut upstream, &user("ada"), "a", Value::Null).await;
    let between = jiff::Timestamp::now() + jiff::SignedDuration::from_millis(1);
    eventually("a millisecond passes", async || jiff::Timestamp::now() > between).await;
    spend(&hub, &mut upstream, &user("bob"), "b", tokens("large", 70, 30)).await;
    spend(&hub, &mut upstream, TOKEN, "own", tokens("small", 1, 1)).await;

    let columns = ["user", "model", "runs", "unknownRuns", "totalTokens"];
    let all =
        json!([["ada", null, 1, 1, 0], ["ada", "small", 1, 0, 10], ["bob", "large", 1, 0, 100]]);
    assert_eq!(rows(&hub, "acme", "groupBy=User,+model,user,", &columns).await, all);
    assert_eq!(rows(&hub, TOKEN, "groupBy=user,model&tenant=acme", &columns).await, all);
    for (credential, query, expected) in [
        ("acme", format!("until={between}"), json!([[2, 1, 10]])),
        ("acme", format!("since={between}"), json!([[1, 0, 100]])),
        ("acme", "since=2001-01-01&until=2001-02-01".into(), json!([[0, 0, 0]])),
        ("acme", "model=small&agent=default".into(), json!([[1, 0, 10]])),
        ("acme", "groupBy=user&orderBy=tokens&limit=1&offset=1".into(), json!([[2, 1, 10]])),
        ("acme", "groupBy=tenant".into(), json!([[3, 1, 110]])),
        (&user("bob"), "groupBy=tenant".into(), json!([[1, 0, 100]])),
        (&user("bob"), "user=ada".into(), json!([])),
        (TOKEN, "groupBy=tenant".into(), json!([[3, 1, 110], [1, 0, 2]])),
        (TOKEN, String::new(), json!([[1, 0, 2]])),
    ] {
        assert_eq!(rows(&hub, credential, &query, &RUNS_AND_TOKENS).await, expected, "{query}");
    }
    let labels = "tenant=\"acme\",agent=\"default\"";
    assert_eq!(hub.metric(&format!("runbus_tokens_total{{{labels},kind=\"input\"}}")).await, 77.0);
    assert_eq!(
        hub.metric(&format!("runbus_tenant_runs_total{{{labels},status=\"finished\"}}")).await,
        3.0
    );
}

#[tokio::test]
async fn a_run_counts_once_however_it_ends_and_an_import_not_at_all() {
    let mut upstream = Upstream::start().await;
    let mut hub = HubProcess::start(&upstream.table("default", ""));
    let cut_off = hub.run("/", &input("cut", "r", "Hi")).await;
    let _unfinished = upstream.next().await.begin("Half");
    let _repeat = hub.run("/", &input("cut", "r", "Hi")).await;
    // This agent keeps its connection, so the log is still open at the crash.
    let mut lingering = hub.run("/", &input("ended", "r", "Hi")).await;
    let call = upstream.next().await;
    call.send([call.started(), with(call.finished(), json!({"usage": tokens("m", 5, 5)}))]);
    lingering.until(|seen| seen.frames.len() == 2).await;
    let done =
        json!([{"hook": "text", "delta": "Hi"}, {"hook": "done", "usage": tokens("m", 1, 0)}]);
    for _retry in 0..2 {
        hub.post("/v1/threads/published/runs/r/events?offset=0", done.clone()).await.ok();
    }
    for _ in 0..2 {
        hub.crash_and_restart();
        assert_eq!(rows(&hub, TOKEN, "", &RUNS_AND_TOKENS).await, json!([[3, 1, 11]]));
    }
    drop(cut_off);

    let export = hub.get("/v1/threads/ended/export").await.text;
    Reply::of(hub.bare("POST", "/v1/threads?threadId=copy").bearer_auth(TOKEN).body(export))
        .await
        .ok();
    hub.send(TOKEN, "DELETE", "/v1/threads/ended", Value::Null).await.ok();
    assert_eq!(rows(&hub, TOKEN, "", &RUNS_AND_TOKENS).await, json!([[3, 1, 11]]));
}

#[tokio::test]
async fn langchains_raw_events_count_unless_the_last_event_has_the_tokens() {
    let (hub, mut upstream) = crate::support::relay("").await;
    let tokens_of_call =
        json!({"input_tokens": 10, "output_tokens": 2, "input_token_details": {"cache_read": 4}});
    let raw = |name: &str, output: Value| json!({"type": "RAW", "event": {"event": name, "data": {"output": output}, "metadata": {"ls_model_name": "m"}}});
    let calls = [
        raw("on_chat_model_end", json!({"usage_metadata": tokens_of_call})),
        raw("on_chat_model_end", json!({"kwargs": {"usage_metadata": tokens_of_call}})),
        raw(
            "on_chain_end",
            json!({"usage_metadata": tokens_of_call, "content": "on_chat_model_end"}),
        ),
    ];
    for (thread, reported, expected) in [
        ("silent", Some(json!({})), json!([["m", 24, 8]])),
        ("cancelled", None, json!([["m", 48, 16]])),
        ("reporting", Some(json!({"usage": tokens("m", 1, 0)})), json!([["m", 49, 16]])),
    ] {
        let mut viewer = hub.run("/", &input(thread, "r", "Hi")).await;
        let call = upstream.next().await;
        call.send([call.started()]).send(calls.clone());
        viewer.until(|seen| seen.frames.len() == 4).await;
        match reported {
            Some(reported) => drop(call.send([with(call.finished(), reported)])),
            None => drop(
                hub.post(&format!("/v1/threads/{thread}/runs/r/cancel"), Value::Null).await.ok(),
            ),
        }
        drop(call);
        viewer.all().await;
        assert_eq!(
            rows(&hub, TOKEN, "groupBy=model", &["model", "totalTokens", "cachedInputTokens"])
                .await,
            expected
        );
    }
}

#[tokio::test]
async fn a_name_stays_text_in_a_spreadsheet() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(&acme(&upstream, ""));
    spend(&hub, &mut upstream, &user("=1+1;@a"), "a", tokens("a,\"b\"\nc", 7, 3)).await;
    let expected = "user,model,runs,unknownRuns,inputTokens,outputTokens,totalTokens,cachedInputTokens,cacheWriteInputTokens,reasoningTokens\n\
        '=1+1;'@a,\"a,\"\"b\"\"\nc\",1,0,7,3,10,0,0,0\n";
    let request = |query| {
        hub.request("acme", "GET", &format!("/v1/usage?groupBy=user,model{query}"), &Value::Null)
    };
    for request in [request("&format=CSV"), request("").header("accept", "text/csv")] {
        let reply = Reply::of(request).await;
        assert_eq!(
            (&*reply.text, reply.headers["content-type"].to_str().unwrap()),
            (expected, "text/csv; charset=utf-8")
        );
    }
}

#[tokio::test]
async fn a_wrong_query_names_its_cause() {
    let hub = HubProcess::start(&acme(&Upstream::start().await, ""));
    for (query, status, cause) in [
        ("groupBy=week", 400, "it takes user, agent"),
        ("groupby=user", 400, "no query parameter"),
        ("since=yesterday", 400, "since must look like 2030-01-31"),
        ("since=2030-02-01&until=2030-01-01", 400, "later than until"),
        ("format=xml", 400, "json or csv"),
        ("orderBy=name", 400, "orderBy"),
        ("limit=0", 400, "from 1 to 100000"),
        ("user=", 400, "must not be empty"),
        ("tenant=default", 403, "operator"),
    ] {
        let reply = hub.send("acme", "GET", &format!("/v1/usage?{query}"), Value::Null).await;
        assert!(reply.status == status && reply.text.contains(cause), "{query}: {}", reply.text);
    }
}

#[tokio::test]
async fn the_operator_finds_why_a_users_run_failed_and_nobody_else_can_look() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(&acme(&upstream, ""));
    let viewer = Viewer::of(hub.request(&user("ada"), "POST", "/", &input("t", "r", "Hi"))).await;
    let call = upstream.next().await;
    call.send([
        call.started(),
        json!({"type": "RUN_ERROR", "code": "no_credit", "message": "key sk-1 is spent"}),
    ]);
    let given = call.input["threadId"].clone();
    drop(call);
    viewer.all().await;
    let line = hub.log().lines().find(|line| line.contains("run failed")).unwrap().to_owned();
    assert!(
        line.contains(r#"tenant="acme" user="ada" agent="default""#)
            && line.contains(r#"code="no_credit""#),
        "{line}"
    );
    assert!(!hub.log().contains("sk-1"));

    let visit = async |credential: &str, tenant: &str, method: &str, path: &str| {
        Reply::of(
            hub.request(credential, method, path, &Value::Null)
                .header("x-runbus-as-tenant", tenant),
        )
        .await
    };
    let failed = visit(TOKEN, "acme", "GET", "/v1/runs?user=ada&status=failed").await.ok();
    assert_eq!(
        (&failed["runs"][0]["error"]["message"], &failed["runs"][0]["agentThreadId"]),
        (&json!("key sk-1 is spent"), &given)
    );
    assert_eq!(
        visit(&user("ada"), "acme", "GET", "/v1/runs").await.ok()["runs"][0]["agentThreadId"],
        Value::Null
    );
    let reader = hub.token(json!({"scopes": ["read"]})).await;
    for (credential, tenant, method, path, refusal) in [
        ("acme", "default", "GET", "/v1/runs", (403, "forbidden")),
        (&reader, "acme", "GET", "/v1/runs", (403, "forbidden")),
        (TOKEN, "nobody", "GET", "/v1/runs", (404, "unknown_tenant")),
        (TOKEN, "acme", "POST", "/", (403, "forbidden")),
        (TOKEN, "acme", "GET", "/v1/tenants", (403, "forbidden")),
        (TOKEN, "acme", "POST", "/v1/threads/t/ticket", (400, "invalid_input")),
        (TOKEN, "acme", "POST", "/v1/session", (400, "invalid_input")),
    ] {
        assert_eq!(visit(credential, tenant, method, path).await.refusal(), refusal, "{path}");
    }
}
