//! The statements for each kind of [`Write`]. None depends on another's result, so a commit sends
//! them all at once.

use std::borrow::Cow;
use std::collections::HashMap;

use uuid::Uuid;

use super::read::THREAD;
use super::rows::{json_text, optional_text, text, texts};
use super::settings;
use super::statement::{Statement, sql};
use super::{ledger, segments, tree};
use crate::columns::{attachment_kind, digests_to_bytes, token_totals};
use crate::compression::compress;
use crate::{
    Append, Attachment, Batch, Changes, Close, ConvertedThread, NewRun, RunKey, RunRecord,
    RunState, RunStatus, TOMBSTONE_LIFE, ThreadChange, ThreadKey, Tombstone, Write,
};

/// A subquery for the thread of the run whose id is the first parameter.
const THREAD_OF_RUN: &str = "(SELECT thread FROM runs WHERE id = $1)";

/// The statements of a node's commit `number`, with its fence first.
pub(super) fn statements(node: i64, number: i64, writes: &[Write]) -> Vec<Statement<'_>> {
    let mut statements = vec![sql!("SELECT fence($1, $2)", node, number)];
    add_statements(writes, &mut statements);
    // Most commits are only the fence and appends. As one statement, they need no `BEGIN` and
    // `COMMIT`.
    if let ([Write::Append(_), ..], [fence, appends]) = (writes, &mut statements[..]) {
        appends.sql = format!("{} FROM fence($8, $9)", appends.sql).into();
        appends.values.append(&mut fence.values);
        statements.remove(0);
    }
    statements
}

pub(super) fn add_statements<'w>(writes: &'w [Write], statements: &mut Vec<Statement<'w>>) {
    // Neighbouring appends form one group, and every other write is alone in its own.
    for group in writes.chunk_by(|one, next| one.as_append().and(next.as_append()).is_some()) {
        match &group[0] {
            Write::CreateRun(new) => create_run(new, statements),
            Write::Append(_) => append_all(group.iter().filter_map(Write::as_append), statements),
            Write::ChangeThread(thread, change) => change_thread(thread, change, statements),
            Write::ChangeTree(thread, change) => {
                tree::change(&thread.tenant, &thread.thread_id, change, statements);
                statements.extend(change.head.map(|_| count_switch(thread)));
            }
            Write::ConvertThread(converted) => convert_thread(converted, statements),
            Write::Index(entries) => statements.extend(entries.iter().map(tree::add_terms)),
            Write::Compact(compactions) => {
                statements.extend(compactions.iter().map(segments::compact))
            }
            Write::DeleteThread(thread, tombstone) => {
                statements.push(delete_thread(thread));
                statements.extend(tombstone.iter().map(add_tombstone));
            }
            Write::KeepAgentThreads(user, threads) => {
                statements.push(ledger::keep_agent_threads(user, threads))
            }
            Write::EraseUser(erasure) => ledger::erase(erasure, statements),
            Write::ReleaseThread(thread) => statements.push(release_thread(thread)),
            Write::ForgetNotice(id) => {
                statements.push(sql!("DELETE FROM notices WHERE id = $1", id))
            }
            // The server vacuums by itself.
            Write::Scrub => {}
            Write::Setting { kind, key, value } => {
                statements.push(settings::write(kind, key, value.as_deref()))
            }
        }
    }
}

fn create_run<'w>(new: &'w NewRun, statements: &mut Vec<Statement<'w>>) {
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
    statements.push(sql!(
        "WITH thread AS (
             INSERT INTO threads AS held (tenant, thread_id, agent, owner, project, status, created_at, updated_at)
             VALUES ($2, $3, $5, $6, $7, $8, $9, $9)
             ON CONFLICT (tenant, thread_id) DO UPDATE SET
                 agent = coalesce($5, held.agent), project = $7, updated_at = $9,
                 status = CASE $8 WHEN 'queued' THEN held.status ELSE $8 END
             RETURNING no
         ), slot AS (INSERT INTO slots VALUES ($1, $2, $3, $5, this_node()) ON CONFLICT DO NOTHING)
         INSERT INTO runs (id, thread, tenant, thread_id, run_id, agent, owner, project, status, created_at, bytes, calls_back, fingerprint,
             agent_thread_id, trace)
         SELECT $1, no, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14 FROM thread",
        id, text(tenant), text(thread_id), text(run_id),
        optional_text(agent), optional_text(user), optional_text(project),
        status.as_str(), created_at.as_millisecond(), input.as_ref().map_or(0, String::len) as i64,
        calls_back, fingerprint.map(u64::cast_signed), optional_text(given_thread_id), trace.as_ref().map(json_text),
    ));
    if let Some(input) = input {
        statements.push(attach(*id, Attachment::Input, input));
    }
    if let Some(opening) = opening {
        statements.push(attach(*id, Attachment::Opening, opening));
    }
    if let Some(change) = tree {
        tree::change(tenant, thread_id, change, statements);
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
    for Append { run: RunKey { thread, id }, batch, next_offset, changes } in appends {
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
        columns.frames.push(compress(frames));
        // An append with no events adds no batch, so the run's own row has to keep its position.
        if frames.is_empty() {
            let update = "UPDATE runs SET last_seq = $2, next_offset = $3 WHERE id = $1";
            afterwards.push(sql!(update, id, last_seq.cast_signed(), next_offset.cast_signed()));
        }
        if let Some(changes) = changes {
            change_run(thread, *id, changes, &mut afterwards);
        }
    }
    let BatchColumns { run, last_seq, at, bytes, next_offset, growth, frames } = columns;
    let call = "SELECT append($1, $2, $3, $4, $5, $6, $7)";
    statements.push(sql!(call, run, last_seq, at, bytes, next_offset, growth, frames));
    statements.append(&mut afterwards);
}

fn change_run<'w>(
    thread: &'w ThreadKey,
    id: Uuid,
    changes: &'w Changes,
    statements: &mut Vec<Statement<'w>>,
) {
    let Changes { findings, finding_count, attachments, tree, state, agent_thread_id, close } =
        changes;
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
    for change in tree {
        tree::change(&thread.tenant, &thread.thread_id, change, statements);
    }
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
    if let Some(given) = agent_thread_id {
        statements.push(sql!(
            "UPDATE runs SET agent_thread_id = $2 WHERE id = $1",
            id,
            text(given)
        ));
    }
    if let Some(close) = close {
        close_run(id, close, statements);
    }
}

fn close_run<'w>(id: Uuid, close: &'w Close, statements: &mut Vec<Statement<'w>>) {
    let Close { at, has_begun, is_skipped, last_request, unanswered, notices, charges } = close;
    let at = at.as_millisecond();
    statements.push(sql!(
        "WITH freed AS (DELETE FROM slots WHERE run = $1), dropped AS (DELETE FROM attachments WHERE run = $1 AND kind NOT IN ('input', 'opening'))
         UPDATE runs SET ended_at = $2, last_request = $3, skipped = $4,
             (last_seq, next_offset, bytes) = (SELECT last_seq, next_offset, bytes FROM records WHERE id = $1)
         WHERE id = $1",
        id, at, last_request.map(u64::cast_signed), is_skipped,
    ));
    if *has_begun {
        statements.push(sql!(
            "UPDATE threads SET updated_at = $2, status = runs.status, last_closed_run = runs.no FROM runs
             WHERE runs.id = $1 AND threads.no = runs.thread",
            id, at,
        ));
    }
    if !unanswered.is_empty() {
        let delete = format!(
            "DELETE FROM answers WHERE thread = {THREAD_OF_RUN}
                 AND md5(interrupt_id) = ANY (ARRAY(SELECT md5(unnest($2::text[]))))"
        );
        statements.push(sql!(delete, id, texts(unanswered)));
    }
    statements.extend(charges.iter().map(|charge| ledger::charge(id, at, charge)));
    for (notice, json) in notices {
        let insert = "INSERT INTO notices VALUES ($1, this_node(), $2) ON CONFLICT DO NOTHING";
        statements.push(sql!(insert, notice, text(json)));
    }
}

fn change_thread<'w>(
    thread: &'w ThreadKey,
    change: &'w ThreadChange,
    statements: &mut Vec<Statement<'w>>,
) {
    let ThreadKey { tenant, thread_id } = thread;
    let ThreadChange { name, archived, metadata, head: _ } = change;
    statements.push(sql!(
        "UPDATE threads SET name = nullif(coalesce($3, name), ''), archived = coalesce($4, archived)
         WHERE tenant = $1 AND thread_id = $2",
        text(tenant), text(thread_id), optional_text(name), archived,
    ));
    for (key, value) in metadata.iter().flatten() {
        statements.push(match value {
            Some(value) => sql!(
                format!("INSERT INTO thread_metadata SELECT no, $3, $4 FROM {THREAD} AS thread ON CONFLICT (thread, key) DO UPDATE SET value = $4"),
                text(tenant), text(thread_id), text(key), text(value),
            ),
            None => sql!(
                format!("DELETE FROM thread_metadata WHERE thread = {THREAD} AND key = $3"),
                text(tenant), text(thread_id), text(key),
            ),
        });
    }
}

fn count_switch(ThreadKey { tenant, thread_id }: &ThreadKey) -> Statement<'_> {
    sql!(
        "UPDATE threads SET switches = switches + 1, switched_after = last_closed_run WHERE tenant = $1 AND thread_id = $2",
        text(tenant),
        text(thread_id),
    )
}

fn convert_thread<'w>(converted: &'w ConvertedThread, statements: &mut Vec<Statement<'w>>) {
    let ConvertedThread { thread, changes, inputs } = converted;
    for change in changes {
        tree::change(&thread.tenant, &thread.thread_id, change, statements);
    }
    for (id, input) in inputs {
        statements.push(sql!(
            "WITH saved AS (SELECT length(json) - $2::bigint AS bytes FROM attachments WHERE run = $1 AND kind = 'input'), shrunk AS (
                 UPDATE runs SET bytes = runs.bytes - saved.bytes FROM saved WHERE id = $1 RETURNING tenant, saved.bytes
             )
             SELECT add_totals((tenant, 0, 0, 0, 0, -bytes, 0, 0)::totals) FROM shrunk",
            id, input.len() as i64,
        ));
        statements.push(attach(*id, Attachment::Input, input));
    }
    statements.push(sql!(
        format!("WITH old AS (DELETE FROM transcripts WHERE thread = {THREAD}) DELETE FROM unconverted WHERE thread = {THREAD}"),
        text(&thread.tenant), text(&thread.thread_id),
    ));
}

fn add_tombstone(Tombstone { digest, at, message_digests }: &Tombstone) -> Statement<'_> {
    sql!(
        "WITH expired AS (
             DELETE FROM tombstones WHERE ctid = ANY (ARRAY(SELECT ctid FROM tombstones WHERE at <= $4 FOR UPDATE SKIP LOCKED))
         )
         INSERT INTO tombstones VALUES ($1, $2, $3)",
        digest, at.as_millisecond(), digests_to_bytes(message_digests), at.as_millisecond() - TOMBSTONE_LIFE.as_millis() as i64,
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
