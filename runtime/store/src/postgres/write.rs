//! The statements for each kind of [`Write`]. None depends on another's result, so a commit sends
//! them all at once.

use std::borrow::Cow;
use std::collections::HashMap;

use uuid::Uuid;

use super::pool::{Statement, sql};
use super::rows::{json_text, optional_text, text, texts};
use crate::columns::{attachment_kind, token_totals};
use crate::packing::pack;
use crate::{
    Append, Attachment, Batch, Changes, Close, NewRun, RunKey, RunRecord, RunState, RunStatus,
    ThreadChange, ThreadKey, Write,
};

/// A subquery for the thread of the run whose id is the first parameter.
const THREAD_OF_RUN: &str = "(SELECT thread FROM runs WHERE id = $1)";

/// The statements of a node's commit `number`, with its fence first.
pub(super) fn statements(node: i64, number: i64, writes: &[Write]) -> Vec<Statement<'_>> {
    let mut statements = vec![sql!("SELECT begin_commit($1, $2)", node, number)];
    // Neighbouring appends form one group, and every other write is alone in its own.
    for group in writes.chunk_by(|one, next| one.as_append().and(next.as_append()).is_some()) {
        match &group[0] {
            Write::CreateRun(new) => create_run(new, &mut statements),
            Write::Append(_) => {
                append_all(group.iter().filter_map(Write::as_append), &mut statements)
            }
            Write::ChangeThread(thread, change) => statements.push(change_thread(thread, change)),
            Write::DeleteThread(thread) => statements.push(delete_thread(thread)),
            Write::ReleaseThread(thread) => statements.push(release_thread(thread)),
            Write::ForgetNotice(id) => {
                statements.push(sql!("DELETE FROM notices WHERE id = $1", id))
            }
            Write::Setting { kind, key, value } => {
                statements.push(setting(kind, key, value.as_deref()))
            }
        }
    }
    // Most commits are only the fence and appends. As one statement, they need no `BEGIN` and
    // `COMMIT`.
    if let ([Write::Append(_), ..], [fence, appends]) = (writes, &mut statements[..]) {
        appends.sql = format!("{} FROM begin_commit($8, $9)", appends.sql).into();
        appends.values.append(&mut fence.values);
        statements.remove(0);
    }
    statements
}

fn create_run<'w>(new: &'w NewRun, statements: &mut Vec<Statement<'w>>) {
    let NewRun { record, input, answers, agent_thread_id } = new;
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
    statements.push(sql!(
        "WITH thread AS (
             INSERT INTO threads AS held (tenant, thread_id, agent, owner, project, status, created_at, updated_at)
             VALUES ($2, $3, $5, $6, $7, $8, $9, $9)
             ON CONFLICT (tenant, thread_id) DO UPDATE SET
                 agent = coalesce($5, held.agent), project = $7, updated_at = $9,
                 status = CASE $8 WHEN 'queued' THEN held.status ELSE $8 END
             RETURNING no
         ), slot AS (INSERT INTO slots VALUES ($1, $2, $3, $5, this_node()) ON CONFLICT DO NOTHING)
         INSERT INTO runs (id, thread, tenant, thread_id, run_id, agent, owner, project, status, created_at, bytes, calls_back, fingerprint)
         SELECT $1, no, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12 FROM thread",
        id, text(tenant), text(thread_id), text(run_id),
        optional_text(agent), optional_text(user), optional_text(project),
        status.as_str(), created_at.as_millisecond(), input.as_ref().map_or(0, String::len) as i64,
        calls_back, fingerprint.map(u64::cast_signed),
    ));
    if let Some(input) = input {
        statements.push(attach(*id, Attachment::Input, input));
    }
    if let Some(agent_thread_id) = agent_thread_id {
        let insert = format!(
            "INSERT INTO agent_thread_ids SELECT {THREAD_OF_RUN}, $2 ON CONFLICT DO NOTHING"
        );
        statements.push(sql!(insert, id, text(agent_thread_id)));
    }
    if !answers.is_empty() {
        let insert = format!(
            "INSERT INTO answers SELECT {THREAD_OF_RUN}, unnest($2::text[]) ON CONFLICT DO NOTHING"
        );
        statements.push(sql!(insert, id, texts(answers)));
    }
}

pub(super) fn attach(run: Uuid, which: Attachment, json: &str) -> Statement<'_> {
    sql!(
        "INSERT INTO attachments VALUES ($1, $2, $3) ON CONFLICT (run, kind) DO UPDATE SET json = excluded.json",
        run,
        attachment_kind(which),
        json.as_bytes(),
    )
}

/// The arguments of the SQL function `append`: one array for each column, one element for each
/// batch.
#[derive(Default)]
struct BatchColumns<'w> {
    run: Vec<Uuid>,
    last_seq: Vec<i64>,
    at: Vec<i64>,
    bytes: Vec<i64>,
    next_offset: Vec<i64>,
    /// How many bytes the run has gained in this call, up to and including this batch.
    growth: Vec<i64>,
    frames: Vec<Cow<'w, [u8]>>,
}

/// Adds one statement for the batches of all `appends`, and after it those for their other changes.
fn append_all<'w>(appends: impl Iterator<Item = &'w Append>, statements: &mut Vec<Statement<'w>>) {
    let mut columns = BatchColumns::default();
    let mut growth_by_run: HashMap<Uuid, i64> = HashMap::new();
    let mut afterwards = Vec::new();
    for Append { run: RunKey { thread: _, id }, batch, next_offset, changes } in appends {
        let Batch { frames, last_seq, at } = batch;
        let frames = frames.bytes();
        let growth = growth_by_run.entry(*id).or_default();
        *growth += frames.len() as i64;
        columns.run.push(*id);
        columns.last_seq.push(last_seq.cast_signed());
        columns.at.push(at.as_millisecond());
        columns.bytes.push(frames.len() as i64);
        columns.next_offset.push(next_offset.cast_signed());
        columns.growth.push(*growth);
        columns.frames.push(pack(frames));
        // An append with no events adds no batch, so the run's own row has to keep its position.
        if frames.is_empty() {
            let update = "UPDATE runs SET last_seq = $2, next_offset = $3 WHERE id = $1";
            afterwards.push(sql!(update, id, last_seq.cast_signed(), next_offset.cast_signed()));
        }
        if let Some(changes) = changes {
            change_run(*id, changes, &mut afterwards);
        }
    }
    let BatchColumns { run, last_seq, at, bytes, next_offset, growth, frames } = columns;
    let call = "SELECT append($1, $2, $3, $4, $5, $6, $7)";
    statements.push(sql!(call, run, last_seq, at, bytes, next_offset, growth, frames));
    statements.append(&mut afterwards);
}

fn change_run<'w>(id: Uuid, changes: &'w Changes, statements: &mut Vec<Statement<'w>>) {
    let Changes { findings, finding_count, attachments, state, close } = changes;
    if *finding_count > 0 || !findings.is_empty() {
        statements.push(sql!(
            "WITH counted AS (UPDATE runs SET finding_count = finding_count + $2 WHERE id = $1)
             INSERT INTO findings (run, json) SELECT $1, unnest($3::text[])",
            id,
            finding_count.cast_signed(),
            findings.iter().map(json_text).collect::<Vec<_>>(),
        ));
    }
    statements.extend(attachments.iter().map(|(which, json)| attach(id, *which, json)));
    if let Some(RunState { status, error, usage }) = state {
        let (input_tokens, output_tokens) = token_totals(usage);
        statements.push(sql!(
            "WITH freed AS (DELETE FROM slots WHERE run = $1 AND $8), thread AS (
                 UPDATE threads SET status = $2
                 WHERE no = (SELECT thread FROM runs WHERE id = $1 AND (status <> 'queued' OR $7))
             )
             UPDATE runs SET status = $2, error = $3, usage = $4, input_tokens = $5, output_tokens = $6 WHERE id = $1",
            id, status.as_str(), json_text(error), json_text(usage), input_tokens, output_tokens,
            *status == RunStatus::Running, status.has_ended(),
        ));
    }
    if let Some(close) = close {
        close_run(id, close, statements);
    }
}

fn close_run<'w>(id: Uuid, close: &'w Close, statements: &mut Vec<Statement<'w>>) {
    let Close { at, transcript, is_skipped, last_request, unanswered, notices } = close;
    let at = at.as_millisecond();
    statements.push(sql!(
        "WITH freed AS (DELETE FROM slots WHERE run = $1), dropped AS (DELETE FROM attachments WHERE run = $1 AND kind <> 'input')
         UPDATE runs SET ended_at = $2, last_request = $3, skipped = $4,
             (last_seq, next_offset, bytes) = (SELECT last_seq, next_offset, bytes FROM records WHERE id = $1)
         WHERE id = $1",
        id, at, last_request.map(u64::cast_signed), is_skipped,
    ));
    if let Some(transcript) = transcript {
        statements.push(sql!(
            "WITH thread AS (
                 UPDATE threads SET updated_at = $2, status = runs.status FROM runs
                 WHERE runs.id = $1 AND threads.no = runs.thread RETURNING threads.no
             )
             INSERT INTO transcripts SELECT no, $3 FROM thread ON CONFLICT (thread) DO UPDATE SET json = excluded.json",
            id, at, transcript.as_bytes(),
        ));
    }
    if !unanswered.is_empty() {
        let delete = format!(
            "DELETE FROM answers WHERE thread = {THREAD_OF_RUN}
                 AND md5(interrupt_id) = ANY (ARRAY(SELECT md5(unnest($2::text[]))))"
        );
        statements.push(sql!(delete, id, texts(unanswered)));
    }
    for (notice, json) in notices {
        let insert = "INSERT INTO notices VALUES ($1, this_node(), $2) ON CONFLICT DO NOTHING";
        statements.push(sql!(insert, notice, text(json)));
    }
}

fn change_thread<'w>(thread: &'w ThreadKey, change: &'w ThreadChange) -> Statement<'w> {
    let ThreadKey { tenant, thread_id } = thread;
    let ThreadChange { name, archived } = change;
    sql!(
        "UPDATE threads SET name = nullif(coalesce($3, name), ''), archived = coalesce($4, archived)
         WHERE tenant = $1 AND thread_id = $2",
        text(tenant), text(thread_id), optional_text(name), archived,
    )
}

fn delete_thread(thread: &ThreadKey) -> Statement<'_> {
    let ThreadKey { tenant, thread_id } = thread;
    sql!(
        "WITH freed AS (DELETE FROM slots WHERE tenant = $1 AND thread_id = $2), retired AS (
             INSERT INTO retired_thread_ids SELECT $3 FROM thread_records
             WHERE tenant = $1 AND thread_id = $2 AND $3::bigint IS NOT NULL AND agent IS NOT NULL AND agent_thread_id IS NULL
             ON CONFLICT DO NOTHING
         )
         DELETE FROM threads WHERE tenant = $1 AND thread_id = $2",
        text(tenant), text(thread_id), thread.retired_id(),
    )
}

/// Ends this node's ownership, and frees any slot that it took for a run that was never created.
fn release_thread(ThreadKey { tenant, thread_id }: &ThreadKey) -> Statement<'_> {
    sql!(
        "WITH released AS (DELETE FROM homes WHERE tenant = $1 AND thread_id = $2 AND node = this_node())
         DELETE FROM slots WHERE tenant = $1 AND thread_id = $2 AND node = this_node()
             AND NOT EXISTS (SELECT FROM runs WHERE id = slots.run)",
        text(tenant), text(thread_id),
    )
}

fn setting<'w>(kind: &'w str, key: &'w str, value: Option<&'w str>) -> Statement<'w> {
    match value {
        Some(value) => sql!(
            "WITH counted AS (UPDATE meta SET settings_version = settings_version + 1)
             INSERT INTO settings VALUES ($1, $2, $3) ON CONFLICT (kind, md5(key)) DO UPDATE SET value = $3",
            kind, text(key), text(value),
        ),
        None => sql!(
            "WITH counted AS (UPDATE meta SET settings_version = settings_version + 1)
             DELETE FROM settings WHERE kind = $1 AND md5(key) = md5($2::text)",
            kind, text(key),
        ),
    }
}
