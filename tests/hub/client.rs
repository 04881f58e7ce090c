//! The Rust client against a `runbus serve` process.

use futures::TryStreamExt;
use runbus::client::types::Tool;
use runbus::client::{Agent, Event, HttpAgent, PageQuery, Runner};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::commands::hub;
use crate::support::TOKEN;

fn agent(url: &str, name: &str) -> HttpAgent {
    HttpAgent::new(&format!("{url}/agents/{name}")).unwrap().with_token(TOKEN).unwrap()
}

#[tokio::test]
async fn a_second_client_comes_to_hold_what_the_first_holds() {
    let (_hub, url) = hub(&[]);
    let agent = agent(&url, "shared_state");
    let mut first = Runner::new(agent.clone().with_protobuf());
    first.send("salt").await.unwrap();
    first.send("pepper").await.unwrap();
    assert!(first.state().to_string().contains("pepper"));

    let mut second = Runner::new(agent.clone()).with_thread_id(first.thread_id());
    assert_eq!(second.attach().await.unwrap().new_messages, first.messages());
    assert_eq!(second.transcript(), first.transcript());
    assert_eq!(
        agent.transcript(first.thread_id()).await.unwrap().as_ref(),
        Some(first.transcript())
    );
    assert_eq!(agent.transcript("no such thread").await.unwrap(), None);
}

#[tokio::test]
async fn a_run_goes_on_when_its_client_leaves_and_can_be_attached_to() {
    let (_hub, url) = hub(&[]);
    let agent = agent(&url, "agentic_chat");
    let input = runbus::client::RunAgentInput::new("t", "r", []);
    let first = agent.run(input).try_next().await.unwrap().unwrap();

    let events: Vec<Event> = agent.attach_run("t", "r").try_collect().await.unwrap();
    assert_eq!(events[0], first);
    assert!(matches!(events.last(), Some(Event::RunFinished(_))) && events.len() > 4);
}

#[tokio::test]
async fn the_tool_loop_answers_the_agents_call() {
    let (_hub, url) = hub(&[]);
    let result = Runner::new(agent(&url, "agentic_chat"))
        .with_tool(Tool::new("roll_dice", "Rolls a die"), async |_: Value| Ok("it fell on four"))
        .send("Please roll_dice")
        .await
        .unwrap();
    assert!(result.text().contains("it fell on four"), "{result:?}");
}

#[tokio::test]
async fn capabilities_are_those_that_the_hub_serves() {
    let (_hub, url) = hub(&[]);
    let capabilities = agent(&url, "echo").capabilities().await.unwrap().unwrap();
    assert_eq!(capabilities.transport.unwrap().resumable, Some(true));
}

#[tokio::test]
async fn an_attached_runner_outlives_a_crash_of_the_hub() {
    let (mut hub, url) = hub(&[]);
    let (target, url) = steady_address(url).await;
    let events = "/v1/threads/t/runs/r/events";
    let text = |delta| json!({"hook": "text", "delta": delta});
    hub.post(events, text("one ")).await.ok();
    let (sender, mut heard) = tokio::sync::mpsc::channel(64);
    let mut runner = Runner::new(agent(&url, "echo")).with_thread_id("t").on_event(move |event| {
        if matches!(event, Event::TextMessageContent(_)) {
            sender.try_send(()).unwrap();
        }
    });
    let attached = tokio::spawn(async move { runner.attach().await });
    heard.recv().await.unwrap();
    hub.post(events, text("two ")).await.ok();
    heard.recv().await.unwrap();

    hub.crash_and_restart();
    target.send(hub.url.clone()).unwrap();
    hub.post(events, json!([text("three"), {"hook": "done"}])).await.ok();
    assert_eq!(attached.await.unwrap().unwrap().text(), "one two three");
}

#[tokio::test]
async fn an_attached_runner_takes_turns_with_others_and_a_fork_begins_a_branch() {
    let (_hub, url) = hub(&[]);
    let agent = agent(&url, "echo");
    let mut first = Runner::new(agent.clone()).with_thread_id("t");
    first.send("one").await.unwrap();
    let mut second = Runner::new(agent.clone()).with_thread_id("t");
    second.attach().await.unwrap();
    let mut fork = second.clone();
    first.send("two").await.unwrap();
    assert_eq!(second.send("three").await.unwrap().text(), "You said: three");
    assert_eq!(second.messages().len(), 6);

    fork.send("other").await.unwrap();
    let newest = PageQuery { limit: Some(2), ..PageQuery::default() };
    let page = agent.messages("t", newest).await.unwrap().unwrap();
    assert_eq!(page[0].message.text(), "other");
    agent.switch_branch("t", page[0].siblings[0]).await.unwrap();
    assert_eq!(agent.transcript("t").await.unwrap().unwrap().messages, second.messages());
}

#[tokio::test]
async fn a_follower_outlives_a_crash_of_the_hub_and_ends_with_its_thread() {
    let (mut hub, url) = hub(&[]);
    let (target, url) = steady_address(url).await;
    let mut events = agent(&url, "echo").follow("t");
    let mut next_delta = async || loop {
        if let Event::TextMessageContent(text) = events.try_next().await.unwrap()? {
            return Some(text.delta);
        }
    };
    let text = |delta| json!({"hook": "text", "delta": delta});
    hub.post("/v1/threads/t/runs/r/events", text("one")).await.ok();
    assert_eq!(next_delta().await.unwrap(), "one");

    hub.crash_and_restart();
    target.send(hub.url.clone()).unwrap();
    hub.post("/v1/threads/t/runs/r/events", json!([text("two"), {"hook": "done"}])).await.ok();
    hub.post("/v1/threads/t/runs/r2/events", json!([text("three"), {"hook": "done"}])).await.ok();
    assert_eq!([next_delta().await.unwrap(), next_delta().await.unwrap()], ["two", "three"]);
    hub.send(TOKEN, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    assert_eq!(next_delta().await, None);
}

/// A URL that leads to whichever one was last sent, since a restarted hub has a new port.
async fn steady_address(first: String) -> (watch::Sender<String>, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, target) = watch::channel(first);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let address = target.borrow().replace("http://", "");
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(address).await?)
                    .await
            });
        }
    });
    (sender, url)
}
