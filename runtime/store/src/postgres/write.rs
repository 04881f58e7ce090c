//! Writes as statements. None depends on another's result, so a commit sends them all at once.

use std::collections::HashMap;

use crate::RunStatus;
use crate::{Append, Changes, Close, NewRun, RunKey, RunState, Write};
use uuid::Uuid;

use super::pool::{Statement, sql};
use super::rows::{json_text, some_text, text, texts};
use crate::columns::{attachment_kind, token_totals};
use crate::packing::pack;

const THREAD: &str = "(SELECT thread FROM runs WHERE id = $1)";

/// The statements of a node's commit `number`, its fence first. Appends that stand together share one.
pub(super) fn statements(node: i64, number: i64, writes: &[Write]) -> Vec<Statement<'_>> {
    let mut statements = vec![sql!("SELECT begin_commit($1, $2)", node, number)];
    let are_appends =
        |one: &Write, next: &Write| matches!((one, next), (Write::Append(_), Write::Append(_)));
    for group in writes.chunk_by(are_appends) {
        match &group[0] {
            Write::Append(_) => {
                let appends = group.iter().filter_map(|write| {
                    if let Write::Append(append) = write { Some(append) } else { None }
                });
                statements.push(append_all(appends.clone()));
                for append @ Append { run, batch, changes, .. } in appends {
                    statements.extend(batch.frames.bytes().is_empty().then(|| move_on(append)));
                    changes.iter().for_each(|changes| change_run(run, changes, &mut statements));
                }
            }
            Write::CreateRun(new) => create_run(new, &mut statements),
            other => statements.push(single(other)),
        }
    }
    // Most commits are these two alone. As one statement they need no `BEGIN` and `COMMIT` either.
    if let ([Write::Append(_), ..], [fence, appends]) = (writes, &mut statements[..]) {
        appends.sql = format!("{} FROM begin_commit($8, $9)", appends.sql).into();
        appends.values.append(&mut fence.values);
        statements.remove(0);
    }
    statements
}

fn single(write: &Write) -> Statement<'_> {
    match write {
        Write::ChangeThread(thread, change) => sql!(
            "UPDATE threads SET name = nullif(coalesce($3, name), ''), archived = coalesce($4, archived)
             WHERE tenant = $1 AND thread_id = $2",
            text(&thread.tenant), text(&thread.thread_id), some_text(&change.name), change.archived,
        ),
        Write::DeleteThread(thread) => sql!(
            "WITH freed AS (DELETE FROM slots WHERE tenant = $1 AND thread_id = $2), retired AS (
                 INSERT INTO retired_thread_ids SELECT $3 FROM thread_records
                 WHERE tenant = $1 AND thread_id = $2 AND $3::bigint IS NOT NULL AND agent IS NOT NULL AND agent_thread_id IS NULL
                 ON CONFLICT DO NOTHING
             )
             DELETE FROM threads WHERE tenant = $1 AND thread_id = $2",
            text(&thread.tenant), text(&thread.thread_id), thread.retired_id(),
        ),
        Write::ReleaseThread(thread) => sql!(
            "WITH released AS (DELETE FROM homes WHERE tenant = $1 AND thread_id = $2 AND node = this_node())
             DELETE FROM slots WHERE tenant = $1 AND thread_id = $2 AND node = this_node()
                 AND NOT EXISTS (SELECT FROM runs WHERE id = slots.run)",
            text(&thread.tenant), text(&thread.thread_id),
        ),
        Write::ForgetNotice(id) => sql!("DELETE FROM notices WHERE id = $1", id),
        Write::Setting { kind, key, value: Some(value) } => sql!(
            "WITH counted AS (UPDATE meta SET settings_version = settings_version + 1)
             INSERT INTO settings VALUES ($1, $2, $3) ON CONFLICT (kind, md5(key)) DO UPDATE SET value = $3",
            kind, text(key), text(value),
        ),
        Write::Setting { kind, key, value: None } => sql!(
            "WITH counted AS (UPDATE meta SET settings_version = settings_version + 1)
             DELETE FROM settings WHERE kind = $1 AND md5(key) = md5($2::text)",
            kind, text(key),
        ),
        _ => sql!("SELECT require(false, 'a write of an unknown kind')"),
    }
}

fn create_run<'w>(
    NewRun { record: run, input, answers, agent_thread_id, .. }: &'w NewRun,
    statements: &mut Vec<Statement<'w>>,
) {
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
        run.id, text(&run.tenant), text(&run.thread_id), text(&run.run_id),
        some_text(&run.agent), some_text(&run.user), some_text(&run.project),
        run.status.as_str(), run.created_at.as_millisecond(), input.as_ref().map_or(0, String::len) as i64,
        run.calls_back, run.fingerprint.map(u64::cast_signed),
    ));
    statements.extend(input.iter().map(|input| attach(run.id, "input", input)));
    if let Some(id) = agent_thread_id {
        let naming =
            format!("INSERT INTO agent_thread_ids SELECT {THREAD}, $2 ON CONFLICT DO NOTHING");
        statements.push(sql!(naming, run.id, text(id)));
    }
    if !answers.is_empty() {
        statements.push(sql!(
            format!(
                "INSERT INTO answers SELECT {THREAD}, unnest($2::text[]) ON CONFLICT DO NOTHING"
            ),
            run.id,
            texts(answers),
        ));
    }
}

fn append_all<'w>(appends: impl Iterator<Item = &'w Append>) -> Statement<'w> {
    let mut grown: HashMap<Uuid, i64> = HashMap::new();
    let (runs, seqs, times, lengths, offsets, growths, packed): (
        Vec<_>,
        Vec<_>,
        Vec<_>,
        Vec<_>,
        Vec<_>,
        Vec<_>,
        Vec<_>,
    ) = appends
        .map(|Append { run, batch, next_offset, .. }| {
            let (frames, at) = (batch.frames.bytes(), batch.at.as_millisecond());
            let (length, growth) = (frames.len() as i64, grown.entry(run.id).or_default());
            *growth += length;
            let (seq, offset) = (batch.last_seq.cast_signed(), next_offset.cast_signed());
            (run.id, seq, at, length, offset, *growth, pack(frames))
        })
        .collect();
    let call = "SELECT append($1, $2, $3, $4, $5, $6, $7)";
    sql!(call, runs, seqs, times, lengths, offsets, growths, packed)
}

/// An append with no events leaves no batch to say how far its run has come.
fn move_on(Append { run, batch, next_offset, .. }: &Append) -> Statement<'_> {
    sql!(
        "UPDATE runs SET last_seq = $2, next_offset = $3 WHERE id = $1",
        run.id,
        batch.last_seq.cast_signed(),
        next_offset.cast_signed(),
    )
}

pub(super) fn attach<'w>(run: Uuid, kind: &'static str, json: &'w str) -> Statement<'w> {
    sql!(
        "INSERT INTO attachments VALUES ($1, $2, $3) ON CONFLICT (run, kind) DO UPDATE SET json = excluded.json",
        run,
        kind,
        json.as_bytes(),
    )
}

fn change_run<'w>(
    &RunKey { id, .. }: &RunKey,
    changes: &'w Changes,
    statements: &mut Vec<Statement<'w>>,
) {
    if changes.finding_count > 0 || !changes.findings.is_empty() {
        statements.push(sql!(
            "WITH counted AS (UPDATE runs SET finding_count = finding_count + $2 WHERE id = $1)
             INSERT INTO findings (run, json) SELECT $1, unnest($3::text[])",
            id,
            changes.finding_count.cast_signed(),
            changes.findings.iter().map(json_text).collect::<Vec<_>>(),
        ));
    }
    statements.extend(
        changes.attachments.iter().map(|(which, json)| attach(id, attachment_kind(*which), json)),
    );
    if let Some(RunState { status, error, usage, .. }) = &changes.state {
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
    changes.close.iter().for_each(|close| close_run(id, close, statements));
}

fn close_run<'w>(id: Uuid, close: &'w Close, statements: &mut Vec<Statement<'w>>) {
    let at = close.at.as_millisecond();
    statements.push(sql!(
        "WITH freed AS (DELETE FROM slots WHERE run = $1), dropped AS (DELETE FROM attachments WHERE run = $1 AND kind <> 'input')
         UPDATE runs SET ended_at = $2, last_request = $3, skipped = $4,
             (last_seq, next_offset, bytes) = (SELECT last_seq, next_offset, bytes FROM records WHERE id = $1)
         WHERE id = $1",
        id, at, close.last_request.map(u64::cast_signed), close.is_skipped,
    ));
    statements.extend(close.transcript.iter().map(|transcript| {
        sql!(
            "WITH thread AS (
                 UPDATE threads SET updated_at = $2, status = runs.status FROM runs
                 WHERE runs.id = $1 AND threads.no = runs.thread RETURNING threads.no
             )
             INSERT INTO transcripts SELECT no, $3 FROM thread ON CONFLICT (thread) DO UPDATE SET json = excluded.json",
            id, at, transcript.as_bytes(),
        )
    }));
    if !close.unanswered.is_empty() {
        statements.push(sql!(
            format!(
                "DELETE FROM answers WHERE thread = {THREAD}
                     AND md5(interrupt_id) = ANY (ARRAY(SELECT md5(unnest($2::text[]))))"
            ),
            id,
            texts(&close.unanswered),
        ));
    }
    statements.extend(close.notices.iter().map(|(id, json)| {
        sql!(
            "INSERT INTO notices VALUES ($1, this_node(), $2) ON CONFLICT DO NOTHING",
            id,
            text(json)
        )
    }));
}
