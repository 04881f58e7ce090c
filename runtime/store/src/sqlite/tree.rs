//! A thread's nodes, path states and pieces.

use runbus_protocol::pieces::{Piece, PieceId};
use runbus_protocol::{Head, NodeId, NodeRow, TreeChange};
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::read::{THREAD, snapshot};
use super::statements::Statements;
use crate::compression::{compress, decompress_text};
use crate::{NodeSelector, ThreadKey};

/// The store's number for a thread, if it exists.
fn number(connection: &Connection, thread: &ThreadKey) -> Result<Option<i64>> {
    number_in(&Statements::new(connection, 0), thread)
}

/// The same within a commit.
pub(super) fn number_in(statements: &Statements<'_>, thread: &ThreadKey) -> Result<Option<i64>> {
    statements.select(&format!("SELECT {THREAD}"), params![thread.tenant, thread.thread_id])
}

pub(super) fn change(
    statements: &mut Statements<'_>,
    thread: i64,
    change: &TreeChange,
) -> Result<()> {
    let TreeChange { pieces, nodes, states, head, title } = change;
    for Piece { id, text } in pieces {
        let values = params![thread, id.0, text.len() as i64, compress(text.as_bytes())];
        statements.execute("INSERT OR IGNORE INTO pieces VALUES (?, ?, ?, ?)", values)?;
    }
    for NodeRow { node, parent, message_id, digest, message } in nodes {
        let values = params![thread, node, parent, digest.cast_signed(), message_id, message];
        statements.execute("REPLACE INTO nodes VALUES (?, ?, ?, ?, ?, ?)", values)?;
        statements
            .execute("REPLACE INTO unindexed VALUES (?, ?, random())", params![thread, node])?;
    }
    for (node, json) in states {
        let values = params![thread, node, json];
        statements.execute("REPLACE INTO path_states VALUES (?, ?, ?)", values)?;
    }
    let (node, state_node) = head.map(|Head { node, state_node, .. }| (node, state_node)).unzip();
    let is_asking = head.map(|head| head.is_asking);
    statements.execute(
        "UPDATE threads SET head = coalesce(?, head), state_node = coalesce(?, state_node),
             is_asking = coalesce(?, is_asking), title = coalesce(title, ?), bytes = bytes + ?
         WHERE no = ?",
        params![node, state_node, is_asking, title, change.bytes() as i64, thread],
    )
}

pub(super) fn nodes(
    connection: &Connection,
    thread: &ThreadKey,
    selector: NodeSelector,
) -> Result<Vec<NodeRow>> {
    let (sql, node, limit) = match selector {
        NodeSelector::After { node, limit } => (
            format!("SELECT * FROM nodes WHERE thread = {THREAD} AND node > ?3 ORDER BY node LIMIT ?4"),
            node,
            limit,
        ),
        NodeSelector::Upwards { node, limit } => (
            format!(
                "WITH RECURSIVE path AS (
                     SELECT * FROM nodes WHERE thread = {THREAD} AND node = ?3
                     UNION ALL
                     SELECT nodes.* FROM path JOIN nodes ON nodes.thread = path.thread AND nodes.node = path.parent
                     LIMIT ?4
                 ) SELECT * FROM path"
            ),
            node,
            limit,
        ),
    };
    let mut select = connection.prepare_cached(&sql)?;
    select.query_map(params![thread.tenant, thread.thread_id, node, limit], node_row)?.collect()
}

fn node_row(row: &Row<'_>) -> Result<NodeRow> {
    Ok(NodeRow {
        node: row.get(1)?,
        parent: row.get(2)?,
        digest: row.get::<_, i64>(3)?.cast_unsigned(),
        message_id: row.get(4)?,
        message: row.get(5)?,
    })
}

pub(super) fn children(
    connection: &Connection,
    thread: &ThreadKey,
    parents: &[NodeId],
) -> Result<Vec<(NodeId, NodeId)>> {
    let mut select = connection.prepare_cached(
        "SELECT parent, node FROM nodes INDEXED BY nodes_by_parent WHERE thread = ? AND parent = ? ORDER BY node",
    )?;
    let _snapshot = snapshot(connection)?;
    let thread = number(connection, thread)?;
    let mut children = Vec::new();
    for parent in parents {
        for child in
            select.query_map(params![thread, parent], |row| Ok((row.get(0)?, row.get(1)?)))?
        {
            children.push(child?);
        }
    }
    Ok(children)
}

pub(super) fn path_state(
    connection: &Connection,
    thread: &ThreadKey,
    node: NodeId,
) -> Result<Option<String>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT json FROM path_states WHERE thread = {THREAD} AND node = ?3"
    ))?;
    select.query_row(params![thread.tenant, thread.thread_id, node], |row| row.get(0)).optional()
}

pub(super) fn state_nodes(connection: &Connection, thread: &ThreadKey) -> Result<Vec<NodeId>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT node FROM path_states WHERE thread = {THREAD} ORDER BY node"
    ))?;
    select.query_map([&thread.tenant, &thread.thread_id], |row| row.get(0))?.collect()
}

pub(super) fn piece_ids(connection: &Connection, thread: &ThreadKey) -> Result<Vec<PieceId>> {
    let mut select = connection
        .prepare_cached(&format!("SELECT id FROM pieces WHERE thread = {THREAD} ORDER BY id"))?;
    select.query_map([&thread.tenant, &thread.thread_id], |row| row.get(0).map(PieceId))?.collect()
}

pub(super) fn pieces(
    connection: &Connection,
    thread: &ThreadKey,
    ids: &[PieceId],
) -> Result<Vec<Piece>> {
    let mut select =
        connection.prepare_cached("SELECT text, bytes FROM pieces WHERE thread = ? AND id = ?")?;
    let _snapshot = snapshot(connection)?;
    let thread = number(connection, thread)?;
    let mut pieces = Vec::new();
    for &id in ids {
        let piece = select.query_row(params![thread, id.0], |row| {
            let text = decompress_text(row.get_ref(0)?.as_blob()?, row.get(1)?);
            Ok(Piece { id, text: text.map_err(|error| FromSqlError::Other(error.into()))? })
        });
        pieces.extend(piece.optional()?);
    }
    Ok(pieces)
}
