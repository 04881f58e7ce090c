//! Two nodes on one database, where each request goes to the node that does not have the run.
//! Deaths and outages under load are the fault harness's.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::follow::{FOLLOW, after_runs};
use crate::support::database::{new_database, psql};
use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Tab, Upstream, Viewer, Worker, eventually, runbus};

const RUN: &str = "/v1/threads/t/runs/r";

pub fn nodes(config: &str) -> (HubProcess, HubProcess, String) {
    let url = new_database();
    let config = format!("store = \"{url}\"\n{config}");
    (HubProcess::start(&config), HubProcess::start(&config), url)
}

pub fn text(delta: &str) -> Value {
    json!({"hook": "text", "delta": delta})
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_node_joins_repeats_supersedes_and_deletes() {
    let mut upstream = Upstream::start().await;
    let (a, b, url) = nodes(&upstream.table("default", ""));
    let mut first = a.run("/", &input("t", "r", "Hi")).await;
    let call = upstream.next().await.begin("One ");
    first.until_text("One ").await;

    assert_eq!(b.get("/v1/threads/t").await.ok()["messages"][1]["content"], "One ");
    let mut joined = b.watch("/v1/threads/t/events").await;
    let repeated = b.run("/", &input("t", "r", "Hi")).await;
    assert_eq!(repeated.location(), first.location());
    assert_eq!(
        b.post("/v1/threads/t/runs/other/events", text("x")).await.refusal(),
        (409, "thread_busy")
    );
    call.send([say("m", "two")]);
    joined.until_text("One two").await;

    let second = b.run("/", &input("t", "r2", "Again")).await;
    let next = upstream.next().await.begin("Three");
    for viewer in [first, joined, repeated] {
        let seen = viewer.all().await;
        assert_eq!((&*seen.text(), &*seen.ending()), ("One two", "cancelled"));
    }
    drop(second);
    b.send(TOKEN, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    next.dropped().await;
    assert_eq!(a.get("/v1/threads/t").await.status, 404);
    let left = "SELECT (SELECT count(*) FROM runbus.homes) + (SELECT count(*) FROM runbus.slots)";
    eventually("nothing is left held", async || psql(&url, left) == "0").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn one_thread_has_one_run_and_the_hubs_limit_holds_under_a_burst() {
    let upstream = Upstream::start().await;
    let (a, b, _) = nodes(&format!(
        "[limits]\nmax_concurrent_runs = 4\n{}",
        upstream.table("default", "on_busy_thread = \"reject\"")
    ));
    for (same_thread, admitted, refusal) in [(true, 1, 409), (false, 3, 429)] {
        let start = |nth: usize| {
            let body = input(
                &if same_thread { "t".into() } else { format!("t{nth}") },
                &format!("r{nth}"),
                "Hi",
            );
            [&a, &b][nth % 2].request(TOKEN, "POST", "/", &body).send()
        };
        let replies = futures::future::join_all((0..16).map(start)).await;
        let mut statuses: Vec<u16> =
            replies.into_iter().map(|reply| reply.unwrap().status().as_u16()).collect();
        statuses.sort();
        assert_eq!(statuses, [vec![200; admitted], vec![refusal; 16 - admitted]].concat());
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_remote_run_is_read_once_and_a_node_that_stops_hands_it_over() {
    let (mut a, b, url) = nodes("");
    a.post(&format!("{RUN}/events?offset=0"), text("0")).await.ok();
    let mut viewers = Vec::new();
    for _ in 0..20 {
        viewers.push(b.watch(&format!("{RUN}/events")).await);
    }
    for offset in 1..=5 {
        b.post(&format!("{RUN}/events?offset={offset}"), text(&offset.to_string())).await.ok();
        psql(
            &url,
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE '%-listener'",
        );
    }
    for viewer in &mut viewers {
        viewer.until_text("012345").await;
    }
    assert_eq!(b.metric("runbus_mirrored_batches_total").await, 5.0);

    a.signal(Signal::TERM);
    assert!(a.exit_status().await.success());
    assert_eq!(psql(&url, "SELECT count(*) FROM runbus.nodes"), "1");
    let last = json!([text("5"), text("6"), {"hook": "done"}]);
    for _ in 0..2 {
        assert_eq!(
            b.post(&format!("{RUN}/events?offset=5"), last.clone()).await.ok()["nextOffset"],
            8
        );
    }
    for viewer in viewers {
        let seen = viewer.all().await;
        assert_eq!(
            (&*seen.text(), seen.transcript()["messages"].as_array().unwrap().len()),
            ("0123456", 1)
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_viewer_on_a_slow_node_gets_the_end_of_a_run_that_has_been_compacted() {
    let (a, b, url) = nodes("");
    a.post(&format!("{RUN}/events"), text("One ")).await.ok();
    let mut viewer = b.watch(&format!("{RUN}/events")).await;
    viewer.until_text("One ").await;

    b.signal(Signal::STOP);
    a.post(&format!("{RUN}/events"), json!([text("two"), {"hook": "done"}])).await.ok();
    let left = "SELECT count(*) FROM runbus.batches";
    eventually("the run is compacted", async || psql(&url, left) == "0").await;
    b.signal(Signal::CONT);
    let seen = viewer.all().await;
    assert_eq!((&*seen.text(), &*seen.ending()), ("One two", "success"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tokens_and_tenants_change_on_every_node_at_once() {
    let (a, b, _) = nodes("");
    a.send(TOKEN, "PUT", "/v1/tenants/acme", json!({})).await.ok();
    let made = b.post("/v1/tokens", json!({"tenant": "acme"})).await.ok();
    let token = made["token"].as_str().unwrap();
    a.send(token, "POST", &format!("{RUN}/events"), text("Hi")).await.ok();
    let ticket = a.send(token, "POST", "/v1/threads/t/ticket", Value::Null).await.ok();
    let viewer = Viewer::of(
        b.bare("GET", &format!("{RUN}/events?ticket={}", ticket["ticket"].as_str().unwrap())),
    )
    .await;

    b.send(TOKEN, "PATCH", "/v1/tenants/acme", json!({"suspended": true})).await.ok();
    assert_eq!(a.send(token, "GET", RUN, Value::Null).await.refusal(), (403, "tenant_suspended"));
    viewer.all().await;
    a.send(TOKEN, "PATCH", "/v1/tenants/acme", json!({"suspended": false})).await.ok();
    assert_eq!(b.send(token, "GET", RUN, Value::Null).await.ok()["status"], "cancelled");
    a.send(TOKEN, "DELETE", &format!("/v1/tokens/{}", made["id"].as_str().unwrap()), Value::Null)
        .await
        .ok();
    assert_eq!(b.send(token, "GET", RUN, Value::Null).await.status, 401);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_worker_serves_any_nodes_runs_and_may_come_back_through_another() {
    let (a, b, _) = nodes("[agents.default]\nkind = \"worker\"\nreconnect_grace = \"5m\"");
    assert_eq!(b.post("/", input("t", "r", "Hi")).await.refusal(), (503, "no_worker"));
    let mut worker = Worker::join(&a, TOKEN, json!({"capacity": 1})).await;
    // The thread's owner is the node that has no worker.
    b.post("/v1/threads/t/runs/published/events", text("Earlier")).await.ok();
    let mut viewer = b.run("/", &input("t", "r", "Hi")).await;
    let run = worker.start().await;
    assert_eq!(b.post("/", input("u", "r", "Hi")).await.refusal(), (429, "too_many_runs"));
    worker.text(&run, 0, &["1"], false).await;
    viewer.until_text("1").await;
    drop(worker);

    let mut worker = Worker::join(&b, TOKEN, json!({"runs": {run.as_str().unwrap(): 0}})).await;
    b.post(&format!("{RUN}/steer"), json!({"content": "!"})).await.ok();
    assert_eq!(worker.expect("steer").await["message"]["content"], "!");
    worker.text(&run, 0, &["1", "2"], true).await;
    worker.expect("stop").await;
    let seen = viewer.all().await;
    assert_eq!((&*seen.text(), &*seen.ending()), ("1!2", "success"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_worker_finds_its_runs_from_a_node_that_only_remembers_it() {
    let (a, b, _) = nodes("[agents.default]\nkind = \"worker\"\nreconnect_grace = \"5m\"");
    drop(Worker::join(&a, TOKEN, json!({"capacity": 0})).await);
    let mut worker = Worker::join(&b, TOKEN, json!({})).await;
    let viewer = b.run("/", &input("t", "r", "Hi")).await;
    let run = worker.start().await;
    drop(worker);

    let mut worker = Worker::join(&a, TOKEN, json!({"runs": {run.as_str().unwrap(): 0}})).await;
    worker.text(&run, 0, &["Back"], true).await;
    let seen = viewer.all().await;
    assert_eq!((&*seen.text(), &*seen.ending()), ("Back", "success"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_start_that_is_refused_cancels_nothing_at_an_owner_that_has_no_worker() {
    let (a, b, _) = nodes(
        "[agents.default]\nkind = \"worker\"\nmax_concurrent_runs = 1\n[limits]\nmax_thread_bytes = 2000",
    );
    b.post(&format!("{RUN}/events"), text("Live")).await.ok();
    let is_refused = async |refusal| {
        for node in [&a, &b] {
            assert_eq!(node.post("/", input("t", "next", "Hi")).await.refusal(), refusal);
            assert_eq!(node.get(RUN).await.ok()["status"], "running");
        }
    };
    is_refused((503, "no_worker")).await;
    let mut worker = Worker::join(&a, TOKEN, json!({"capacity": 1})).await;
    let too_large = a.post("/", input("t", "next", &"x".repeat(3000))).await;
    assert_eq!(too_large.refusal(), (413, "too_large"));
    let _other = a.run("/", &input("u", "r", "Hi")).await;
    worker.start().await;
    is_refused((429, "too_many_runs")).await;
    // There is a worker with room, and the agent's own limit is in the way.
    let _second = Worker::join(&a, TOKEN, json!({"worker": "second"})).await;
    is_refused((429, "too_many_runs")).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_run_that_cannot_be_recovered_ends_and_frees_its_thread() {
    let (a, b, url) = nodes("");
    a.post("/", input("t", "earlier", "Hi")).await.ok();
    let before = a.get("/v1/threads/t").await.ok()["messages"].clone();
    a.post(&format!("{RUN}/events"), text("One")).await.ok();
    let viewer = b.watch(&format!("{RUN}/events")).await;
    psql(
        &url,
        "INSERT INTO runbus.attachments SELECT id, 'input', 'damage' FROM runbus.runs WHERE run_id = 'r'",
    );
    a.signal(Signal::TERM);

    let seen = viewer.all().await;
    assert_eq!((&*seen.text(), &*seen.ending()), ("One", "internal_error"));
    let run = b.get(RUN).await.ok();
    assert_eq!((&run["status"], &run["nextOffset"]), (&json!("failed"), &json!(1)));
    assert_eq!(b.get("/v1/threads/t").await.ok()["messages"], before);
    assert_eq!(b.run("/", &input("t", "later", "Hi")).await.all().await.ending(), "success");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_console_link_that_reaches_two_nodes_at_once_signs_in_one_browser_at_most() {
    let (a, b, url) = nodes("");
    let code = a.banner.split("/console#code=").nth(1).unwrap().lines().next().unwrap();
    let redeem = |node: &HubProcess| {
        Reply::of(node.bare("POST", "/v1/session/link").body(json!({"code": code}).to_string()))
    };
    // Neither node's commit is made until both have found the link unused.
    let waiting = "FROM pg_locks WHERE NOT granted AND relation = 'runbus.commits'::regclass";
    let gate = format!(
        "LOCK runbus.commits; DO $$ BEGIN FOR turn IN 1..6000 LOOP
             EXIT WHEN (SELECT count(*) {waiting}) = 2; PERFORM pg_sleep(0.01);
         END LOOP; END $$"
    );
    let database = url.clone();
    let gate = tokio::task::spawn_blocking(move || psql(&database, &gate));
    let held = "SELECT count(*) FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation = 'runbus.commits'::regclass
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    eventually("commits are held up", async || psql(&url, held) == "1").await;
    let (one, other) = tokio::join!(redeem(&a), redeem(&b));
    gate.await.unwrap();
    assert!(
        [&one, &other].iter().any(|reply| reply.refusal() == (401, "expired")),
        "{one:?} {other:?}"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_viewer_on_another_node_keeps_a_run_from_being_cancelled() {
    let mut upstream = Upstream::start().await;
    let (a, b, url) =
        nodes(&upstream.table("default", "on_disconnect = \"cancel\"\ndisconnect_grace = \"2s\""));
    let starter = a.run("/", &input("t", "r", "Hi")).await;
    let call = upstream.next().await.begin("One");
    let remote = b.watch(&format!("{RUN}/events")).await;
    drop(starter);
    // Twice the grace: nothing is waited for, and what must not happen is given its time.
    tokio::time::sleep(Duration::from_secs(4)).await;
    assert_eq!(a.get(RUN).await.ok()["status"], "running");
    // For as long again and more, no node hears of another.
    let outage = move || psql(&url, "LOCK runbus.nodes; SELECT pg_sleep(5)");
    tokio::task::spawn_blocking(outage).await.unwrap();
    assert_eq!(a.get(RUN).await.ok()["status"], "running");
    drop(remote);
    call.dropped().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_migrated_hub_has_its_history_and_tokens_and_carries_its_runs_on() {
    let mut hub = HubProcess::start("");
    let url = new_database();
    let token = hub.token(json!({})).await;
    hub.post("/", input("old", "r", "Hi")).await.ok();
    hub.post(&format!("{RUN}/events"), text("One ")).await.ok();
    let history = async |hub: &HubProcess| {
        (hub.get("/v1/threads/old/export").await.text, hub.get("/v1/totals").await.json)
    };
    let before = history(&hub).await;
    let migrate = |hub: &HubProcess| {
        runbus().args(["migrate", "--store", &url]).current_dir(&hub.directory).output().unwrap()
    };
    assert!(String::from_utf8_lossy(&migrate(&hub).stderr).contains("another hub is using"));
    hub.kill();
    assert!(migrate(&hub).status.success());

    let node = HubProcess::start(&format!("store = \"{url}\""));
    assert_eq!(history(&node).await, before);
    node.send(
        &token,
        "POST",
        &format!("{RUN}/events?offset=1"),
        json!([text("two"), {"hook": "done"}]),
    )
    .await
    .ok();
    assert_eq!(node.get("/v1/threads/t").await.ok()["messages"][0]["content"], "One two");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_follower_sees_the_runs_and_switches_of_another_node_and_search_finds_them() {
    let (a, b, _) = nodes("");
    let mut tab = Tab::default();
    tab.say(&a, "one").await;
    let mut follower = b.watch(FOLLOW).await;
    tab.say(&a, "two").await;
    let two = json!(["one", "You said: one", "two", "You said: two"]);
    assert_eq!(after_runs(&mut follower, 2).await, two);
    tab.cut_to(2).say(&b, "other").await;
    assert_eq!(after_runs(&mut follower, 3).await[2], "other");
    a.send(TOKEN, "PATCH", "/v1/threads/t", json!({"head": 3})).await.ok();
    assert_eq!(after_runs(&mut follower, 4).await, two);

    let found = b.get("/v1/threads?search=Other+said").await.ok();
    assert_eq!(column(&found["threads"], "threadId"), json!(["t"]));
    a.send(TOKEN, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    assert!(!follower.all().await.is_cut);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn forwarded_headers_reach_the_threads_owner_and_cannot_be_read_in_the_database() {
    const SECRET: &str = "a-users-own-credential";
    let mut upstream = Upstream::start().await;
    let (a, b, url) = nodes(&upstream.table("default", "forward_headers = [\"x-api-key\"]"));
    psql(
        &url,
        "CREATE TABLE kept (body bytea);
         CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO public.kept VALUES (new.body); RETURN NULL;
         END $$;
         CREATE TRIGGER kept AFTER INSERT ON runbus.letters FOR EACH ROW EXECUTE FUNCTION keep()",
    );
    let _first = a.run("/", &input("t", "r", "Hi")).await;
    let _call = upstream.next().await.begin("One");
    let request = b.request(TOKEN, "POST", "/", &input("t", "r2", "Again"));
    let _second = Viewer::of(request.header("x-api-key", SECRET)).await;
    assert_eq!(upstream.next().await.headers["x-api-key"], SECRET);

    let letters = psql(&url, "SELECT convert_from(body, 'UTF8') FROM kept");
    let sealed = "SELECT decode(convert_from(body, 'UTF8')::json #>> '{Request,body,sealed_headers}', 'base64') FROM kept";
    let sealed = psql(&url, &format!("SELECT encode(it, 'escape') FROM ({sealed}) AS sealed (it)"));
    assert!(sealed.len() > SECRET.len(), "{letters}");
    assert!(!letters.contains(SECRET) && !sealed.contains(SECRET));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_a_tenant_stores_through_one_node_counts_on_another() {
    let token = "t".repeat(40);
    let (a, b, _) =
        nodes(&format!("[tenants.acme]\ntoken = \"{token}\"\nmax_stored_bytes = 50000"));
    a.send(&token, "POST", &format!("{RUN}/events"), text(&"x".repeat(60_000))).await.ok();
    eventually("the other node has counted", async || {
        let reply = b.send(&token, "POST", "/v1/threads/u/runs/r/events", json!([])).await;
        reply.refusal().1 == "storage_full"
    })
    .await;
}
