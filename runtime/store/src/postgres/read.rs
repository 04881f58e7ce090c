//! Queries whose text is not one line. Every one names the tenant.

use crate::{Filter, RunStatus};
use crate::{RunKey, RunSelector, ThreadKey};
use uuid::Uuid;

use super::pool::{Statement, Value, sql};
use super::rows::text;

pub(super) const THREAD: &str = "(SELECT no FROM threads WHERE tenant = $1 AND thread_id = $2)";
pub(super) const RUN: &str = "(SELECT id FROM runs WHERE tenant = $1 AND id = $2)";

/// The batches of the run `run` after `after`, up to the one that reaches `bytes`. Their sizes are
/// known without reading them. Each has the next one's `last_seq` as `ahead`.
pub(super) fn batches_of(run: &str, after: &str, bytes: &str) -> String {
    format!(
        "SELECT last_seq, at, bytes, frames, ahead FROM (
             SELECT *, sum(bytes) OVER seqs - bytes AS before, lead(last_seq) OVER seqs AS ahead
             FROM batches WHERE run = {run} AND last_seq > {after}
             WINDOW seqs AS (ORDER BY last_seq) ORDER BY last_seq LIMIT 512
         ) AS next WHERE before < {bytes}::bigint ORDER BY last_seq"
    )
}

pub(super) fn batches(run: &RunKey, after: u64, max_bytes: usize) -> Statement<'_> {
    let [after, max_bytes] =
        [after, max_bytes.max(1) as u64].map(|number| i64::try_from(number).unwrap_or(i64::MAX));
    sql!(batches_of(RUN, "$3", "$4"), text(&run.thread.tenant), run.id, after, max_bytes)
}

pub(super) fn run<'q>(thread: &'q ThreadKey, selector: RunSelector<'q>) -> Statement<'q> {
    let (tenant, thread_id) = (text(&thread.tenant), text(&thread.thread_id));
    match selector {
        RunSelector::Id(id) => sql!(
            format!(
                "(SELECT * FROM records WHERE id = $3 AND thread = {THREAD})
                 UNION ALL (SELECT * FROM records WHERE thread = {THREAD} AND run_id = $4 ORDER BY no DESC LIMIT 1) LIMIT 1"
            ),
            tenant, thread_id, Uuid::try_parse(id).ok(), text(id),
        ),
        RunSelector::Fingerprint(digest) => sql!(
            format!("SELECT * FROM records WHERE thread = {THREAD} AND fingerprint = $3 ORDER BY created_at DESC, no DESC LIMIT 1"),
            tenant, thread_id, digest.cast_signed(),
        ),
    }
}

pub(super) fn totals(tenant: &str) -> Statement<'_> {
    sql!(
        "SELECT sum(threads)::bigint AS threads, sum(runs)::bigint AS runs, sum(events)::bigint AS events, sum(bytes)::bigint AS bytes,
             sum(input_tokens)::bigint AS input_tokens, sum(output_tokens)::bigint AS output_tokens
         FROM (
             SELECT threads, runs, events, bytes, input_tokens, output_tokens FROM totals WHERE tenant = $1
             UNION ALL
             SELECT 0, 0, last_seq, bytes, input_tokens, output_tokens FROM records WHERE tenant = $1 AND ended_at IS NULL
         ) AS parts",
        text(tenant),
    )
}

pub(super) fn projects<'q>(tenant: &'q str, user: Option<&'q str>) -> Statement<'q> {
    let mut query = Query::of(tenant);
    query.and("owner =", user.map(text));
    query.into_statement(|conditions| {
        format!(
            "SELECT project, count(*) AS threads, max(updated_at) AS updated_at FROM threads
             WHERE {conditions} AND project IS NOT NULL GROUP BY project ORDER BY project COLLATE \"C\""
        )
    })
}

pub(super) fn threads<'q>(tenant: &'q str, filter: &'q Filter) -> Statement<'q> {
    let mut query = Query::of(tenant);
    query.conditions.extend(
        filter.archived.map(|archived| if archived { "archived" } else { "NOT archived" }.into()),
    );
    query.page("thread_records", "updated_at", filter)
}

pub(super) fn runs<'q>(tenant: &'q str, filter: &'q Filter) -> Statement<'q> {
    let mut query = Query::of(tenant);
    if let Some(thread_id) = &filter.thread_id {
        // The thread is the tenant's, and with the tenant named too, the tenant's index could be chosen.
        query.conditions = vec![format!("thread = {THREAD}")];
        query.values.push(Box::new(text(thread_id)));
    }
    query.page("records", "created_at", filter)
}

/// A `WHERE` clause. Its text is ours, and the caller's values are bound.
struct Query<'q> {
    conditions: Vec<String>,
    values: Vec<Value<'q>>,
}

impl<'q> Query<'q> {
    fn of(tenant: &'q str) -> Self {
        Self { conditions: vec!["tenant = $1".into()], values: vec![Box::new(text(tenant))] }
    }

    fn and(
        &mut self,
        comparison: &str,
        value: Option<impl tokio_postgres::types::ToSql + Send + Sync + 'q>,
    ) {
        if let Some(value) = value {
            self.values.push(Box::new(value));
            self.conditions.push(format!("{comparison} ${}", self.values.len()));
        }
    }

    /// One row more than a page, newest first, each with its place as `at` and `no`.
    fn page(mut self, table: &str, time: &str, filter: &'q Filter) -> Statement<'q> {
        self.and("agent =", filter.agent.as_deref().map(text));
        self.and("status =", filter.status.map(RunStatus::as_str));
        self.and("project =", filter.project.as_deref().map(text));
        self.and("owner =", filter.user.as_deref().map(text));
        self.and(&format!("{time} >="), filter.since.map(|since| since.as_millisecond()));
        self.and(&format!("{time} <"), filter.until.map(|until| until.as_millisecond()));
        if let Some((at, no)) = filter.position() {
            self.values.extend([Box::new(at) as Value<'_>, Box::new(no)]);
            self.conditions.push(format!(
                "({time}, no) < (${}, ${})",
                self.values.len() - 1,
                self.values.len()
            ));
        }
        self.values.push(Box::new(filter.page_size() as i64 + 1));
        let limit = self.values.len();
        self.into_statement(|conditions| {
            format!("SELECT *, {time} AS at FROM {table} WHERE {conditions} ORDER BY {time} DESC, no DESC LIMIT ${limit}")
        })
    }

    fn into_statement(self, around: impl FnOnce(String) -> String) -> Statement<'q> {
        Statement { sql: around(self.conditions.join(" AND ")).into(), values: self.values }
    }
}
