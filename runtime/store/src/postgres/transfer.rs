//! Copies a whole SQLite store into an empty database, in one transaction.

use runbus_protocol::{ThreadRows, TreeChange};
use strum::VariantArray;

use super::link::Part;
use super::pool::Connection;
use super::rows::{json_text, optional_text, text};
use super::statement::{Statement, sql};
use super::{Postgres, tree, write};
use crate::columns::token_totals;
use crate::compression::compress;
use crate::ledger::DAY_MILLISECONDS;
use crate::ledger_sql::COUNTS;
use crate::{
    Attachment, Batch, Filter, InStore, NodeSelector, OpenError, Page, RunKey, RunRecord, Sqlite,
    Store, StoreError, ThreadKey, ThreadRecord, Totals,
};

/// How much of a run's log is held in memory at once.
const READ_BYTES: usize = 4 << 20;

/// How many of a thread's nodes or pieces are held in memory at once.
const ROWS_PER_READ: usize = 64;

const BEGIN: [&str; 3] = [
    "SELECT commit_durably()",
    // This lock keeps nodes from joining meanwhile.
    "LOCK TABLE nodes",
    // The timeout is lifted because the source may be slow to read.
    "SELECT set_config('runbus.node', '0', true), set_config('idle_in_transaction_session_timeout', '0', true), require(
         NOT EXISTS (SELECT FROM threads) AND NOT EXISTS (SELECT FROM settings) AND NOT EXISTS (SELECT FROM nodes)
             AND NOT EXISTS (SELECT FROM charges) AND NOT EXISTS (SELECT FROM accounts),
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
        self.connection.send(&BEGIN.map(|sql| sql!(sql)), Part::Beginning).await?;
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
        let tombstones =
            "SELECT CAST(digest AS TEXT), CAST(at AS TEXT), hex(message_digests) FROM tombstones";
        for [digest, at, messages] in source.text_rows(tombstones, [])? {
            let insert = "INSERT INTO tombstones VALUES ($1::text::bigint, $2::text::bigint, decode($3, 'hex'))";
            self.send([sql!(insert, digest, at, messages)]).await?;
        }
        self.ledger().await?;
        // Searches list threads in the order of their numbers.
        let threads = "SELECT tenant, thread_id, coalesce(name, ''), coalesce(title, '') FROM threads ORDER BY no";
        for [tenant, thread_id, name, title] in source.text_rows(threads, [])? {
            let key = ThreadKey::new(tenant, thread_id);
            let record =
                source.thread(&key)?.ok_or_else(|| StoreError::new("a thread has gone"))?;
            let given = |text: String| Some(text).filter(|text| !text.is_empty());
            self.thread(&key, &ThreadRecord { name: given(name), ..record }, given(title)).await?;
        }
        self.connection.send(&[sql!("ANALYZE threads, runs, batches")], Part::End).await?;
        Ok(self.copied)
    }

    /// Accounts keep their numbers, and get their totals as their threads are copied.
    async fn ledger(&mut self) -> Result<(), StoreError> {
        let source = self.source;
        // The numbers of erased accounts are still in the ledger, so they must not come back.
        let used = "SELECT CAST(seq + 1 AS TEXT) FROM sqlite_sequence WHERE name = 'accounts'";
        for [next] in source.text_rows(used, [])? {
            let restart =
                "SELECT setval(pg_get_serial_sequence('accounts', 'no'), $1::text::bigint)";
            self.send([sql!(restart, next)]).await?;
        }
        for [no, tenant, name] in
            source.text_rows("SELECT CAST(no AS TEXT), tenant, name FROM accounts", [])?
        {
            let insert = "INSERT INTO accounts VALUES ($1::text::bigint, $2, $3, 0)";
            self.send([sql!(insert, no, text(&tenant), text(&name))]).await?;
        }
        for [tenant, user, agent, id] in source.text_rows("SELECT * FROM agent_threads", [])? {
            let insert = "INSERT INTO agent_threads (tenant, owner, agent, thread_id) VALUES ($1, $2, $3, $4)";
            self.send([sql!(insert, text(&tenant), text(&user), text(&agent), text(&id))]).await?;
        }
        let of_day = format!(
            "SELECT model, agent, concat_ws(',', at, run, account, {}) FROM charges
             WHERE tenant = ?1 AND at >= ?2 * {DAY_MILLISECONDS} AND at < (?2 + 1) * {DAY_MILLISECONDS}",
            COUNTS.join(", "),
        );
        let insert = "INSERT INTO charges
             SELECT $1, n[1], n[2], $2, n[3], $3, n[4], n[5], n[6], n[7], n[8], n[9], n[10], n[11]
             FROM (SELECT string_to_array($4, ',')::bigint[] AS n) AS numbers";
        for [tenant, day] in
            source.text_rows("SELECT tenant, CAST(day AS TEXT) FROM daily_tokens", [])?
        {
            for charges in source.text_rows(&of_day, [&tenant, &day])?.chunks(ROWS_PER_READ) {
                let copies = charges.iter().map(|[model, agent, numbers]| {
                    sql!(insert, text(&tenant), text(model), text(agent), numbers)
                });
                self.send(copies).await?;
            }
        }
        self.send([sql!("SELECT add_up_all_charges()")]).await
    }

    async fn thread(
        &mut self,
        key: &ThreadKey,
        thread: &ThreadRecord,
        title: Option<String>,
    ) -> Result<(), StoreError> {
        let tenant = &*key.tenant;
        const THREAD: &str = "currval(pg_get_serial_sequence('threads', 'no'))";
        let ThreadRecord {
            thread_id,
            name,
            metadata,
            agent,
            user,
            project,
            status,
            archived,
            created_at,
            updated_at,
            agent_thread_id,
            position,
        } = thread;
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
        for (name, value) in metadata {
            let insert = format!("INSERT INTO thread_metadata VALUES ({THREAD}, $1, $2)");
            statements.push(sql!(insert, text(name), text(value)));
        }
        for [interrupt] in &answers {
            statements.push(sql!(insert("answers"), text(interrupt)));
        }
        self.send(statements).await?;
        self.copied.threads += 1;
        self.tree(key).await?;
        self.change_tree(
            key,
            TreeChange { head: Some(position.head), title, ..TreeChange::default() },
        )
        .await?;

        let filter = Filter { thread_id: Some(thread_id.clone()), ..Filter::default() };
        for run in oldest_first(filter, |page| self.source.runs(tenant, page))? {
            self.run(&run).await?;
        }
        // Runs have new numbers here, so a follower that resumes is given the thread anew.
        let number_runs = format!(
            "UPDATE threads SET bytes = $1, switches = $2, (last_closed_run, switched_after) = (
                 SELECT coalesce(max(no), 0), coalesce(max(no), 0) FROM runs WHERE thread = threads.no AND ended_at IS NOT NULL
             ) WHERE no = (SELECT {THREAD})"
        );
        self.copied.stored_bytes += position.stored_bytes;
        self.send([sql!(
            number_runs,
            position.stored_bytes.cast_signed(),
            position.switches.cast_signed()
        )])
        .await
    }

    async fn tree(&mut self, thread: &ThreadKey) -> Result<(), StoreError> {
        let source = InStore::new(self.source, thread);
        for ids in source.piece_ids()?.chunks(ROWS_PER_READ) {
            let pieces = source.pieces(ids)?;
            self.change_tree(thread, TreeChange { pieces, ..TreeChange::default() }).await?;
        }
        for after in (0..).step_by(ROWS_PER_READ) {
            let selector = NodeSelector::After { node: after, limit: ROWS_PER_READ as u32 };
            let nodes = self.source.nodes(thread, selector)?;
            if nodes.is_empty() {
                break;
            }
            self.change_tree(thread, TreeChange { nodes, ..TreeChange::default() }).await?;
        }
        for node in source.state_nodes()? {
            let states = Vec::from_iter(source.state(node)?.map(|json| (node, json)));
            self.change_tree(thread, TreeChange { states, ..TreeChange::default() }).await?;
        }
        Ok(())
    }

    async fn change_tree(
        &mut self,
        thread: &ThreadKey,
        change: TreeChange,
    ) -> Result<(), StoreError> {
        let mut statements = Vec::new();
        tree::change(&thread.tenant, &thread.thread_id, &change, &mut statements);
        self.send(statements).await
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
            agent_thread_id,
            trace,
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
                 finding_count, input_tokens, output_tokens, calls_back, fingerprint, last_request, created_at, ended_at, skipped, usage, error,
                 agent_thread_id, trace)
             SELECT $1, no, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24
             FROM threads WHERE tenant = $2 AND thread_id = $3",
            id, text(tenant), text(thread_id), text(run_id), optional_text(agent), optional_text(user),
            optional_text(project), status.as_str(), last_seq.cast_signed(), next_offset.cast_signed(),
            bytes.cast_signed(), finding_count.cast_signed(), input_tokens, output_tokens, calls_back,
            fingerprint.map(u64::cast_signed), last_request.map(u64::cast_signed), created_at.as_millisecond(),
            ended_at.map(|at| at.as_millisecond()), skipped, json_text(usage), json_text(error),
            optional_text(agent_thread_id), trace.as_ref().map(json_text),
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
            let batches = <dyn Store>::read(self.source, run, reached, READ_BYTES)?;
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
                    compress(frames),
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
        self.connection.send(&statements, Part::Middle).await?;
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
