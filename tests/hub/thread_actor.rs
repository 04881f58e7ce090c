//! A thread's actor: what a start may cost before it is refused, and how an import holds the
//! thread.

use futures::future::select_all;
use futures::{StreamExt, TryStreamExt};
use runbus::{
    History, Hub, HubError, Message, RunAgentInput, RunRequest, Sqlite, TenantLimits, ThreadAgent,
};

use crate::support::gated;

fn question(thread: &str, run: &str) -> RunAgentInput {
    RunAgentInput::new(thread, run, [Message::user(run, "Hi")])
}

/// A hub whose thread `t` has had one run, of a kind that leaves nothing in memory.
async fn hub_with_thread(store: impl runbus::store::Store) -> Hub {
    let agent = ThreadAgent::new(|_, out| async move { Ok(out.text("Hello").await?) });
    let hub = Hub::builder(store).agent("agent", agent).start().unwrap();
    let mut first = RunRequest::from(question("t", "first"));
    first.history = Some(History::Replace);
    hub.start_run("agent", first).await.unwrap().subscription.count().await;
    hub
}

async fn exported_lines(hub: &Hub) -> Vec<bytes::Bytes> {
    let pages: Vec<_> = hub.export_thread("t", true).await.unwrap().try_collect().await.unwrap();
    let text = String::from_utf8(pages.concat()).unwrap();
    text.lines().map(|line| line.to_owned().into()).collect()
}

#[tokio::test]
async fn a_start_that_is_over_a_limit_does_not_have_its_thread_read() {
    let (store, gate) = gated(Sqlite::temporary().unwrap());
    let hub = hub_with_thread(store).await;
    let mut limits = TenantLimits::default();
    limits.max_stored_bytes = Some(1);
    hub.set_tenant_limits("default", limits);
    let reads = gate.transcript_reads();

    let started = hub.start_run("agent", question("t", "second")).await;
    assert_eq!(started.unwrap_err().code(), "storage_full");
    let published = hub.publisher("t", "third", None).finish().await;
    assert_eq!(published.unwrap_err().code(), "storage_full");
    assert_eq!(gate.transcript_reads(), reads);

    hub.set_tenant_limits("default", TenantLimits::default());
    hub.start_run("agent", question("t", "second")).await.unwrap();
    assert_eq!(gate.transcript_reads(), reads + 1);
}

#[tokio::test]
async fn only_so_many_starts_can_wait_behind_an_import_that_has_stalled() {
    let hub = hub_with_thread(Sqlite::temporary().unwrap()).await;
    let mut importer = hub.importer(Some("copy".into()));
    importer.send(&exported_lines(&hub).await[..1]).await.unwrap();

    let start = |run: usize| Box::pin(hub.start_run("agent", question("copy", &run.to_string())));
    let (first_answer, position, _) = select_all((0..=1000).map(start)).await;
    assert!(matches!(first_answer, Err(HubError::OverQuota { limit: 1000, .. })));
    assert_eq!(position, 1000);
}

#[tokio::test]
async fn an_import_keeps_its_hub_alive() {
    let hub = hub_with_thread(Sqlite::temporary().unwrap()).await;
    let lines = exported_lines(&hub).await;
    let mut importer = hub.importer(Some("copy".into()));
    drop(hub);
    importer.send(&lines).await.unwrap();
    assert_eq!(importer.finish().await.unwrap().thread_id, "copy");
}
