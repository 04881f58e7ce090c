//! The next turn of a thread begins from what the last run left in memory, but never once something
//! else has changed the thread.

use futures::StreamExt;
use runbus::{
    AgentSpec, Caller, Hub, HubError, Message, OnBusyThread, RunAgentInput, RunRequest, Sqlite,
    ThreadAgent, ThreadChange,
};

use crate::support::gated;

/// An agent that answers with the texts that it was given, and waits for ever if asked to.
fn hub_on(store: impl runbus::store::Store) -> Hub {
    let agent = ThreadAgent::new(|input, out| async move {
        let is_users = |message: &&Message| message.role == runbus::protocol::types::Role::User;
        let texts = Vec::from_iter(input.messages.iter().filter(is_users).map(Message::text));
        out.text(texts.join("+")).await?;
        if texts.last().is_some_and(|text| text == "wait") {
            std::future::pending::<()>().await;
        }
        Ok(())
    });
    let mut spec = AgentSpec::new(agent);
    spec.on_busy_thread = OnBusyThread::Enqueue;
    Hub::builder(store).agent("agent", spec).start().unwrap()
}

fn asking(mut history: Vec<Message>, text: &str) -> RunRequest {
    history.push(Message::user(text, text));
    RunAgentInput::new("t", text, history).into()
}

async fn messages(hub: &Hub) -> Vec<Message> {
    hub.thread("t").await.unwrap().transcript.messages
}

/// Takes a turn, and gives the agent's answer.
async fn turn(hub: &Hub, history: Vec<Message>, text: &str) -> Result<String, HubError> {
    hub.start_run("agent", asking(history, text)).await?.subscription.count().await;
    Ok(messages(hub).await.last().unwrap().text().into())
}

#[tokio::test]
async fn a_turn_that_follows_another_does_not_read_its_thread() {
    let (store, gate) = gated(Sqlite::temporary().unwrap());
    let hub = hub_on(store);
    turn(&hub, Vec::new(), "one").await.unwrap();
    for text in ["two", "three"] {
        let request = asking(messages(&hub).await, text);
        let reads = gate.transcript_reads();
        hub.start_run("agent", request).await.unwrap().subscription.count().await;
        assert_eq!(gate.transcript_reads(), reads);
    }
    assert_eq!(messages(&hub).await.last().unwrap().text(), "one+two+three");
}

#[tokio::test]
async fn a_turn_goes_on_from_a_switch_and_from_a_published_run() {
    let hub = hub_on(Sqlite::temporary().unwrap());
    turn(&hub, Vec::new(), "one").await.unwrap();
    let first_turn = messages(&hub).await;
    turn(&hub, first_turn.clone(), "two").await.unwrap();
    assert_eq!(turn(&hub, first_turn, "edited").await.unwrap(), "one+edited");

    hub.change_thread("t", ThreadChange { head: Some(3), ..Default::default() }).await.unwrap();
    assert_eq!(turn(&hub, Vec::new(), "three").await.unwrap(), "one+two+three");

    let hooks = [r#"{"hook":"text","delta":"published"}"#, r#"{"hook":"done"}"#];
    hub.publisher("t", "aside", None).send(hooks.map(Into::into).into()).await.unwrap();
    turn(&hub, Vec::new(), "four").await.unwrap();
    let texts = Vec::from_iter(messages(&hub).await.iter().map(|one| one.text().into_owned()));
    assert_eq!(texts[6..], ["published", "four", "one+two+three+four"]);
}

#[tokio::test]
async fn no_turn_gets_another_users_thread_or_brings_a_deleted_one_back() {
    let hub = hub_on(Sqlite::temporary().unwrap());
    let for_user = |name: &str| {
        let mut caller = Caller::default();
        caller.user = Some(name.into());
        hub.for_caller(caller)
    };
    let [owner, other] = ["owner", "other"].map(for_user);
    turn(&owner, Vec::new(), "secret").await.unwrap();
    assert!(matches!(turn(&other, Vec::new(), "mine").await, Err(HubError::UnknownThread)));

    let old = messages(&owner).await;
    owner.delete_thread("t").await.unwrap();
    assert_eq!(turn(&owner, Vec::new(), "anew").await.unwrap(), "anew");
    assert!(matches!(turn(&owner, old, "again").await, Err(HubError::ThreadDeleted)));
}

#[tokio::test]
async fn a_thread_stays_in_the_project_that_a_queued_run_has_moved_it_to() {
    let hub = hub_on(Sqlite::temporary().unwrap());
    hub.start_run("agent", asking(Vec::new(), "wait")).await.unwrap();
    let mut moving = asking(Vec::new(), "queued");
    moving.project = Some("moved".into());
    hub.start_run("agent", moving).await.unwrap();
    hub.cancel("t", "queued").await.unwrap();
    hub.cancel("t", "wait").await.unwrap();

    turn(&hub, Vec::new(), "next").await.unwrap();
    assert_eq!(hub.thread_record("t").await.unwrap().project.as_deref(), Some("moved"));
}
