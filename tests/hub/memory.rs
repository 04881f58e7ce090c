//! The memory budget: what would not fit waits or is refused, and other tenants go on.

use futures::future::join_all;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Upstream, Viewer, eventually};

const MIB: usize = 1 << 20;
const QUIET: &str = "the-quiet-tenants-token-0123456789";

/// The smallest budget. With two tenants, each may have 2 MiB of large bodies, 6 MiB of large work,
/// and 8 MiB of all work.
fn config(more: &str) -> String {
    format!(
        "[limits]\nmax_memory_bytes = {}\nmax_thread_bytes = 99999999\n[tenants.quiet]\ntoken = \"{QUIET}\"\n{more}",
        16 * MIB
    )
}

async fn reserved(hub: &HubProcess) -> usize {
    hub.metric("runbus_memory_reserved_bytes").await as usize
}

async fn until_all_is_given_back(hub: &HubProcess) {
    eventually("nothing is reserved", async || reserved(hub).await == 0).await;
}

/// Sends the head of a request, and then neither sends nor reads anything more.
async fn stall(hub: &HubProcess, line: &str, body_bytes: usize) -> TcpStream {
    let mut connection = TcpStream::connect(hub.url.trim_start_matches("http://")).await.unwrap();
    let head = format!(
        "{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {body_bytes}\r\n\r\n"
    );
    connection.write_all(head.as_bytes()).await.unwrap();
    connection
}

async fn echo(hub: &HubProcess, token: &str, thread: &str, text: &str) -> Reply {
    hub.send(token, "POST", "/", input(thread, "r", text)).await
}

#[track_caller]
fn assert_finished(reply: &Reply) {
    assert!(reply.text.contains("RUN_FINISHED"), "{} {:.200}", reply.status, reply.text);
}

#[tokio::test]
async fn the_default_budget_is_at_most_half_of_the_machine() {
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let total_kib: f64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    let budget = HubProcess::start("").metric("runbus_memory_budget_bytes").await;
    assert!(budget > MIB as f64 && budget <= total_kib * 512.0, "{budget}");
}

#[tokio::test]
async fn a_thread_that_the_budget_could_not_work_on_is_refused() {
    let hub = HubProcess::start(&format!("limits.max_memory_bytes = {}", 16 * MIB));
    assert_eq!(
        echo(&hub, TOKEN, "t", &"word ".repeat(MIB / 2)).await.refusal(),
        (413, "too_large")
    );
}

#[tokio::test]
async fn an_input_that_is_larger_than_the_budgets_share_is_served_alone() {
    let hub = HubProcess::start(&config(""));
    let large = input("t", "r", "Hi");
    let large = with(large, json!({"forwardedProps": {"file": noise(1, 3 * MIB)}}));
    assert_finished(&hub.post("/", large).await);
    until_all_is_given_back(&hub).await;
}

#[tokio::test]
async fn a_large_body_waits_for_room_and_is_refused_without_it_while_others_are_served() {
    let hub = HubProcess::start(&config(""));
    let uploading = stall(&hub, "POST /", 2 * MIB).await;
    eventually("the upload has its room", async || reserved(&hub).await > MIB).await;

    let large = noise(1, MIB);
    let others = async {
        assert_finished(&echo(&hub, TOKEN, "small", &noise(2, 50_000)).await);
        let file = json!({"forwardedProps": {"file": &large[..MIB - 1000]}});
        assert_finished(&hub.send(QUIET, "POST", "/", with(input("t", "r", "Hi"), file)).await);
    };
    let (refused, ()) = tokio::join!(echo(&hub, TOKEN, "large", &large), others);
    assert_eq!(refused.refusal(), (503, "overloaded"));
    assert_eq!(refused.headers["retry-after"], "1");
    assert_eq!(hub.get("/v1/threads/large").await.status, 404);

    let leaving = async {
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        drop(uploading);
    };
    let file = with(input("large", "r", "Hi"), json!({"forwardedProps": {"file": large}}));
    assert_finished(&tokio::join!(hub.post("/", file), leaving).0);
    until_all_is_given_back(&hub).await;
}

#[tokio::test]
async fn the_states_of_live_runs_count_until_their_runs_end() {
    let hub = HubProcess::start(&config(""));
    let publish = async |number: u64| {
        let state = json!({"hook": "state", "state": {"document": noise(number, MIB / 2)}});
        hub.post(&format!("/v1/threads/t{number}/runs/r/events"), state).await
    };
    let mut taken = 0;
    let refused = loop {
        let reply = publish(taken).await;
        if reply.status != 200 || taken > 12 {
            break reply;
        }
        taken += 1;
    };
    assert_eq!((refused.refusal(), &refused.json["nextOffset"]), ((503, "overloaded"), &json!(0)));
    assert!(taken >= 2);
    assert_finished(&echo(&hub, QUIET, "t", "Hi").await);

    for number in 0..=taken {
        hub.post(&format!("/v1/threads/t{number}/runs/r/events"), json!({"hook": "done"}))
            .await
            .ok();
    }
    until_all_is_given_back(&hub).await;
    publish(100).await.ok();
}

#[tokio::test]
async fn a_run_that_outgrows_its_tenants_share_is_ended_and_a_small_one_is_not() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(&config(&upstream.table("default", "")));
    let small = hub.run("/", &input("small", "r", "Hi")).await;
    let small_call = upstream.next().await.begin("one ");
    drop(hub.run("/", &input("large", "r", "Hi")).await);
    let call = upstream.next().await;
    call.send([call.started(), open("m")]);
    call.send((0..120).map(|_| say("m", &"x".repeat(100_000))));

    call.dropped().await;
    let record = async || hub.get("/v1/threads/large/runs/r").await.ok();
    eventually("the run has ended", async || record().await["error"]["code"] == "overloaded").await;
    small_call.finish("two");
    assert_eq!(small.all().await.last()["type"], "RUN_FINISHED");
}

#[tokio::test]
async fn readers_that_stall_keep_to_their_tenants_share_and_a_replay_waits_for_them() {
    let hub = HubProcess::start(&config(""));
    let text = noise(1, MIB);
    hub.post("/v1/threads/t/runs/r/events", json!(whole_run("t", "r", &text))).await.ok();
    let stalled = (0..20).map(|_| stall(&hub, "GET /v1/threads/t/runs/r/events", 0));
    let stalled = join_all(stalled).await;
    eventually("the readers have filled the share", async || reserved(&hub).await > 6 * MIB).await;

    assert_eq!(hub.get("/v1/threads/t/messages").await.refusal(), (503, "overloaded"));
    assert!(reserved(&hub).await < 12 * MIB);
    assert_finished(&echo(&hub, QUIET, "t", "Hi").await);

    let replay = hub.request(TOKEN, "GET", "/v1/threads/t/runs/r/events", &json!(null));
    let replay = Viewer::of(replay).await;
    drop(stalled);
    assert_eq!(replay.all().await.text(), text);
    until_all_is_given_back(&hub).await;
}
