//! One transaction: the statements for each kind of [`Write`].

use foldhash::HashMap;
use runbus_protocol::TreeChange;
use rusqlite::{Connection, params};
use uuid::Uuid;

use super::flush::JournalFlush;
use super::index::{AddedBatch, OpenRun, OpenRuns};
use super::journal::BatchRow;
use super::{segments, tree, words};
use crate::columns::{attachment_kind, digests_to_bytes, token_totals};
use crate::{
    Append, Attachment, Changes, Close, ConvertedThread, NewRun, RunKey, RunRecord, RunState,
    RunStatus, TOMBSTONE_LIFE, ThreadChange, ThreadKey, Tombstone, Write,
};

/// A transaction that is being written.
pub(super) struct Commit<'c> {
    pub connection: &'c Connection,
    open_runs: &'c OpenRuns,
    last_batch: &'c mut i64,
    index_changes: IndexChanges,
}

/// What a transaction changes in [`OpenRuns`]. Readers must not see that before it is committed.
#[derive(Default)]
pub(super) struct IndexChanges {
    /// Runs that were created, were given an extent or several batches, or (as `None`) were closed.
    replaced: HashMap<Uuid, Option<OpenRun>>,
    /// Runs that only gained one batch. That is the common case, and needs no copy of the run.
    added: HashMap<Uuid, AddedBatch>,
}

impl IndexChanges {
    pub fn apply_to(self, open_runs: &OpenRuns) {
        let mut open_runs = open_runs.lock();
        for (id, added) in self.added {
            open_runs.entry(id).and_modify(|run| run.add(added));
        }
        for (id, run) in self.replaced {
            match run {
                Some(run) => open_runs.insert(id, run),
                None => open_runs.remove(&id),
            };
        }
    }

    fn has(&self, id: &Uuid) -> bool {
        self.replaced.contains_key(id) || self.added.contains_key(id)
    }
}

impl<'c> Commit<'c> {
    pub fn new(
        connection: &'c Connection,
        open_runs: &'c OpenRuns,
        last_batch: &'c mut i64,
    ) -> Self {
        Self { connection, open_runs, last_batch, index_changes: IndexChanges::default() }
    }

    pub fn into_index_changes(self) -> IndexChanges {
        self.index_changes
    }

    /// Flushes the journal. This must come before anything else in the transaction.
    pub fn flush(&mut self, flush: &JournalFlush) -> rusqlite::Result<()> {
        let indexed = flush.full_runs.iter().map(|(id, run)| (*id, Some(run.indexed())));
        self.index_changes.replaced.extend(indexed);
        flush.write(self.connection)
    }

    pub fn execute(&self, sql: &str, values: impl rusqlite::Params) -> rusqlite::Result<()> {
        self.connection.prepare_cached(sql)?.execute(values).map(drop)
    }

    pub fn apply(&mut self, write: &Write) -> rusqlite::Result<()> {
        match write {
            Write::CreateRun(new) => self.create_run(new),
            Write::Append(append) => self.append(append),
            Write::ChangeThread(thread, change) => self.change_thread(thread, change),
            Write::ChangeTree(thread, change) => self.change_tree(thread, change),
            Write::ConvertThread(converted) => self.convert_thread(converted),
            Write::Index(entries) => words::add(self.connection, entries),
            Write::Compact(compactions) => segments::compact(self.connection, compactions),
            Write::DeleteThread(thread, tombstone) => {
                self.delete_thread(thread)?;
                tombstone.as_ref().map_or(Ok(()), |tombstone| self.add_tombstone(tombstone))
            }
            // Only the nodes of a cluster own threads, and they cannot share this store.
            Write::ReleaseThread(_) => Err(rusqlite::Error::InvalidQuery),
            Write::ForgetNotice(id) => self.execute("DELETE FROM notices WHERE id = ?", [id]),
            Write::Setting { kind, key, value: Some(value) } => {
                self.execute("REPLACE INTO settings VALUES (?, ?, ?)", params![kind, key, value])
            }
            Write::Setting { kind, key, value: None } => {
                self.execute("DELETE FROM settings WHERE kind = ? AND key = ?", params![kind, key])
            }
        }
    }

    fn create_run(&mut self, new: &NewRun) -> rusqlite::Result<()> {
        let NewRun { record, input, opening, tree, answers, agent_thread_id } = new;
        let RunRecord {
            id,
            tenant,
            thread_id,
            run_id,
            agent,
            user,
            project,
            status,
            created_at,
            calls_back,
            fingerprint,
            // Appends set the rest.
            error: _,
            skipped: _,
            usage: _,
            last_seq: _,
            next_offset: _,
            finding_count: _,
            ended_at: _,
            last_request: _,
        } = record;
        let status = status.as_str();
        let at = created_at.as_millisecond();
        let mut upsert = self.connection.prepare_cached(
            "INSERT INTO threads (tenant, thread_id, agent, user, project, status, created_at, updated_at, agent_thread_id)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?7, ?8)
             ON CONFLICT DO UPDATE SET
                 agent = coalesce(?3, agent), project = ?5, status = iif(?6 = 'queued', status, ?6), updated_at = ?7
             RETURNING no",
        )?;
        let values = params![tenant, thread_id, agent, user, project, status, at, agent_thread_id];
        let thread: i64 = upsert.query_one(values, |row| row.get(0))?;
        self.execute(
            "INSERT INTO runs (id, thread, tenant, thread_id, run_id, agent, user, project, status, bytes, calls_back, fingerprint, created_at)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                id.as_bytes(), thread, tenant, thread_id, run_id, agent, user, project, status,
                input.as_ref().map_or(0, String::len) as i64, calls_back, fingerprint.map(u64::cast_signed), at,
            ],
        )?;
        let run = self.connection.last_insert_rowid();
        let open = OpenRun::new(run, tenant.as_str().into(), 0, 0);
        self.index_changes.replaced.insert(*id, Some(open));
        if let Some(input) = input {
            self.attach(run, Attachment::Input, input)?;
        }
        if let Some(opening) = opening {
            self.attach(run, Attachment::Opening, opening)?;
        }
        if let Some(change) = tree {
            tree::change(self.connection, thread, change)?;
        }
        for interrupt in answers {
            self.execute(
                "INSERT OR IGNORE INTO answers VALUES (?, ?)",
                params![thread, interrupt],
            )?;
        }
        Ok(())
    }

    fn attach(&self, run: i64, which: Attachment, json: &str) -> rusqlite::Result<()> {
        let values = params![run, attachment_kind(which), json];
        self.execute("REPLACE INTO attachments VALUES (?, ?, ?)", values)
    }

    /// This transaction's own copy of an open run, which is made on first use.
    fn open_run(&mut self, id: Uuid) -> Option<&mut OpenRun> {
        let IndexChanges { replaced, added } = &mut self.index_changes;
        let copy = || {
            let mut run = self.open_runs.lock().get(&id)?.clone();
            if let Some(added) = added.remove(&id) {
                run.add(added);
            }
            Some(run)
        };
        replaced.entry(id).or_insert_with(copy).as_mut()
    }

    fn append(&mut self, append: &Append) -> rusqlite::Result<()> {
        // `BatchRow::of` takes the batch and the offset.
        let Append { run: RunKey { thread: _, id }, batch: _, next_offset: _, changes } = append;
        let summary = |run: &OpenRun| (run.no, run.is_full());
        let found = if self.index_changes.has(id) {
            self.open_run(*id).map(|run| summary(run))
        } else {
            self.open_runs.lock().get(id).map(summary)
        };
        let (run, is_full) = found.ok_or(rusqlite::Error::QueryReturnedNoRows)?;

        *self.last_batch += 1;
        let row = BatchRow::of(append, *self.last_batch, run);
        row.insert(self.connection)?;
        if let Some(Some(copy)) = self.index_changes.replaced.get_mut(id) {
            copy.add(row.added());
        } else {
            self.index_changes.added.insert(*id, row.added());
        }

        if let Some(changes) = changes {
            self.change_run(run, changes)?;
            if changes.close.is_some() {
                return self.write_last_extent(*id);
            }
        }
        if is_full { self.write_extent(*id) } else { Ok(()) }
    }

    /// Writes an extent for the run's batches that are in none.
    pub fn write_extent(&mut self, id: Uuid) -> rusqlite::Result<()> {
        let connection = self.connection;
        if let Some(run) = self.open_run(id) {
            run.write_extent(connection)?;
            *run = run.indexed();
        }
        Ok(())
    }

    /// Writes the extent of a run that gets no more batches, and takes the run out of memory.
    fn write_last_extent(&mut self, id: Uuid) -> rusqlite::Result<()> {
        self.write_extent(id)?;
        self.index_changes.replaced.insert(id, None);
        Ok(())
    }

    fn change_run(&self, run: i64, changes: &Changes) -> rusqlite::Result<()> {
        let Changes { findings, finding_count, attachments, tree, state, close } = changes;
        for finding in findings {
            self.execute("INSERT INTO findings VALUES (?, ?)", params![run, json(finding)?])?;
        }
        if *finding_count > 0 {
            self.execute(
                "UPDATE runs SET finding_count = finding_count + ? WHERE no = ?",
                [finding_count.cast_signed(), run],
            )?;
        }
        for (which, json) in attachments {
            self.attach(run, *which, json)?;
        }
        for change in tree {
            let mut select =
                self.connection.prepare_cached("SELECT thread FROM runs WHERE no = ?")?;
            tree::change(self.connection, select.query_one([run], |row| row.get(0))?, change)?;
        }
        if let Some(state) = state {
            self.set_state(run, state)?;
        }
        if let Some(close) = close {
            self.close_run(run, close)?;
        }
        Ok(())
    }

    fn set_state(&self, run: i64, state: &RunState) -> rusqlite::Result<()> {
        let RunState { status, error, usage } = state;
        self.execute(
            "UPDATE threads SET status = ?2 WHERE no = (SELECT thread FROM runs WHERE no = ?1 AND (status != 'queued' OR ?3))",
            params![run, status.as_str(), *status == RunStatus::Running],
        )?;
        let (input_tokens, output_tokens) = token_totals(usage);
        self.execute(
            "UPDATE runs SET status = ?, error = ?, usage = ?, input_tokens = ?, output_tokens = ? WHERE no = ?",
            params![status.as_str(), json(error)?, json(usage)?, input_tokens, output_tokens, run],
        )
    }

    fn close_run(&self, run: i64, close: &Close) -> rusqlite::Result<()> {
        let Close { at, has_begun, is_skipped, last_request, unanswered, notices } = close;
        let at = at.as_millisecond();
        let mut update = self.connection.prepare_cached(
            "UPDATE runs SET ended_at = ?, last_request = ?, skipped = ?
             WHERE no = ? RETURNING thread",
        )?;
        let values = params![at, last_request.map(u64::cast_signed), is_skipped, run];
        let thread: i64 = update.query_one(values, |row| row.get(0))?;
        self.execute(
            "DELETE FROM attachments WHERE run = ? AND kind NOT IN ('input', 'opening')",
            [run],
        )?;
        if *has_begun {
            self.execute(
                "UPDATE threads SET updated_at = ?1, last_closed_run = ?2, status = (SELECT status FROM runs WHERE no = ?2)
                 WHERE no = ?3",
                [at, run, thread],
            )?;
        }
        for (id, json) in notices {
            self.execute("REPLACE INTO notices VALUES (?, ?)", [id, json])?;
        }
        for interrupt in unanswered {
            self.execute(
                "DELETE FROM answers WHERE thread = ? AND interrupt_id = ?",
                params![thread, interrupt],
            )?;
        }
        Ok(())
    }

    fn change_thread(&self, thread: &ThreadKey, change: &ThreadChange) -> rusqlite::Result<()> {
        let ThreadKey { tenant, thread_id } = thread;
        let ThreadChange { name, archived, metadata, head: _ } = change;
        self.execute(
            "UPDATE threads SET name = nullif(coalesce(?, name), ''), archived = coalesce(?, archived) WHERE tenant = ? AND thread_id = ?",
            params![name, archived, tenant, thread_id],
        )?;
        let Some(thread) = tree::number(self.connection, thread)? else { return Ok(()) };
        for (key, value) in metadata.iter().flatten() {
            match value {
                Some(value) => self.execute(
                    "REPLACE INTO thread_metadata VALUES (?, ?, ?)",
                    params![thread, key, value],
                )?,
                None => self.execute(
                    "DELETE FROM thread_metadata WHERE thread = ? AND key = ?",
                    params![thread, key],
                )?,
            }
        }
        Ok(())
    }

    fn change_tree(&self, thread: &ThreadKey, change: &TreeChange) -> rusqlite::Result<()> {
        let Some(thread) = tree::number(self.connection, thread)? else { return Ok(()) };
        tree::change(self.connection, thread, change)?;
        if change.head.is_none() {
            return Ok(());
        }
        self.execute("UPDATE threads SET switches = switches + 1, switched_after = last_closed_run WHERE no = ?", [thread])
    }

    fn convert_thread(&self, converted: &ConvertedThread) -> rusqlite::Result<()> {
        let ConvertedThread { thread, changes, inputs } = converted;
        let Some(thread) = tree::number(self.connection, thread)? else { return Ok(()) };
        for change in changes {
            tree::change(self.connection, thread, change)?;
        }
        for (id, input) in inputs {
            let mut update = self.connection.prepare_cached(
                "UPDATE runs SET bytes = bytes + ? - (SELECT octet_length(json) FROM attachments WHERE run = no AND kind = 'input')
                 WHERE id = ? RETURNING no",
            )?;
            let run =
                update.query_one(params![input.len() as i64, id.as_bytes()], |row| row.get(0))?;
            self.attach(run, Attachment::Input, input)?;
        }
        self.execute("DELETE FROM transcripts WHERE thread = ?", [thread])?;
        self.execute("DELETE FROM unconverted WHERE thread = ?", [thread])
    }

    fn add_tombstone(
        &self,
        Tombstone { digest, at, message_digests }: &Tombstone,
    ) -> rusqlite::Result<()> {
        let at = at.as_millisecond();
        self.execute(
            "DELETE FROM tombstones WHERE at <= ?",
            [at - TOMBSTONE_LIFE.as_millis() as i64],
        )?;
        let values = params![digest, at, digests_to_bytes(message_digests)];
        self.execute("INSERT INTO tombstones VALUES (?, ?, ?)", values)
    }

    fn delete_thread(&mut self, thread: &ThreadKey) -> rusqlite::Result<()> {
        let ThreadKey { tenant, thread_id } = thread;
        let mut select_open = self.connection.prepare_cached(
            "SELECT id FROM runs WHERE thread = (SELECT no FROM threads WHERE tenant = ? AND thread_id = ?) AND ended_at IS NULL",
        )?;
        let open = select_open.query_map([tenant, thread_id], |row| row.get(0))?;
        // Clean-up finds a deleted run's batches through its extents, so every batch must be in
        // one.
        for id in open.collect::<rusqlite::Result<Vec<_>>>()? {
            self.write_last_extent(Uuid::from_bytes(id))?;
        }
        self.execute(
            "INSERT OR IGNORE INTO retired_thread_ids SELECT ?3 FROM threads
             WHERE tenant = ?1 AND thread_id = ?2 AND ?3 IS NOT NULL AND agent IS NOT NULL AND agent_thread_id IS NULL",
            params![tenant, thread_id, thread.retired_id()],
        )?;
        self.execute("DELETE FROM threads WHERE tenant = ? AND thread_id = ?", [tenant, thread_id])
    }
}

fn json(value: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}
