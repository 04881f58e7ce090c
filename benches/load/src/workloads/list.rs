//! `list`: the same pages of threads from two hubs alternately, one with ten times the threads of
//! the other.
//!
//! Every thread is in one of ten projects. Only the oldest have failed, so a filter that had to
//! search for them would read the whole list.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde::Deserialize;
use serde_json::json;
use tokio::task::JoinSet;

use super::{MANY_STARTS, Setup, gather};
use crate::connection::Connection;
use crate::report::{Figure, Row};
use crate::script::RUN_ID;
use crate::server::Server;
use crate::target::Target;

const FEW_THREADS: usize = 10_000;
const PROJECTS: usize = 10;
/// Each project has one page of failed threads.
const FAILED_THREADS: usize = PROJECTS * PAGE;
const PAGE: usize = 50;
const REQUESTS: usize = 200;
/// Connections that create threads.
const CREATORS: usize = 64;

struct FilledHub {
    connection: Connection,
    /// All its threads, in the order of the list.
    threads: Vec<Thread>,
    /// A cursor nine tenths down the list, and the number of threads ahead of it.
    deep: (String, usize),
    _hub: Server,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    threads: Vec<Thread>,
    next_cursor: Option<String>,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Thread {
    thread_id: String,
    project: String,
    status: String,
}

#[derive(Default)]
struct Query {
    project: Option<&'static str>,
    status: Option<&'static str>,
    is_deep: bool,
}

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let few = setup.scaled(FEW_THREADS);
    let failed = setup.scaled(FAILED_THREADS);
    let mut hubs = [
        FilledHub::fill(setup, few, failed).await?,
        FilledHub::fill(setup, 10 * few, failed).await?,
    ];
    let project = Some("project-0");
    let status = Some("failed");
    let queries = [
        ("plain", Query::default()),
        ("project", Query { project, ..Query::default() }),
        ("status", Query { status, ..Query::default() }),
        ("both", Query { project, status, ..Query::default() }),
        ("deep", Query { is_deep: true, ..Query::default() }),
    ];
    let mut rows = Vec::new();
    for (name, query) in queries {
        let [few, many] = &mut hubs;
        let mut cases = [few.case(&query), many.case(&query)];
        for _ in 0..setup.scaled(REQUESTS) {
            for case in &mut cases {
                case.request().await?;
            }
        }
        let few = cases[0].row(format!("list/{name}/few"));
        let many = cases[1].row(format!("list/{name}/many")).with_ratio_to(&few, Figure::P50Ms);
        rows.extend([few, many]);
    }
    Ok(rows)
}

impl Thread {
    fn numbered(number: usize, failed: usize) -> Self {
        Self {
            thread_id: format!("thread-{number}"),
            project: format!("project-{}", number % PROJECTS),
            status: if number < failed { "failed" } else { "finished" }.into(),
        }
    }

    async fn create(self, connection: &mut Connection) -> anyhow::Result<()> {
        let Self { thread_id, project, status } = self;
        let ending = match &*status {
            "failed" => json!({"type": "RUN_ERROR", "message": "it failed"}),
            _ => json!({"type": "RUN_FINISHED", "threadId": thread_id, "runId": RUN_ID}),
        };
        let run = json!([{"type": "RUN_STARTED", "threadId": thread_id, "runId": RUN_ID}, ending]);
        let path = format!("/v1/threads/{thread_id}/runs/{RUN_ID}/events?project={project}");
        connection.request("POST", path, run.to_string().as_bytes()).await.map(drop)
    }
}

impl FilledHub {
    /// Creates the threads, and checks that paging gives each of them once.
    async fn fill(setup: &Setup<'_>, count: usize, failed: usize) -> anyhow::Result<Self> {
        let hub = setup.start_hub(MANY_STARTS).await?;
        let create = |target: Target, first| async move {
            let mut connection = target.connect().await?;
            for number in (first..count).step_by(CREATORS) {
                Thread::numbered(number, failed).create(&mut connection).await?;
            }
            anyhow::Ok(())
        };
        let creators = (0..CREATORS).map(|first| create(hub.target.clone(), first));
        gather(JoinSet::from_iter(creators)).await?;

        let mut connection = hub.target.connect().await?;
        let first = format!("/v1/threads?limit={}", count.div_ceil(100).min(1000));
        let mut path = first.clone();
        let mut threads = Vec::new();
        let mut deep = Default::default();
        while threads.len() <= count {
            let page: Page = connection.get_json(&path).await?;
            threads.extend(page.threads);
            let Some(cursor) = page.next_cursor else { break };
            path = format!("{first}&cursor={cursor}");
            if threads.len() <= count / 10 * 9 {
                deep = (cursor, threads.len());
            }
        }
        let listed: HashSet<&Thread> = threads.iter().collect();
        ensure!(
            threads.len() == count
                && (0..count).all(|number| listed.contains(&Thread::numbered(number, failed))),
            "the pages do not hold each of the {count} threads once, as it was made"
        );
        Ok(Self { connection, threads, deep, _hub: hub })
    }

    fn case(&mut self, query: &Query) -> Case<'_> {
        let (cursor, ahead) =
            if query.is_deep { (Some(&*self.deep.0), self.deep.1) } else { (None, 0) };
        let mut path = format!("/v1/threads?limit={PAGE}");
        for (key, value) in
            [("project", query.project), ("status", query.status), ("cursor", cursor)]
        {
            if let Some(value) = value {
                path += &format!("&{key}={value}");
            }
        }
        let matching = self.threads[ahead..].iter().filter(|thread| {
            query.project.is_none_or(|project| project == thread.project)
                && query.status.is_none_or(|status| status == thread.status)
        });
        let expected = matching.take(PAGE).collect();
        Case { connection: &mut self.connection, path, expected, delays: Vec::new() }
    }
}

/// One query on one hub.
struct Case<'s> {
    connection: &'s mut Connection,
    path: String,
    expected: Vec<&'s Thread>,
    delays: Vec<Duration>,
}

impl Case<'_> {
    async fn request(&mut self) -> anyhow::Result<()> {
        let started = Instant::now();
        let body = self.connection.request("GET", &self.path, b"").await?;
        self.delays.push(started.elapsed());
        let page: Page = serde_json::from_slice(&body)?;
        let is_right = page.threads.iter().eq(self.expected.iter().copied());
        ensure!(is_right, "{} gave the wrong threads", self.path);
        Ok(())
    }

    fn row(&self, name: String) -> Row {
        Row::new(name, self.expected.len() * self.delays.len()).with_delays(&self.delays)
    }
}
