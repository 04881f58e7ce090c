//! The longer queries about one run, thread or tenant. Every one names the tenant.

use uuid::Uuid;

use super::rows::text;
use super::statement::{Statement, sql};
use crate::{RunKey, RunSelector, ThreadKey};

/// Subqueries for the row of a thread or a run, whose key is in the first two parameters.
pub(super) const THREAD: &str = "(SELECT no FROM threads WHERE tenant = $1 AND thread_id = $2)";
pub(super) const RUN: &str = "(SELECT id FROM runs WHERE tenant = $1 AND id = $2)";

/// The query for a run's batches after `after`, up to the one that brings their size to `bytes`.
/// The arguments are SQL expressions. Each row has the next batch's `last_seq` in the column
/// `ahead`.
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
    let after = i64::try_from(after).unwrap_or(i64::MAX);
    let max_bytes = i64::try_from(max_bytes.max(1)).unwrap_or(i64::MAX);
    sql!(batches_of(RUN, "$3", "$4"), text(&run.thread.tenant), run.id, after, max_bytes)
}

pub(super) fn run<'q>(thread: &'q ThreadKey, selector: RunSelector<'q>) -> Statement<'q> {
    let tenant = text(&thread.tenant);
    let thread_id = text(&thread.thread_id);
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

pub(super) fn next_run(thread: &ThreadKey, after: u64) -> Statement<'_> {
    let query = format!(
        "SELECT * FROM records WHERE id = (SELECT id FROM runs WHERE thread = {THREAD} AND no > $3 ORDER BY no LIMIT 1)"
    );
    sql!(query, text(&thread.tenant), text(&thread.thread_id), after.cast_signed())
}

/// The table `totals` counts a run's events only once it is closed, so open runs are added here.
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
