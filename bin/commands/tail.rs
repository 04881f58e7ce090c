//! `runbus tail`: a hub's runs, replayed and then live.

use std::collections::HashSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use futures::TryStreamExt;
use jiff::Timestamp;
use runbus_client::{Error, Event};
use serde::Deserialize;
use serde_json::json;

use super::display::Display;
use super::remote::{self, Credentials, DEFAULT_HUB, Remote};
use super::terminal::aside;
use super::turns::Turns;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// The most runs that may wait to be shown, which is the hub's largest page.
const BACKLOG: usize = 1000;

/// Show a hub's run, from its start and then live
#[derive(clap::Args)]
pub struct Args {
    /// A thread's id [default: any thread]
    thread: Option<String>,
    /// A run's id, the client's or the hub's [default: the newest]
    #[arg(conflicts_with_all = ["follow", "agent"])]
    run: Option<String>,
    /// Go on with each later run, one at a time, until Ctrl-C
    #[arg(long, short)]
    follow: bool,
    /// Only the runs of this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
    /// The hub
    #[arg(long, env = "RUNBUS_URL", hide_env_values = true, default_value = DEFAULT_HUB)]
    url: String,
    #[command(flatten)]
    credentials: Credentials,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    runs: Vec<Run>,
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    id: String,
    thread_id: String,
    run_id: String,
    agent: Option<String>,
    created_at: Timestamp,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let is_url = |text: &str| text.starts_with("http://") || text.starts_with("https://");
    if args.thread.as_deref().is_some_and(is_url) {
        bail!("name the hub with --url; the first argument is a thread's id");
    }
    let hub = Remote::hub(&args.url, &args.credentials)?;
    let mut tail = Tail { display: Display::new(args.json), hub, args };
    remote::block_on(async {
        match tail.start().await {
            Ok(Some(status)) => Ok(status),
            Ok(None) => bail!("the hub has no such run yet; --follow waits for one"),
            Err(error) => Err(tail.hub.explain(error)),
        }
    })
}

struct Tail {
    args: Args,
    hub: Remote,
    display: Display,
}

impl Tail {
    async fn start(&mut self) -> Result<Option<ExitCode>, Error> {
        if let (Some(thread), Some(run)) = (self.args.thread.clone(), self.args.run.clone()) {
            return self.show_events(&thread, &run).await.map(Some);
        }
        let wants_conversation = self.args.follow && !self.args.json && self.args.agent.is_none();
        if let Some(thread) = self.args.thread.clone().filter(|_| wants_conversation) {
            return self.follow_thread(&thread).await.map(Some);
        }
        let newest = self.list(1, None).await?.runs;
        match newest.first() {
            _ if self.args.follow => self.follow(newest).await,
            Some(run) => self.show(run).await.map(Some),
            None => Ok(None),
        }
    }

    /// Shows the newest turn of a thread, and then each later one, until the thread is deleted.
    async fn follow_thread(&mut self, thread_id: &str) -> Result<ExitCode, Error> {
        let mut events = self.hub.agent()?.with_reconnect_window(Duration::MAX).follow(thread_id);
        let mut turns = Turns::default();
        while let Some(event) = events.try_next().await? {
            turns.note(&event, &mut self.display);
            let is_empty_state =
                matches!(&event, Event::StateSnapshot(state) if state.snapshot == json!({}));
            if !is_empty_state {
                self.show_event(event);
            }
        }
        self.display.note("deleted", "the thread is gone");
        Ok(ExitCode::SUCCESS)
    }

    /// Shows `listed`, which has the newest first, and then whatever starts later.
    async fn follow(&mut self, mut listed: Vec<Run>) -> Result<Option<ExitCode>, Error> {
        // The list's `since` is inclusive, so the runs of that instant come again.
        let mut since = None;
        let mut shown = HashSet::new();
        loop {
            for run in listed.drain(..).rev() {
                if Some(run.created_at) > since {
                    since = Some(run.created_at);
                    shown = HashSet::new();
                }
                if shown.insert(run.id.clone())
                    && let Err(error) = self.show(&run).await
                {
                    aside(&format!("runbus: {}\n", self.hub.explain(error)));
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            match self.list(BACKLOG, since).await {
                Ok(page) if page.next_cursor.is_some() => {
                    self.display.note("behind", &format!("skipping to the newest {BACKLOG} runs"));
                    listed = page.runs;
                }
                Ok(page) => listed = page.runs,
                // The hub may be restarting.
                Err(error) if error.is_retryable() => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn list(&self, limit: usize, since: Option<Timestamp>) -> Result<Page, Error> {
        let mut url = self.hub.url().clone();
        url.set_path(&format!("{}/v1/runs", self.hub.url().path().trim_end_matches('/')));
        let query = [
            ("limit", Some(limit.to_string())),
            ("threadId", self.args.thread.clone()),
            ("agent", self.args.agent.clone()),
            ("since", since.map(|since| since.to_string())),
        ];
        url.query_pairs_mut()
            .extend_pairs(query.into_iter().filter_map(|(key, value)| Some((key, value?))));
        let body = self.hub.get(url, LIST_TIMEOUT).await?.bytes().await?;
        serde_json::from_slice(&body).map_err(|_| Error::Config("--url is not a runbus hub".into()))
    }

    async fn show(&mut self, run: &Run) -> Result<ExitCode, Error> {
        if !self.args.json {
            let agent =
                run.agent.iter().map(|agent| format!(", agent {agent}")).collect::<String>();
            let title =
                format!("{}, thread {}{agent}, {:.0}", run.run_id, run.thread_id, run.created_at);
            self.display.note("run", &title);
        }
        self.show_events(&run.thread_id, &run.id).await
    }

    /// Shows a run to its end. The status says whether it failed.
    async fn show_events(&mut self, thread_id: &str, run_id: &str) -> Result<ExitCode, Error> {
        let mut status = ExitCode::SUCCESS;
        let mut events = std::pin::pin!(self.hub.agent()?.attach_run(thread_id, run_id));
        let shown = async {
            while let Some(event) = events.try_next().await? {
                match event {
                    Event::RunStarted(_) => status = ExitCode::SUCCESS,
                    Event::RunError(_) => status = ExitCode::FAILURE,
                    _ => {}
                }
                self.show_event(event);
            }
            Ok(())
        };
        let shown = shown.await;
        self.display.reset();
        shown.map(|()| status)
    }

    fn show_event(&mut self, event: Event) {
        self.display.show(&event);
        if let Event::RunError(error) = event {
            aside(&format!("runbus: {}\n", self.hub.explain(Error::Run(Box::new(error)))));
        }
    }
}
