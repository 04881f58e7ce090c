//! One transaction: each kind of write as its statements.

use crate::{Append, Changes, Close, NewRun, RunState, ThreadKey, Write};
use crate::{RunStatus, ThreadChange};
use foldhash::HashMap;
use rusqlite::{Connection, params};
use uuid::Uuid;

use super::flush::Fold;
use super::index::{Added, OpenRun, Recent};
use super::journal::Row;
use crate::columns::{attachment_kind, token_totals};

pub(super) struct Commit<'c> {
    pub connection: &'c Connection,
    recent: &'c Recent,
    last_batch: &'c mut i64,
    touched: Touched,
}

/// What a transaction changes in memory, once it has been committed.
#[derive(Default)]
pub(super) struct Touched {
    /// Runs that were created, indexed or (as `None`) closed.
    replaced: HashMap<Uuid, Option<OpenRun>>,
    /// One batch for each other run, which is the common case and copies nothing.
    added: HashMap<Uuid, Added>,
}

impl Touched {
    pub fn apply_to(self, recent: &Recent) {
        let mut recent = recent.lock();
        for (id, added) in self.added {
            recent.entry(id).and_modify(|run| run.add(added));
        }
        for (id, run) in self.replaced {
            match run {
                Some(run) => recent.insert(id, run),
                None => recent.remove(&id),
            };
        }
    }
}

impl<'c> Commit<'c> {
    pub fn new(connection: &'c Connection, recent: &'c Recent, last_batch: &'c mut i64) -> Self {
        Self { connection, recent, last_batch, touched: Touched::default() }
    }

    pub fn into_touched(self) -> Touched {
        self.touched
    }

    /// Comes before anything else in the transaction.
    pub fn fold(&mut self, fold: &Fold) -> rusqlite::Result<()> {
        let indexed = fold.full.iter().map(|(id, run)| (*id, Some(run.indexed())));
        self.touched.replaced.extend(indexed);
        fold.write(self.connection)
    }

    pub fn execute(&self, sql: &str, values: impl rusqlite::Params) -> rusqlite::Result<()> {
        self.connection.prepare_cached(sql)?.execute(values).map(drop)
    }

    pub fn apply(&mut self, write: &Write) -> rusqlite::Result<()> {
        match write {
            Write::CreateRun(new) => self.create_run(new),
            Write::Append(append) => self.append(append),
            Write::ChangeThread(thread, change) => self.change_thread(thread, change),
            Write::DeleteThread(thread) => self.delete_thread(thread),
            Write::ForgetNotice(id) => self.execute("DELETE FROM notices WHERE id = ?", [id]),
            Write::Setting { kind, key, value: Some(value) } => {
                self.execute("REPLACE INTO settings VALUES (?, ?, ?)", params![kind, key, value])
            }
            Write::Setting { kind, key, value: None } => {
                self.execute("DELETE FROM settings WHERE kind = ? AND key = ?", params![kind, key])
            }
            _ => Err(rusqlite::Error::InvalidQuery),
        }
    }

    fn create_run(
        &mut self,
        NewRun { record: run, input, answers, agent_thread_id, .. }: &NewRun,
    ) -> rusqlite::Result<()> {
        let (status, at) = (run.status.as_str(), run.created_at.as_millisecond());
        let mut upsert = self.connection.prepare_cached(
            "INSERT INTO threads (tenant, thread_id, agent, user, project, status, created_at, updated_at, agent_thread_id)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?7, ?8)
             ON CONFLICT DO UPDATE SET
                 agent = coalesce(?3, agent), project = ?5, status = iif(?6 = 'queued', status, ?6), updated_at = ?7
             RETURNING no",
        )?;
        let thread: i64 = upsert.query_one(
            params![
                run.tenant,
                run.thread_id,
                run.agent,
                run.user,
                run.project,
                status,
                at,
                agent_thread_id
            ],
            |row| row.get(0),
        )?;
        self.execute(
            "INSERT INTO runs (id, thread, tenant, thread_id, run_id, agent, user, project, status, bytes, calls_back, fingerprint, created_at)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                run.id.as_bytes(), thread, run.tenant, run.thread_id, run.run_id, run.agent, run.user, run.project, status,
                input.as_ref().map_or(0, String::len) as i64, run.calls_back, run.fingerprint.map(u64::cast_signed), at,
            ],
        )?;
        let no = self.connection.last_insert_rowid();
        self.touched
            .replaced
            .insert(run.id, Some(OpenRun::new(no, run.tenant.as_str().into(), 0, 0)));
        if let Some(input) = input {
            self.execute("INSERT INTO attachments VALUES (?, 'input', ?)", params![no, input])?;
        }
        answers.iter().try_for_each(|id| {
            self.execute("INSERT OR IGNORE INTO answers VALUES (?, ?)", params![thread, id])
        })
    }

    /// The run as this transaction has it, to be changed.
    fn open_run(&mut self, id: Uuid) -> Option<&mut OpenRun> {
        let (recent, added) = (self.recent, &mut self.touched.added);
        let as_committed = || {
            let mut run = recent.lock().get(&id)?.clone();
            added.remove(&id).into_iter().for_each(|added| run.add(added));
            Some(run)
        };
        self.touched.replaced.entry(id).or_insert_with(as_committed).as_mut()
    }

    fn append(&mut self, append: &Append) -> rusqlite::Result<()> {
        let Append { run, changes, .. } = append;
        let is_first_touch = !self.touched.replaced.contains_key(&run.id)
            && !self.touched.added.contains_key(&run.id);
        let standing = |run: &OpenRun| (run.no, run.is_full());
        let found = match is_first_touch {
            true => self.recent.lock().get(&run.id).map(standing),
            false => self.open_run(run.id).map(|run| standing(run)),
        };
        let (no, is_full) = found.ok_or(rusqlite::Error::QueryReturnedNoRows)?;

        *self.last_batch += 1;
        let row = Row::of(append, *self.last_batch, no);
        row.insert(self.connection)?;
        match self.touched.replaced.get_mut(&run.id) {
            Some(Some(run)) => run.add(row.added()),
            _ => drop(self.touched.added.insert(run.id, row.added())),
        }

        if let Some(changes) = changes {
            self.apply_changes(no, changes)?;
        }
        let closes = changes.as_ref().is_some_and(|changes| changes.close.is_some());
        if closes || is_full { self.index(run.id, !closes) } else { Ok(()) }
    }

    pub fn index(&mut self, id: Uuid, stays_open: bool) -> rusqlite::Result<()> {
        let connection = self.connection;
        let write = |run: &mut OpenRun| run.write_extent(connection).map(|()| run.indexed());
        let indexed = self.open_run(id).map(write).transpose()?;
        self.touched.replaced.insert(id, indexed.filter(|_| stays_open));
        Ok(())
    }

    fn apply_changes(&self, run: i64, changes: &Changes) -> rusqlite::Result<()> {
        for finding in &changes.findings {
            self.execute("INSERT INTO findings VALUES (?, ?)", params![run, json(finding)?])?;
        }
        if changes.finding_count > 0 {
            self.execute(
                "UPDATE runs SET finding_count = finding_count + ? WHERE no = ?",
                [changes.finding_count.cast_signed(), run],
            )?;
        }
        for (which, json) in &changes.attachments {
            self.execute(
                "REPLACE INTO attachments VALUES (?, ?, ?)",
                params![run, attachment_kind(*which), json],
            )?;
        }
        if let Some(standing) = &changes.state {
            self.set_standing(run, standing)?;
        }
        changes.close.as_ref().map_or(Ok(()), |close| self.close_run(run, close))
    }

    fn set_standing(
        &self,
        run: i64,
        RunState { status, error, usage, .. }: &RunState,
    ) -> rusqlite::Result<()> {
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
        let at = close.at.as_millisecond();
        let mut update = self.connection.prepare_cached(
            "UPDATE runs SET ended_at = ?, last_request = ?, skipped = ?
             WHERE no = ? RETURNING thread",
        )?;
        let values = params![at, close.last_request.map(u64::cast_signed), close.is_skipped, run];
        let thread: i64 = update.query_one(values, |row| row.get(0))?;
        self.execute("DELETE FROM attachments WHERE run = ? AND kind != 'input'", [run])?;
        if let Some(transcript) = &close.transcript {
            self.execute("REPLACE INTO transcripts VALUES (?, ?)", params![thread, transcript])?;
            self.execute(
                "UPDATE threads SET updated_at = ?, status = (SELECT status FROM runs WHERE no = ?)
                 WHERE no = ?",
                [at, run, thread],
            )?;
        }
        for (id, json) in &close.notices {
            self.execute("REPLACE INTO notices VALUES (?, ?)", [id, json])?;
        }
        let forget_answer = |id| {
            self.execute(
                "DELETE FROM answers WHERE thread = ? AND interrupt_id = ?",
                params![thread, id],
            )
        };
        close.unanswered.iter().try_for_each(forget_answer)
    }

    fn change_thread(&self, thread: &ThreadKey, change: &ThreadChange) -> rusqlite::Result<()> {
        self.execute(
            "UPDATE threads SET name = nullif(coalesce(?, name), ''), archived = coalesce(?, archived) WHERE tenant = ? AND thread_id = ?",
            params![change.name, change.archived, thread.tenant, thread.thread_id],
        )
    }

    fn delete_thread(&mut self, thread: &ThreadKey) -> rusqlite::Result<()> {
        let key = [&thread.tenant, &thread.thread_id];
        let mut still_open = self.connection.prepare_cached(
            "SELECT id FROM runs WHERE thread = (SELECT no FROM threads WHERE tenant = ? AND thread_id = ?) AND ended_at IS NULL",
        )?;
        // Batches are collected by way of their extents.
        for id in
            still_open.query_map(key, |row| row.get(0))?.collect::<rusqlite::Result<Vec<_>>>()?
        {
            self.index(Uuid::from_bytes(id), false)?;
        }
        self.execute(
            "INSERT OR IGNORE INTO retired_thread_ids SELECT ?3 FROM threads
             WHERE tenant = ?1 AND thread_id = ?2 AND ?3 IS NOT NULL AND agent IS NOT NULL AND agent_thread_id IS NULL",
            params![thread.tenant, thread.thread_id, thread.retired_id()],
        )?;
        self.execute("DELETE FROM threads WHERE tenant = ? AND thread_id = ?", key)
    }
}

fn json(value: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}
