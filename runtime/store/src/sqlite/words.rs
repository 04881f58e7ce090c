//! The search index, in FTS5.

use rusqlite::{Connection, Result, params};

use super::read::THREAD;
use crate::{NewTerms, Posting, Term, ThreadKey, ThreadNumber, Unindexed};

/// A thread's rows have its number in the upper half of their rowid.
const ROW_BITS: u32 = 32;
const LAST_ROW: i64 = (1 << ROW_BITS) - 1;
/// Each addition merges a page of the index for this many terms. A page holds 300 terms or more,
/// and a term is merged once on each of about six levels.
const TERMS_PER_MERGED_PAGE: usize = 48;

pub(super) fn unindexed(
    connection: &Connection,
    tenant: Option<&str>,
    limit: u32,
) -> Result<Vec<Unindexed>> {
    let mut select = connection.prepare_cached(
        "SELECT tenant, thread_id, no, node, version FROM unindexed CROSS JOIN threads ON no = thread
         WHERE ?1 IS NULL OR tenant = ?1 ORDER BY thread, node LIMIT ?2",
    )?;
    let rows = select.query_map(params![tenant, limit], |row| {
        Ok(Unindexed {
            thread: ThreadKey::new(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str()?),
            number: row.get(2)?,
            node: row.get(3)?,
            version: row.get(4)?,
        })
    })?;
    rows.collect()
}

pub(super) fn terms(connection: &Connection, thread: &ThreadKey) -> Result<Vec<String>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT terms FROM words WHERE rowid > {THREAD} << {ROW_BITS} AND rowid <= ({THREAD} << {ROW_BITS}) + {LAST_ROW}"
    ))?;
    let mut rows = select.query([&thread.tenant, &thread.thread_id])?;
    let mut terms = Vec::new();
    while let Some(row) = rows.next()? {
        terms.extend(row.get_ref(0)?.as_str()?.split(' ').map(str::to_owned));
    }
    Ok(terms)
}

/// FTS5 writes out what it has gathered whenever it is read or a rowid goes down. So all reading is
/// done first, and the rows are then added in order.
pub(super) fn add(connection: &Connection, entries: &[NewTerms]) -> Result<()> {
    let statement = |sql| connection.prepare_cached(sql);
    let mut rows: Vec<(i64, &NewTerms)> = Vec::new();
    for entry in entries {
        let NewTerms { found: Unindexed { thread: _, number, node, version }, terms, are_all } =
            entry;
        let key = params![number, node, version];
        let is_current = if *are_all {
            statement("DELETE FROM unindexed WHERE thread = ? AND node = ? AND version = ?")?
                .execute(key)?
                > 0
        } else {
            statement("SELECT 1 FROM unindexed WHERE thread = ? AND node = ? AND version = ?")?
                .exists(key)?
        };
        if !is_current || terms.is_empty() {
            continue;
        }
        let first = number << ROW_BITS;
        let rowid = match rows.last() {
            _ if *node == 0 => first,
            Some((before, other)) if other.found.number == *number && *before > first => before + 1,
            _ => statement(
                "SELECT coalesce((SELECT rowid FROM words WHERE rowid BETWEEN ?1 AND ?2 ORDER BY rowid DESC LIMIT 1), ?1) + 1",
            )?
            .query_one([first, first + LAST_ROW], |row| row.get(0))?,
        };
        rows.push((rowid, entry));
    }
    let term_count: usize = rows.iter().map(|(_, entry)| entry.terms.len()).sum();
    rows.sort_by_key(|(rowid, _)| *rowid);
    for (rowid, NewTerms { found, terms, are_all: _ }) in rows {
        let values = params![rowid, terms.join(" "), found.node];
        statement("REPLACE INTO words (rowid, terms, node) VALUES (?, ?, ?)")?.execute(values)?;
    }
    let pages = term_count.div_ceil(TERMS_PER_MERGED_PAGE) as i64;
    statement("INSERT INTO words (words, rank) VALUES ('merge', ?)")?.execute([pages]).map(drop)
}

pub(super) fn postings(
    connection: &Connection,
    Term { text, is_prefix }: &Term,
    below: ThreadNumber,
    limit: u32,
) -> Result<Vec<Posting>> {
    let mut select = connection.prepare_cached(
        "SELECT rowid, node FROM words WHERE words MATCH ? AND rowid < ? ORDER BY rowid DESC LIMIT ?",
    )?;
    let query = format!("\"{}\"{}", text.replace('"', ""), if *is_prefix { "*" } else { "" });
    let rows = select
        .query_map(params![query, below.saturating_mul(LAST_ROW + 1), limit], |row| {
            Ok(Posting { thread: row.get::<_, i64>(0)? >> ROW_BITS, node: row.get(1)? })
        })?;
    rows.collect()
}
