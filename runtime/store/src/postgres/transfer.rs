//! Moving a SQLite store into an empty database: all of it, in one transaction.

use crate::{Attachment, RunKey, Store, StoreError, ThreadKey};
use crate::{Filter, Page, RunRecord, ThreadRecord, Totals};

use super::pool::{Connection, Statement, sql};
use super::rows::{json_text, some_text, text};
use super::{Postgres, write};
use crate::columns::{attachment_kind, token_totals};
use crate::{OpenError, Sqlite};

const READ_BYTES: usize = 4 << 20;

const BEGIN: [&str; 3] = [
    "BEGIN",
    // No node can join meanwhile. The source may be slow to read.
    "LOCK TABLE nodes",
    "SELECT set_config('runbus.node', '0', true), set_config('idle_in_transaction_session_timeout', '0', true), require(
         NOT EXISTS (SELECT FROM threads) AND NOT EXISTS (SELECT FROM settings) AND NOT EXISTS (SELECT FROM nodes),
         'the database is in use by a hub already; give an empty one')",
];

impl Postgres {
    /// Copies everything in `source` to the unused database at `url`, or else nothing. Gives the
    /// threads, runs, events and bytes that were copied.
    pub fn transfer(source: &Sqlite, url: &str) -> Result<Totals, OpenError> {
        let target = Self::open(url)?;
        let copying = async {
            let mut transfer = Transfer {
                source,
                connection: target.writer.connection().await?,
                copied: Totals::default(),
            };
            transfer.everything().await.map(|()| transfer.copied)
        };
        target.block_on(copying).map_err(|error| OpenError::Database(error.to_string()))
    }
}

struct Transfer<'t> {
    source: &'t Sqlite,
    connection: Connection,
    copied: Totals,
}

impl Transfer<'_> {
    async fn everything(&mut self) -> Result<(), StoreError> {
        self.send(BEGIN.map(|sql| sql!(sql))).await?;
        // Tickets, callback tokens and the ids that agents know threads by all follow from it.
        self.send([sql!("UPDATE meta SET secret = $1", self.source.secret().to_vec())]).await?;
        for [kind, key, value] in self.source.table("SELECT kind, key, value FROM settings", [])? {
            self.send([sql!(
                "INSERT INTO settings VALUES ($1, $2, $3)",
                kind,
                text(&key),
                text(&value)
            )])
            .await?;
        }
        for [id, json] in self.source.table("SELECT id, json FROM notices", [])? {
            self.send([sql!("INSERT INTO notices VALUES ($1, NULL, $2)", id, text(&json))]).await?;
        }
        let retired =
            self.source.table("SELECT CAST(digest AS TEXT) FROM retired_thread_ids", [])?;
        let retired: Vec<String> = retired.into_iter().map(|[digest]| digest).collect();
        self.send([sql!(
            "INSERT INTO retired_thread_ids SELECT unnest($1::text[])::bigint",
            retired
        )])
        .await?;
        for tenant in self.source.tenants()? {
            for thread in
                oldest_first(Filter::default(), |filter| self.source.threads(&tenant, filter))?
            {
                self.thread(&ThreadKey::new(&*tenant, &*thread.thread_id), &thread).await?;
            }
        }
        self.send([sql!("ANALYZE threads, runs, batches"), sql!("COMMIT")]).await
    }

    async fn thread(&mut self, key: &ThreadKey, thread: &ThreadRecord) -> Result<(), StoreError> {
        const THREAD: &str = "currval(pg_get_serial_sequence('threads', 'no'))";
        let (transcript, answers) = (self.source.transcript(key)?, self.source.table(
            "SELECT interrupt_id FROM answers WHERE thread = (SELECT no FROM threads WHERE tenant = ? AND thread_id = ?)",
            [&key.tenant, &key.thread_id],
        )?);
        let mut statements = vec![sql!(
            "INSERT INTO threads (tenant, thread_id, name, agent, owner, project, status, archived, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
            text(&key.tenant), text(&key.thread_id), some_text(&thread.name), some_text(&thread.agent), some_text(&thread.user),
            some_text(&thread.project), thread.status.as_str(), thread.archived,
            thread.created_at.as_millisecond(), thread.updated_at.as_millisecond(),
        )];
        statements.extend(thread.agent_thread_id.iter().map(|id| {
            sql!(format!("INSERT INTO agent_thread_ids VALUES ({THREAD}, $1)"), text(id))
        }));
        statements.extend(transcript.iter().map(|json| {
            sql!(format!("INSERT INTO transcripts VALUES ({THREAD}, $1)"), json.as_bytes())
        }));
        statements.extend(
            answers
                .iter()
                .map(|[id]| sql!(format!("INSERT INTO answers VALUES ({THREAD}, $1)"), text(id))),
        );
        self.send(statements).await?;
        self.copied.threads += 1;

        let mut filter = Filter::default();
        filter.thread_id = Some(thread.thread_id.clone());
        for run in oldest_first(filter, |filter| self.source.runs(&key.tenant, filter))? {
            self.run(&run).await?;
        }
        Ok(())
    }

    async fn run(&mut self, run: &RunRecord) -> Result<(), StoreError> {
        let (key, mut attachments) = (RunKey::from(run), Vec::new());
        for which in [
            Attachment::Input,
            Attachment::ResumeState,
            Attachment::Checkpoint,
            Attachment::Handover,
        ] {
            attachments.extend(self.source.attachment(&key, which)?.map(|json| (which, json)));
        }
        let input = attachments.iter().find(|(which, _)| *which == Attachment::Input);
        let bytes = self.events(run, input.map_or(0, |(_, json)| json.len() as u64)).await?;
        let (input_tokens, output_tokens) = token_totals(&run.usage);
        let mut statements = vec![sql!(
            "WITH slot AS (INSERT INTO slots SELECT $1, $2, $3, $5, 0 WHERE $8 IN ('queued', 'running'))
             INSERT INTO runs (id, thread, tenant, thread_id, run_id, agent, owner, project, status, last_seq, next_offset, bytes,
                 finding_count, input_tokens, output_tokens, calls_back, fingerprint, last_request, created_at, ended_at, skipped, usage, error)
             SELECT $1, no, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22
             FROM threads WHERE tenant = $2 AND thread_id = $3",
            run.id, text(&run.tenant), text(&run.thread_id), text(&run.run_id), some_text(&run.agent), some_text(&run.user),
            some_text(&run.project), run.status.as_str(), run.last_seq.cast_signed(), run.next_offset.cast_signed(),
            bytes.cast_signed(), run.finding_count.cast_signed(), input_tokens, output_tokens, run.calls_back,
            run.fingerprint.map(u64::cast_signed), run.last_request.map(u64::cast_signed), run.created_at.as_millisecond(),
            run.ended_at.map(|at| at.as_millisecond()), run.skipped, json_text(&run.usage), json_text(&run.error),
        )];
        statements.extend(
            attachments
                .iter()
                .map(|(which, json)| write::attach(run.id, attachment_kind(*which), json)),
        );
        let findings: Vec<String> = self.source.findings(&key)?.iter().map(json_text).collect();
        statements.push(sql!(
            "INSERT INTO findings (run, json) SELECT $1, unnest($2::text[])",
            run.id,
            findings
        ));
        self.copied.runs += 1;
        (self.copied.events, self.copied.stored_bytes) =
            (self.copied.events + run.last_seq, self.copied.stored_bytes + bytes);
        self.send(statements).await
    }

    /// Copies a run's log, and gives `bytes` with its size added.
    async fn events(&mut self, run: &RunRecord, mut bytes: u64) -> Result<u64, StoreError> {
        let (key, mut reached) = (RunKey::from(run), 0);
        while reached < run.last_seq {
            let batches = self.source.read(&key, reached, READ_BYTES)?;
            let missing = || {
                StoreError::new(format!("the events of run {} after {reached} are missing", run.id))
            };
            reached = batches.last().ok_or_else(missing)?.last_seq;
            self.send(batches.iter().map(|batch| {
                let frames = batch.frames.bytes();
                bytes += frames.len() as u64;
                // Only the newest batch's offset is ever read, and the run's own row has that.
                sql!(
                    "INSERT INTO batches VALUES ($1, $2, $3, $4, 0, $5, $6)",
                    run.id,
                    batch.last_seq.cast_signed(),
                    batch.at.as_millisecond(),
                    frames.len() as i64,
                    bytes.cast_signed(),
                    crate::packing::pack(frames),
                )
            }))
            .await?;
        }
        Ok(bytes)
    }

    async fn send<'s>(
        &mut self,
        statements: impl IntoIterator<Item = Statement<'s>>,
    ) -> Result<(), StoreError> {
        Ok(self.connection.send_all(&statements.into_iter().collect::<Vec<_>>()).await.map(drop)?)
    }
}

/// A whole list, in the order that gives entries with equal times the same order again.
fn oldest_first<T>(
    mut filter: Filter,
    list: impl Fn(&Filter) -> Result<Page<T>, StoreError>,
) -> Result<Vec<T>, StoreError> {
    let mut entries = Vec::new();
    filter.limit = Some(usize::MAX);
    loop {
        let page = list(&filter)?;
        entries.extend(page.entries);
        filter.cursor = page.next_cursor;
        if filter.cursor.is_none() {
            return Ok(entries.into_iter().rev().collect());
        }
    }
}
