//! What a released hub stored opens whole. `tests/released` has the data of hubs that were killed.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::database::new_database;
use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Upstream, Viewer, in_seconds, jwt_with};
use crate::usage::rows;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/81c74d1");

/// The released runs reported no tokens, so this gives some to those of one thread.
const ADD_USAGE: &str = r#"UPDATE runs SET usage = '[{"model":"small","inputTokens":1,"outputTokens":2},
    {"model":"large","totalTokens":30},{"model":"small","inputTokens":6},{"model":"a\u0000"}]' WHERE thread_id = 'plain'"#;

/// What the released hub said that it held in `store`.
fn saved_in(store: &str) -> Value {
    let saved = std::fs::read_to_string(Path::new(DATA).join(format!("{store}.json"))).unwrap();
    serde_json::from_str(&saved).unwrap()
}

async fn assert_ledger_has_stored_runs(hub: &HubProcess) {
    let listed = hub.get("/v1/runs?limit=1000").await.ok();
    let ended = listed["runs"].as_array().unwrap().iter().filter(|run| run["endedAt"].is_string());
    let ended: Vec<&Value> = ended.collect();
    let reporting = ended.iter().filter(|run| run["usage"] != json!([])).count();
    let silent = ended.len() - reporting;
    assert!(reporting > 0 && silent > 0);
    let expected = json!([
        [null, silent, silent, 0],
        ["large", reporting, 0, 30 * reporting],
        ["small", 0, 0, 9 * reporting]
    ]);
    assert_eq!(
        rows(hub, TOKEN, "groupBy=model", &["model", "runs", "unknownRuns", "totalTokens"]).await,
        expected
    );
}

/// Each thread is as it was, and goes on under the id that its agent knows.
async fn assert_whole(hub: &HubProcess, upstream: &mut Upstream, store: &str) {
    let saved = saved_in(store);
    assert_ledger_has_stored_runs(hub).await;
    for thread in saved["threads"].as_array().unwrap() {
        let credential = match (&thread["caller"]["token"], &thread["caller"]["claims"]) {
            (Value::String(token), _) => token.clone(),
            (_, Value::Null) => TOKEN.into(),
            (_, claims) => jwt_with(
                saved["secret"].as_str().unwrap(),
                &with(claims.clone(), json!({"exp": in_seconds(600)})),
            ),
        };
        let id = thread["threadId"].as_str().unwrap();
        let held =
            hub.send(&credential, "GET", &format!("/v1/threads/{id}"), Value::Null).await.ok();
        for part in ["messages", "state", "interrupts"] {
            assert_eq!(held[part], thread[part], "{part} of {id}");
        }
        let listed = hub.send(&credential, "GET", "/v1/approvals", Value::Null).await.ok();
        let mut of_thread = listed["approvals"].as_array().unwrap().iter();
        let pending = of_thread.find(|approval| approval["thread"]["threadId"] == id);
        assert_eq!(pending.map_or(&json!([]), |one| &one["interrupts"]), &thread["interrupts"]);
        let answers = held["interrupts"].as_array().unwrap().iter();
        let answers =
            answers.map(|asked| json!({"interruptId": asked["id"], "status": "resolved"}));
        let next = json!({"messages": held["messages"], "resume": answers.collect::<Value>()});
        let viewer =
            Viewer::of(hub.request(&credential, "POST", "/", &with(input(id, "next", ""), next)))
                .await;
        assert_eq!(upstream.next().await.answer("later")["threadId"], thread["agentThreadId"]);
        assert_eq!(viewer.all().await.text(), "later");
    }
}

#[tokio::test]
async fn sqlite_data_of_version_1_goes_on() {
    let mut upstream = Upstream::start().await;
    let mut hub =
        HubProcess::start(&format!("data_dir = \"data\"\n{}", upstream.table("default", "")));
    hub.kill();
    std::fs::remove_dir_all(hub.directory.path().join("data")).unwrap();
    let mut unpack = Command::new("tar");
    unpack.args(["--no-same-owner", "-xzf", &format!("{DATA}/sqlite.tar.gz")]);
    assert!(unpack.current_dir(&hub.directory).status().unwrap().success());
    let database = rusqlite::Connection::open(hub.directory.path().join("data/runbus.db")).unwrap();
    database
        .set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
        .unwrap();
    database.execute(ADD_USAGE, []).unwrap();
    drop(database);
    hub.boot();
    assert_whole(&hub, &mut upstream, "sqlite").await;
}

#[tokio::test]
async fn an_export_of_version_1_is_imported() {
    let hub = HubProcess::start("");
    let export = std::fs::read(Path::new(DATA).join("plain.ndjson")).unwrap();
    Reply::of(hub.bare("POST", "/v1/threads").bearer_auth(TOKEN).body(export)).await.ok();
    let held = hub.get("/v1/threads/plain").await.ok();
    let saved = saved_in("sqlite");
    for part in ["messages", "state"] {
        assert_eq!(held[part], saved["threads"][0][part], "{part}");
    }
}

mod postgres {
    use super::*;
    use crate::support::database::psql;
    use crate::support::pooler::Pooler;

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn data_of_version_1_goes_on_under_a_publication() {
        goes_on(&released_database(), 1).await;
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn data_of_version_1_goes_on_when_nodes_start_together_behind_a_pooler() {
        goes_on(&Pooler::to(&released_database(), "").url, 3).await;
    }

    fn released_database() -> String {
        let url = new_database();
        let mut load = Command::new("psql");
        load.args([&url, "-Xqv", "ON_ERROR_STOP=1", "-f", &format!("{DATA}/postgres.sql")]);
        assert!(load.output().unwrap().status.success());
        psql(&url, &ADD_USAGE.replace("runs", "runbus.runs"));
        psql(&url, "CREATE PUBLICATION everything FOR ALL TABLES");
        url
    }

    async fn goes_on(url: &str, nodes: usize) {
        let mut upstream = Upstream::start().await;
        let config = format!("store = \"{url}\"\n{}", upstream.table("default", ""));
        let nodes: Vec<HubProcess> = std::thread::scope(|scope| {
            let starting: Vec<_> =
                (0..nodes).map(|_| scope.spawn(|| HubProcess::start(&config))).collect();
            starting.into_iter().map(|node| node.join().unwrap()).collect()
        });
        assert_whole(&nodes[0], &mut upstream, "postgres").await;
    }
}
