//! A thread's nodes, path states and pieces, and its part of the search index.

use runbus_protocol::pieces::{Piece, PieceId};
use runbus_protocol::{Head, NodeId, NodeRow, TreeChange};
use tokio_postgres::Row;

use super::read::THREAD;
use super::rows::{Columns, document, optional_text, text};
use super::statement::{Statement, sql};
use crate::compression::{compress, decompress_text};
use crate::{
    NewTerms, NodeSelector, Posting, StoreError, Term, ThreadKey, ThreadNumber, Unindexed,
};

pub(super) fn change<'w>(
    tenant: &'w str,
    thread_id: &'w str,
    change: &'w TreeChange,
    statements: &mut Vec<Statement<'w>>,
) {
    let TreeChange { pieces, nodes, states, head, title } = change;
    if !pieces.is_empty() {
        statements.push(sql!(
            format!(
                "INSERT INTO pieces SELECT no, new.* FROM {THREAD} AS thread, unnest($3::bytea[], $4::bigint[], $5::bytea[]) AS new
                 ON CONFLICT DO NOTHING"
            ),
            text(tenant), text(thread_id),
            column(pieces, |piece| &piece.id.0[..]),
            column(pieces, |piece| piece.text.len() as i64),
            column(pieces, |piece| compress(piece.text.as_bytes())),
        ));
    }
    if !nodes.is_empty() {
        statements.push(sql!(
            format!(
                "WITH written AS (
                     INSERT INTO messages
                     SELECT no, new.* FROM {THREAD} AS thread, unnest($3::bigint[], $4::bigint[], $5::bigint[], $6::text[], $7::bytea[]) AS new
                     ON CONFLICT (thread, node) DO UPDATE SET
                         parent = excluded.parent, digest = excluded.digest, message_id = excluded.message_id, json = excluded.json
                     RETURNING thread, node
                 )
                 INSERT INTO unindexed SELECT * FROM written ON CONFLICT (thread, node) DO UPDATE SET version = excluded.version"
            ),
            text(tenant), text(thread_id),
            column(nodes, |row| i64::from(row.node)),
            column(nodes, |row| i64::from(row.parent)),
            column(nodes, |row| row.digest.cast_signed()),
            column(nodes, |row| text(&row.message_id)),
            column(nodes, |row| row.message.as_bytes()),
        ));
    }
    for (node, json) in states {
        let upsert = format!(
            "INSERT INTO path_states SELECT no, $3, $4 FROM {THREAD} AS thread
             ON CONFLICT (thread, node) DO UPDATE SET json = excluded.json"
        );
        statements.push(sql!(
            upsert,
            text(tenant),
            text(thread_id),
            i64::from(*node),
            json.as_bytes()
        ));
    }
    let numbers = |Head { node, state_node, .. }| (i64::from(node), i64::from(state_node));
    let (node, state_node) = head.map(numbers).unzip();
    statements.push(sql!(
        "UPDATE threads SET head = coalesce($3, head), state_node = coalesce($4, state_node),
             title = coalesce(title, $5), bytes = bytes + $6, is_asking = coalesce($7, is_asking)
         WHERE tenant = $1 AND thread_id = $2",
        text(tenant),
        text(thread_id),
        node,
        state_node,
        optional_text(title),
        change.bytes() as i64,
        head.map(|head| head.is_asking),
    ));
}

fn column<'r, R, T>(rows: &'r [R], value: impl Fn(&'r R) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}

pub(super) fn nodes(thread: &ThreadKey, selector: NodeSelector) -> Statement<'_> {
    let (query, node, limit) = match selector {
        NodeSelector::After { node, limit } => (
            format!("SELECT * FROM messages WHERE thread = {THREAD} AND node > $3 ORDER BY node LIMIT $4"),
            node,
            limit,
        ),
        NodeSelector::Upwards { node, limit } => (
            format!(
                "WITH RECURSIVE path AS (
                     SELECT * FROM messages WHERE thread = {THREAD} AND node = $3
                     UNION ALL
                     SELECT above.* FROM path, LATERAL (SELECT * FROM messages WHERE thread = path.thread AND node = path.parent LIMIT 1) AS above
                 ) SELECT * FROM path LIMIT $4"
            ),
            node,
            limit,
        ),
    };
    sql!(query, text(&thread.tenant), text(&thread.thread_id), i64::from(node), i64::from(limit))
}

pub(super) fn children<'q>(thread: &'q ThreadKey, parents: &[NodeId]) -> Statement<'q> {
    sql!(
        format!(
            "SELECT parent, node FROM unnest($3::bigint[]) WITH ORDINALITY AS wanted (id, place),
                 LATERAL (SELECT parent, node FROM messages WHERE thread = {THREAD} AND parent = id OFFSET 0) AS children
             ORDER BY place, node"
        ),
        text(&thread.tenant), text(&thread.thread_id), column(parents, |&node| i64::from(node)),
    )
}

pub(super) fn pieces<'q>(thread: &'q ThreadKey, ids: &'q [PieceId]) -> Statement<'q> {
    let query =
        format!("SELECT id, bytes, text FROM pieces WHERE thread = {THREAD} AND id = ANY ($3)");
    sql!(query, text(&thread.tenant), text(&thread.thread_id), column(ids, |id| &id.0[..]))
}

pub(super) fn node_row(row: &Row) -> Result<NodeRow, StoreError> {
    Ok(NodeRow {
        node: row.node("node"),
        parent: row.node("parent"),
        message_id: row.text("message_id"),
        digest: row.count("digest"),
        message: document(row)?,
    })
}

pub(super) fn piece_id(row: &Row) -> Result<PieceId, StoreError> {
    row.get::<_, &[u8]>("id").try_into().map(PieceId).map_err(StoreError::new)
}

pub(super) fn piece(row: &Row) -> Result<Piece, StoreError> {
    Ok(Piece {
        id: piece_id(row)?,
        text: decompress_text(row.get("text"), row.count("bytes") as u32)?,
    })
}

pub(super) fn unindexed(tenant: Option<&str>, limit: u32) -> Statement<'_> {
    sql!(
        "SELECT tenant, thread_id, thread, node, version
         FROM unindexed, LATERAL (SELECT tenant, thread_id FROM threads WHERE no = thread LIMIT 1) AS named
         WHERE $1::text IS NULL OR tenant = $1 ORDER BY thread, node LIMIT $2",
        tenant.map(text), i64::from(limit),
    )
}

pub(super) fn unindexed_node(row: &Row) -> Result<Unindexed, StoreError> {
    Ok(Unindexed {
        thread: ThreadKey::new(row.text("tenant"), row.text("thread_id")),
        number: row.get("thread"),
        node: row.node("node"),
        version: row.get("version"),
    })
}

pub(super) fn add_terms(NewTerms { found, terms, are_all }: &NewTerms) -> Statement<'_> {
    let Unindexed { thread: _, number, node, version } = found;
    sql!("SELECT add_words($1, $2, $3, $4, $5)", number, i64::from(*node), version, terms, are_all)
}

pub(super) fn postings(
    Term { text, is_prefix }: &Term,
    below: ThreadNumber,
    limit: u32,
) -> Statement<'_> {
    let query =
        format!("'{}'{}", text.replace(['\'', '\\'], ""), if *is_prefix { ":*" } else { "" });
    sql!("SELECT * FROM postings($1::text::tsquery, $2, $3)", query, below, i64::from(limit))
}

pub(super) fn posting(row: &Row) -> Result<Posting, StoreError> {
    Ok(Posting { thread: row.get("thread"), node: row.node("node") })
}
