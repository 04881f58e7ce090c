//! The console's overview: what the caller's runs add up to over a period. It is computed from the
//! runs' records, so it survives a restart and costs nothing until someone asks for it.

use std::collections::BTreeMap;

use actix_web::HttpResponse;
use jiff::{SignedDuration, Timestamp};
use runbus_bus::{Filter, Hub, HubError, RunRecord, RunStatus};
use runbus_protocol::schema::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::table::Reply;
use crate::error::ApiError;
use crate::request::Request;

const POINTS: i64 = 60;
const MAX_MINUTES: i64 = 366 * 24 * 60;
/// At most this many runs that began in the period are read, as many older ones that ended in it,
/// and as many that are still active.
const MAX_RUNS: usize = 10_000;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Query {
    /// How far back to look: 60 by default, a year at most.
    minutes: Option<i64>,
    /// Counts only the runs in this project.
    project: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Overview {
    /// When the first point begins.
    #[schemars(with = "Time")]
    since: Timestamp,
    /// How long each point lasts.
    step_seconds: i64,
    /// Whether the period has more than 10,000 runs, of which only the newest are counted.
    partial: bool,
    /// Sixty points, oldest first.
    points: Vec<Point>,
    agents: Vec<AgentFigures>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "OverviewPoint")]
#[serde(rename_all = "camelCase")]
struct Point {
    /// The most runs that were active at once.
    active_runs: i64,
    /// A run's events are spread evenly over its duration.
    events: f64,
    #[serde(flatten)]
    counts: Counts,
}

/// A run is counted when it began. Its failure and its tokens are counted when it ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Counts {
    runs: u64,
    errors: u64,
    input_tokens: u64,
    output_tokens: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AgentFigures {
    /// This is null for published runs, which have no agent.
    agent: Option<String>,
    #[serde(flatten)]
    counts: Counts,
    findings: u64,
    /// The median duration of the agent's ended runs.
    median_milliseconds: Option<i64>,
}

pub(super) async fn get(request: Request) -> Reply {
    let Query { minutes, project } = request.query()?;
    let minutes = minutes.unwrap_or(60);
    if !(1..=MAX_MINUTES).contains(&minutes) {
        return Err(ApiError::invalid(format!("minutes must be from 1 to {MAX_MINUTES}")));
    }
    let now = Timestamp::now();
    let step_seconds = minutes * 60 / POINTS;
    // The period begins on a whole step, so that a point keeps its value from one request to the
    // next.
    let since = Timestamp::UNIX_EPOCH
        + SignedDuration::from_secs((now.as_second() / step_seconds + 1 - POINTS) * step_seconds);

    let in_project = Filter { project, ..Filter::default() };
    let begun = Filter { since: Some(since), ..in_project.clone() };
    let older = Filter { until: Some(since), ..in_project };
    let still_active = Filter { status: Some(RunStatus::Running), ..older.clone() };
    let ended = Filter { ended_since: Some(since), ..older };
    // A run that ends between two of these reads is in both, and counts as the later one has it.
    let mut by_id = BTreeMap::new();
    let mut partial = false;
    for filter in [begun, still_active, ended] {
        let (runs, has_more) = newest(&request.hub, filter).await?;
        by_id.extend(runs.into_iter().map(|run| (run.id, run)));
        partial |= has_more;
    }
    let runs: Vec<RunRecord> = by_id.into_values().collect();
    let points = points(&runs, since, step_seconds, now);
    Ok(HttpResponse::Ok().json(Overview {
        since,
        step_seconds,
        partial,
        points,
        agents: agents(&runs),
    }))
}

/// Returns the newest runs that `filter` matches, and whether there are more.
async fn newest(hub: &Hub, mut filter: Filter) -> Result<(Vec<RunRecord>, bool), HubError> {
    filter.limit = Some(MAX_RUNS);
    let mut runs = Vec::new();
    loop {
        let page = hub.runs(filter.clone()).await?;
        runs.extend(page.entries);
        filter.cursor = page.next_cursor;
        if filter.cursor.is_none() || runs.len() >= MAX_RUNS {
            return Ok((runs, filter.cursor.is_some()));
        }
    }
}

impl Counts {
    fn add_ending(&mut self, run: &RunRecord) {
        self.errors += u64::from(run.status == RunStatus::Failed);
        for usage in &run.usage {
            self.input_tokens = self.input_tokens.saturating_add(usage.input_tokens.unwrap_or(0));
            self.output_tokens =
                self.output_tokens.saturating_add(usage.output_tokens.unwrap_or(0));
        }
    }
}

fn points(runs: &[RunRecord], since: Timestamp, step_seconds: i64, now: Timestamp) -> Vec<Point> {
    let mut points = vec![Point::default(); POINTS as usize];
    let step = step_seconds * 1000;
    let offset = |time: Timestamp| time.as_millisecond() - since.as_millisecond();
    let index = |offset: i64| (offset / step).clamp(0, POINTS - 1) as usize;
    // Each edge is a time at which the number of active runs changes, and by how much.
    let mut edges = Vec::new();
    for run in runs {
        // A run lasts at least a millisecond, and `end` is the first one that it does not cover.
        let start = offset(run.created_at);
        let end = offset(run.ended_at.unwrap_or(now)).max(start) + 1;
        points[index(start)].counts.runs += u64::from(start >= 0);
        points[index(end - 1)].counts.add_ending(run);
        for (point, from) in points.iter_mut().zip((0..).map(|index| index * step)) {
            let overlap = (end.min(from + step) - start.max(from)).max(0);
            point.events += run.last_seq as f64 * overlap as f64 / (end - start) as f64;
        }
        edges.extend([(start, 1), (end, -1)]);
    }
    edges.sort_unstable();
    let mut active = 0;
    for pair in edges.windows(2) {
        let (from, change) = pair[0];
        let (until, _) = pair[1];
        active += change;
        if until > from.max(0) {
            for point in &mut points[index(from)..=index(until - 1)] {
                point.active_runs = point.active_runs.max(active);
            }
        }
    }
    points
}

fn agents(runs: &[RunRecord]) -> Vec<AgentFigures> {
    let mut by_agent = BTreeMap::<_, Vec<&RunRecord>>::new();
    for run in runs {
        by_agent.entry(run.agent.clone()).or_default().push(run);
    }
    let figures = |(agent, runs): (Option<String>, Vec<&RunRecord>)| {
        let mut counts = Counts { runs: runs.len() as u64, ..Counts::default() };
        for run in &runs {
            counts.add_ending(run);
        }
        let duration = |run: &&RunRecord| {
            Some(run.ended_at?.as_millisecond() - run.created_at.as_millisecond())
        };
        let mut durations: Vec<i64> = runs.iter().filter_map(duration).collect();
        durations.sort_unstable();
        AgentFigures {
            agent,
            counts,
            findings: runs.iter().map(|run| run.finding_count).sum(),
            median_milliseconds: durations.get(durations.len() / 2).copied(),
        }
    };
    by_agent.into_iter().map(figures).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_counted_where_they_begin_overlap_and_end() {
        let at = |millisecond| Timestamp::from_millisecond(millisecond).unwrap();
        let run = |start, end: Option<i64>, last_seq, status| RunRecord {
            created_at: at(start),
            ended_at: end.map(at),
            last_seq,
            status,
            ..RunRecord::default()
        };
        let runs = [
            run(9_000, None, 40, RunStatus::Running),
            run(10_500, Some(11_499), 8, RunStatus::Failed),
            run(10_100, Some(10_100), 3, RunStatus::Finished),
        ];
        let points = points(&runs, at(10_000), 1, at(12_999));
        let brief = |point: &Point| {
            (point.active_runs, point.events, point.counts.runs, point.counts.errors)
        };
        let expected = [(2, 17.0, 2, 0), (2, 14.0, 0, 1), (1, 10.0, 0, 0), (0, 0.0, 0, 0)];
        assert_eq!(points[..4].iter().map(brief).collect::<Vec<_>>(), expected);
    }
}
