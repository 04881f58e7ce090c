//! The segments of closed runs, and the runs that still need theirs.

use tokio_postgres::Row;

use super::read::RUN;
use super::rows::{Columns, text};
use super::statement::{Statement, sql};
use crate::{Compaction, RunKey, Segment, StoreError, ThreadKey, Uncompacted};

pub(super) fn uncompacted(limit: u32) -> Statement<'static> {
    sql!(
        "SELECT tenant, thread_id, run, after, last_seq
         FROM uncompacted, LATERAL (SELECT tenant, thread_id, last_seq FROM runs WHERE id = run LIMIT 1) AS named
         ORDER BY run LIMIT $1",
        i64::from(limit),
    )
}

pub(super) fn uncompacted_run(row: &Row) -> Result<Uncompacted, StoreError> {
    let thread = ThreadKey::new(row.text("tenant"), row.text("thread_id"));
    Ok(Uncompacted {
        run: RunKey { thread, id: row.get("run") },
        after: row.count("after"),
        last_seq: row.count("last_seq"),
    })
}

pub(super) fn first_after(run: &RunKey, after: u64) -> Statement<'_> {
    let query = format!(
        "SELECT last_seq, data FROM segments WHERE run = {RUN} AND last_seq > $3 ORDER BY last_seq LIMIT 1"
    );
    sql!(query, text(&run.thread.tenant), run.id, i64::try_from(after).unwrap_or(i64::MAX))
}

pub(super) fn segment(row: &Row) -> Result<Segment, StoreError> {
    Ok(Segment { last_seq: row.count("last_seq"), data: row.get("data") })
}

pub(super) fn compact(compaction: &Compaction) -> Statement<'_> {
    let Compaction { found: Uncompacted { run, after, last_seq: _ }, segment } = compaction;
    let (last_seq, data) = (segment.as_ref())
        .map(|Segment { last_seq, data }| (last_seq.cast_signed(), &data[..]))
        .unzip();
    let call = "SELECT compact($1, $2, $3, $4, $5)";
    sql!(call, run.id, after.cast_signed(), last_seq, data, compaction.is_last())
}
