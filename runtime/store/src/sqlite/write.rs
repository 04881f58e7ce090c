//! One commit: the statements for each kind of [`Write`].

use runbus_protocol::TreeChange;
use rusqlite::{ToSql, params};
use uuid::Uuid;

use super::index::{IndexChanges, OpenRun, OpenRuns};
use super::journal::BatchRow;
use super::statements::Statements;
use super::{ledger, segments, tree, words};
use crate::columns::{attachment_kind, digests_to_bytes, token_totals};
use crate::{
    Append, Attachment, Changes, Close, ConvertedThread, NewRun, RunKey, RunRecord, RunState,
    RunStatus, TOMBSTONE_LIFE, ThreadChange, ThreadKey, Tombstone, Write,
};

/// A commit that is being written. It only collects its batches, which a flush inserts.
pub(super) struct Commit<'c> {
    statements: Statements<'c>,
    open_runs: &'c OpenRuns,
    last_row: i64,
    index_changes: IndexChanges,
}

/// The threads that `writes` change in more than their events. Returns `None` if one of the writes
/// must not go to the journal: it is rare or large, and its tables are read without a flush.
pub(super) fn threads_if_journalled(writes: &[Write]) -> Option<Vec<ThreadKey>> {
    let mut threads = Vec::new();
    for write in writes {
        match write {
            Write::CreateRun(new) => threads.push(RunKey::from(&new.record).thread),
            Write::Append(Append { run, changes: Some(_), .. }) => threads.push(run.thread.clone()),
            Write::ChangeThread(thread, _) | Write::ChangeTree(thread, _) => {
                threads.push(thread.clone());
            }
            Write::Append(_) | Write::ForgetNotice(_) => {}
            Write::ConvertThread(_)
            | Write::Index(_)
            | Write::Compact(_)
            | Write::DeleteThread(..)
            | Write::KeepAgentThreads(..)
            | Write::EraseUser(_)
            | Write::ReleaseThread(_)
            | Write::Scrub
            | Write::Setting { .. } => return None,
        }
    }
    Some(threads)
}

impl<'c> Commit<'c> {
    /// A commit whose batches are numbered from after `last_row`.
    pub fn new(statements: Statements<'c>, open_runs: &'c OpenRuns, last_row: i64) -> Self {
        Self { statements, open_runs, last_row, index_changes: IndexChanges::default() }
    }

    /// Gives the statements if the journal can have them, and the rest of the commit.
    pub fn finish(self) -> (Option<Vec<u8>>, IndexChanges) {
        (self.statements.into_written(), self.index_changes)
    }

    fn execute(&mut self, sql: &str, values: &[&dyn ToSql]) -> rusqlite::Result<()> {
        self.statements.execute(sql, values)
    }

    pub fn apply(&mut self, write: &Write) -> rusqlite::Result<()> {
        match write {
            Write::CreateRun(new) => self.create_run(new),
            Write::Append(append) => self.append(append),
            Write::ChangeThread(thread, change) => self.change_thread(thread, change),
            Write::ChangeTree(thread, change) => self.change_tree(thread, change),
            Write::ConvertThread(converted) => self.convert_thread(converted),
            Write::Index(entries) => words::add(self.statements.unwritten(), entries),
            Write::Compact(compactions) => {
                segments::compact(self.statements.unwritten(), compactions)
            }
            Write::DeleteThread(thread, tombstone) => {
                self.delete_thread(thread)?;
                tombstone.as_ref().map_or(Ok(()), |tombstone| self.add_tombstone(tombstone))
            }
            Write::KeepAgentThreads(user, threads) => {
                ledger::keep_agent_threads(&mut self.statements, user, threads)
            }
            Write::EraseUser(erasure) => ledger::erase(&mut self.statements, erasure),
            // Only the nodes of a cluster own threads, and they cannot share this store.
            Write::ReleaseThread(_) => Err(rusqlite::Error::InvalidQuery),
            Write::ForgetNotice(id) => {
                self.execute("DELETE FROM notices WHERE id = ?", params![id])
            }
            Write::Scrub => Ok(()),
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
            agent_thread_id: given_thread_id,
            trace,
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
        self.execute(
            "INSERT INTO threads (tenant, thread_id, agent, user, project, status, created_at, updated_at, agent_thread_id)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?7, ?8)
             ON CONFLICT DO UPDATE SET
                 agent = coalesce(?3, agent), project = ?5, status = iif(?6 = 'queued', status, ?6), updated_at = ?7",
            params![tenant, thread_id, agent, user, project, status, at, agent_thread_id],
        )?;
        let thread: i64 = self.statements.select(
            "SELECT no FROM threads WHERE tenant = ? AND thread_id = ?",
            params![tenant, thread_id],
        )?;
        let run = self.statements.insert(
            "INSERT INTO runs (id, thread, tenant, thread_id, run_id, agent, user, project, status, bytes, calls_back, fingerprint, created_at,
                 agent_thread_id, trace)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                id.as_bytes(), thread, tenant, thread_id, run_id, agent, user, project, status,
                input.as_ref().map_or(0, String::len) as i64, calls_back, fingerprint.map(u64::cast_signed), at,
                given_thread_id, trace.as_ref().map(json).transpose()?,
            ],
        )?;
        let open = OpenRun::new(*id, run, tenant.as_str().into(), 0, 0);
        self.index_changes.created.insert(*id, open);
        if let Some(input) = input {
            self.attach(run, Attachment::Input, input)?;
        }
        if let Some(opening) = opening {
            self.attach(run, Attachment::Opening, opening)?;
        }
        if let Some(change) = tree {
            tree::change(&mut self.statements, thread, change)?;
        }
        for interrupt in answers {
            self.execute(
                "INSERT OR IGNORE INTO answers VALUES (?, ?)",
                params![thread, interrupt],
            )?;
        }
        Ok(())
    }

    fn attach(&mut self, run: i64, which: Attachment, json: &str) -> rusqlite::Result<()> {
        let values = params![run, attachment_kind(which), json];
        self.execute("REPLACE INTO attachments VALUES (?, ?, ?)", values)
    }

    fn append(&mut self, append: &Append) -> rusqlite::Result<()> {
        // `BatchRow::of` takes the batch and the offset.
        let Append { run: RunKey { thread: _, id }, batch: _, next_offset: _, changes } = append;
        let run = self.index_changes.number_of_open(*id, self.open_runs);
        let run = run.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
        self.last_row += 1;
        self.index_changes.batches.push(BatchRow::of(append, self.last_row, run));
        let Some(changes) = changes else { return Ok(()) };
        self.change_run(run, changes)?;
        if changes.close.is_some() { self.write_last_extent(*id) } else { Ok(()) }
    }

    /// Writes the extent of a run that gets no more batches.
    fn write_last_extent(&mut self, id: Uuid) -> rusqlite::Result<()> {
        let run = self.index_changes.close(id, self.open_runs);
        run.map_or(Ok(()), |run| run.write_extent(&mut self.statements))
    }

    fn thread_of(&self, run: i64) -> rusqlite::Result<i64> {
        self.statements.select("SELECT thread FROM runs WHERE no = ?", params![run])
    }

    fn change_run(&mut self, run: i64, changes: &Changes) -> rusqlite::Result<()> {
        let Changes { findings, finding_count, attachments, tree, state, agent_thread_id, close } =
            changes;
        for finding in findings {
            self.execute("INSERT INTO findings VALUES (?, ?)", params![run, json(finding)?])?;
        }
        if *finding_count > 0 {
            self.execute(
                "UPDATE runs SET finding_count = finding_count + ? WHERE no = ?",
                params![finding_count.cast_signed(), run],
            )?;
        }
        for (which, json) in attachments {
            self.attach(run, *which, json)?;
        }
        for change in tree {
            let thread = self.thread_of(run)?;
            tree::change(&mut self.statements, thread, change)?;
        }
        if let Some(state) = state {
            self.set_state(run, state)?;
        }
        if let Some(id) = agent_thread_id {
            self.execute("UPDATE runs SET agent_thread_id = ? WHERE no = ?", params![id, run])?;
        }
        if let Some(close) = close {
            self.close_run(run, close)?;
        }
        Ok(())
    }

    fn set_state(&mut self, run: i64, state: &RunState) -> rusqlite::Result<()> {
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

    fn close_run(&mut self, run: i64, close: &Close) -> rusqlite::Result<()> {
        let Close { at, has_begun, is_skipped, last_request, unanswered, notices, charges } = close;
        let at = at.as_millisecond();
        self.execute(
            "UPDATE runs SET ended_at = ?, last_request = ?, skipped = ? WHERE no = ?",
            params![at, last_request.map(u64::cast_signed), is_skipped, run],
        )?;
        let thread = self.thread_of(run)?;
        self.execute(
            "DELETE FROM attachments WHERE run = ? AND kind NOT IN ('input', 'opening')",
            params![run],
        )?;
        if *has_begun {
            self.execute(
                "UPDATE threads SET updated_at = ?1, last_closed_run = ?2, status = (SELECT status FROM runs WHERE no = ?2)
                 WHERE no = ?3",
                params![at, run, thread],
            )?;
        }
        for charge in charges {
            ledger::charge(&mut self.statements, run, at, charge)?;
        }
        for (id, json) in notices {
            self.execute("REPLACE INTO notices VALUES (?, ?)", params![id, json])?;
        }
        for interrupt in unanswered {
            self.execute(
                "DELETE FROM answers WHERE thread = ? AND interrupt_id = ?",
                params![thread, interrupt],
            )?;
        }
        Ok(())
    }

    fn change_thread(&mut self, thread: &ThreadKey, change: &ThreadChange) -> rusqlite::Result<()> {
        let ThreadKey { tenant, thread_id } = thread;
        let ThreadChange { name, archived, metadata, head: _ } = change;
        self.execute(
            "UPDATE threads SET name = nullif(coalesce(?, name), ''), archived = coalesce(?, archived) WHERE tenant = ? AND thread_id = ?",
            params![name, archived, tenant, thread_id],
        )?;
        let Some(thread) = tree::number_in(&self.statements, thread)? else { return Ok(()) };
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

    fn change_tree(&mut self, thread: &ThreadKey, change: &TreeChange) -> rusqlite::Result<()> {
        let Some(thread) = tree::number_in(&self.statements, thread)? else { return Ok(()) };
        tree::change(&mut self.statements, thread, change)?;
        if change.head.is_none() {
            return Ok(());
        }
        self.execute("UPDATE threads SET switches = switches + 1, switched_after = last_closed_run WHERE no = ?", params![thread])
    }

    fn convert_thread(&mut self, converted: &ConvertedThread) -> rusqlite::Result<()> {
        let ConvertedThread { thread, changes, inputs } = converted;
        let Some(thread) = tree::number_in(&self.statements, thread)? else { return Ok(()) };
        for change in changes {
            tree::change(&mut self.statements, thread, change)?;
        }
        for (id, input) in inputs {
            let mut update = self.statements.unwritten().prepare_cached(
                "UPDATE runs SET bytes = bytes + ? - (SELECT octet_length(json) FROM attachments WHERE run = no AND kind = 'input')
                 WHERE id = ? RETURNING no",
            )?;
            let run =
                update.query_one(params![input.len() as i64, id.as_bytes()], |row| row.get(0))?;
            self.attach(run, Attachment::Input, input)?;
        }
        self.execute("DELETE FROM transcripts WHERE thread = ?", params![thread])?;
        self.execute("DELETE FROM unconverted WHERE thread = ?", params![thread])
    }

    fn add_tombstone(
        &mut self,
        Tombstone { digest, at, message_digests }: &Tombstone,
    ) -> rusqlite::Result<()> {
        let at = at.as_millisecond();
        self.execute(
            "DELETE FROM tombstones WHERE at <= ?",
            params![at - TOMBSTONE_LIFE.as_millis() as i64],
        )?;
        let values = params![digest, at, digests_to_bytes(message_digests)];
        self.execute("INSERT INTO tombstones VALUES (?, ?, ?)", values)
    }

    fn delete_thread(&mut self, thread: &ThreadKey) -> rusqlite::Result<()> {
        let ThreadKey { tenant, thread_id } = thread;
        let mut select_open = self.statements.unwritten().prepare_cached(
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
        self.execute(
            "DELETE FROM threads WHERE tenant = ? AND thread_id = ?",
            params![tenant, thread_id],
        )
    }
}

fn json(value: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}
