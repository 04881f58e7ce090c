//! Copies a whole SQLite store into an empty database, in one transaction.

use strum::VariantArray;

use super::pool::{Connection, Statement, sql};
use super::rows::{json_text, optional_text, text};
use super::{Postgres, write};
use crate::columns::token_totals;
use crate::packing::pack;
use crate::{
    Attachment, Batch, Filter, OpenError, Page, RunKey, RunRecord, Sqlite, Store, StoreError,
    ThreadKey, ThreadRecord, Totals,
};

/// How much of a run's log is held in memory at once.
const READ_BYTES: usize = 4 << 20;

const BEGIN: [&str; 3] = [
    "BEGIN",
    // This lock keeps nodes from joining meanwhile.
    "LOCK TABLE nodes",
    // The timeout is lifted because the source may be slow to read.
    "SELECT set_config('runbus.node', '0', true), set_config('idle_in_transaction_session_timeout', '0', true), require(
         NOT EXISTS (SELECT FROM threads) AND NOT EXISTS (SELECT FROM settings) AND NOT EXISTS (SELECT FROM nodes),
         'the database is in use by a hub already; give an empty one')",
];

impl Postgres {
    /// Copies everything in `source` to the unused database at `url`, or else nothing. Returns the
    /// numbers of threads, runs, events and bytes that were copied.
    pub fn transfer(source: &Sqlite, url: &str) -> Result<Totals, OpenError> {
        let target = Self::open(url)?;
        let copying = async {
            let connection = target.writer.connection().await?;
            Transfer { source, connection, copied: Totals::default() }.everything().await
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
    async fn everything(mut self) -> Result<Totals, StoreError> {
        let source = self.source;
        self.send(BEGIN.map(|sql| sql!(sql))).await?;
        // Tickets, callback tokens and the ids that agents know threads by are derived from the
        // secret.
        self.send([sql!("UPDATE meta SET secret = $1", source.secret().to_vec())]).await?;
        for [kind, key, value] in source.text_rows("SELECT kind, key, value FROM settings", [])? {
            let insert = "INSERT INTO settings VALUES ($1, $2, $3)";
            self.send([sql!(insert, kind, text(&key), text(&value))]).await?;
        }
        for [id, json] in source.text_rows("SELECT id, json FROM notices", [])? {
            self.send([sql!("INSERT INTO notices VALUES ($1, NULL, $2)", id, text(&json))]).await?;
        }
        let retired =
            source.text_rows::<1>("SELECT CAST(digest AS TEXT) FROM retired_thread_ids", [])?;
        let insert = "INSERT INTO retired_thread_ids SELECT unnest($1::text[])::bigint";
        self.send([sql!(insert, retired.into_flattened())]).await?;
        for tenant in source.tenants()? {
            for thread in oldest_first(Filter::default(), |page| source.threads(&tenant, page))? {
                self.thread(&tenant, &thread).await?;
            }
        }
        self.send([sql!("ANALYZE threads, runs, batches"), sql!("COMMIT")]).await?;
        Ok(self.copied)
    }

    async fn thread(&mut self, tenant: &str, thread: &ThreadRecord) -> Result<(), StoreError> {
        const THREAD: &str = "currval(pg_get_serial_sequence('threads', 'no'))";
        let ThreadRecord {
            thread_id,
            name,
            agent,
            user,
            project,
            status,
            archived,
            created_at,
            updated_at,
            agent_thread_id,
        } = thread;
        let transcript = self.source.transcript(&ThreadKey::new(tenant, thread_id.as_str()))?;
        let answers = self.source.text_rows(
            "SELECT interrupt_id FROM answers WHERE thread = (SELECT no FROM threads WHERE tenant = ? AND thread_id = ?)",
            [tenant, thread_id],
        )?;
        let mut statements = vec![sql!(
            "INSERT INTO threads (tenant, thread_id, name, agent, owner, project, status, archived, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
            text(tenant), text(thread_id), optional_text(name), optional_text(agent), optional_text(user),
            optional_text(project), status.as_str(), archived, created_at.as_millisecond(), updated_at.as_millisecond(),
        )];
        let insert = |table| format!("INSERT INTO {table} VALUES ({THREAD}, $1)");
        if let Some(id) = agent_thread_id {
            statements.push(sql!(insert("agent_thread_ids"), text(id)));
        }
        if let Some(json) = &transcript {
            statements.push(sql!(insert("transcripts"), json.as_bytes()));
        }
        for [interrupt] in &answers {
            statements.push(sql!(insert("answers"), text(interrupt)));
        }
        self.send(statements).await?;
        self.copied.threads += 1;

        let filter = Filter { thread_id: Some(thread_id.clone()), ..Filter::default() };
        for run in oldest_first(filter, |page| self.source.runs(tenant, page))? {
            self.run(&run).await?;
        }
        Ok(())
    }

    async fn run(&mut self, run: &RunRecord) -> Result<(), StoreError> {
        let RunRecord {
            id,
            tenant,
            thread_id,
            run_id,
            agent,
            user,
            project,
            status,
            error,
            skipped,
            usage,
            last_seq,
            next_offset,
            finding_count,
            created_at,
            ended_at,
            calls_back,
            fingerprint,
            last_request,
        } = run;
        let key = RunKey::from(run);
        let mut attachments = Vec::new();
        for &which in Attachment::VARIANTS {
            attachments.extend(self.source.attachment(&key, which)?.map(|json| (which, json)));
        }
        let input = attachments.iter().find(|(which, _)| *which == Attachment::Input);
        let input_bytes = input.map_or(0, |(_, json)| json.len() as u64);
        let bytes = self.events(&key, *last_seq, input_bytes).await?;
        let (input_tokens, output_tokens) = token_totals(usage);
        let mut statements = vec![sql!(
            "WITH slot AS (INSERT INTO slots SELECT $1, $2, $3, $5, 0 WHERE $8 IN ('queued', 'running'))
             INSERT INTO runs (id, thread, tenant, thread_id, run_id, agent, owner, project, status, last_seq, next_offset, bytes,
                 finding_count, input_tokens, output_tokens, calls_back, fingerprint, last_request, created_at, ended_at, skipped, usage, error)
             SELECT $1, no, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22
             FROM threads WHERE tenant = $2 AND thread_id = $3",
            id, text(tenant), text(thread_id), text(run_id), optional_text(agent), optional_text(user),
            optional_text(project), status.as_str(), last_seq.cast_signed(), next_offset.cast_signed(),
            bytes.cast_signed(), finding_count.cast_signed(), input_tokens, output_tokens, calls_back,
            fingerprint.map(u64::cast_signed), last_request.map(u64::cast_signed), created_at.as_millisecond(),
            ended_at.map(|at| at.as_millisecond()), skipped, json_text(usage), json_text(error),
        )];
        statements.extend(attachments.iter().map(|(which, json)| write::attach(*id, *which, json)));
        let findings: Vec<String> = self.source.findings(&key)?.iter().map(json_text).collect();
        let insert = "INSERT INTO findings (run, json) SELECT $1, unnest($2::text[])";
        statements.push(sql!(insert, id, findings));
        self.copied.runs += 1;
        self.copied.events += last_seq;
        self.copied.stored_bytes += bytes;
        self.send(statements).await
    }

    /// Copies a run's log up to `end`. Returns the run's size, which is `bytes` plus that of the
    /// log.
    async fn events(&mut self, run: &RunKey, end: u64, mut bytes: u64) -> Result<u64, StoreError> {
        let mut reached = 0;
        while reached < end {
            let batches = self.source.read(run, reached, READ_BYTES)?;
            if batches.is_empty() {
                let cause = format!("the events of run {} after {reached} are missing", run.id);
                return Err(StoreError::new(cause));
            }
            let mut statements = Vec::new();
            for Batch { frames, last_seq, at } in &batches {
                let frames = frames.bytes();
                reached = *last_seq;
                bytes += frames.len() as u64;
                // A batch's offset can be 0, because the run's own row has the newest one.
                statements.push(sql!(
                    "INSERT INTO batches VALUES ($1, $2, $3, $4, 0, $5, $6)",
                    run.id,
                    last_seq.cast_signed(),
                    at.as_millisecond(),
                    frames.len() as i64,
                    bytes.cast_signed(),
                    pack(frames),
                ));
            }
            self.send(statements).await?;
        }
        Ok(bytes)
    }

    async fn send<'s>(
        &mut self,
        statements: impl IntoIterator<Item = Statement<'s>>,
    ) -> Result<(), StoreError> {
        let statements: Vec<_> = statements.into_iter().collect();
        self.connection.send_all(&statements).await?;
        Ok(())
    }
}

/// Reads every page of a list, and reverses it. Inserting the entries in that order keeps the order
/// of those that have the same time.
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
            entries.reverse();
            return Ok(entries);
        }
    }
}
