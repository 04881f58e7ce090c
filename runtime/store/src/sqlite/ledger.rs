//! The usage ledger and users' accounts. Triggers keep the sums, in `migrations/7.sql`.

use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Result, Row, ToSql, params, params_from_iter};

use super::read::snapshot;
use super::rows::count;
use super::statements::Statements;
use crate::ledger_sql::{Dialect, UsageSql, count_values, usage_row, usage_sql};
use crate::{
    AgentThread, Charge, Day, Erasure, UsageQuery, UsageRow, UserKey, UserSelector, UserTotals,
};

/// Left to itself, SQLite goes through the days of all users for those of one.
const DIALECT: Dialect =
    Dialect { mark: "?", sums_by_account: "daily_charges INDEXED BY daily_charges_by_account" };

/// Charges for the run that has this number, and was closed `at` this time.
pub(super) fn charge(
    statements: &mut Statements<'_>,
    run: i64,
    at: i64,
    Charge { model, counts }: &Charge,
) -> Result<()> {
    let counts = count_values(counts);
    let mut values = Vec::from(params![run, at, model]);
    values.extend(counts.iter().map(|count| count as &dyn ToSql));
    statements.execute(
        "INSERT INTO charges
         SELECT runs.tenant, ?2, ?1, ?3, coalesce(accounts.no, 0), coalesce(agent, ''), ?, ?, ?, ?, ?, ?, ?, ?
         FROM runs LEFT JOIN accounts ON accounts.tenant = runs.tenant AND name = user WHERE runs.no = ?1",
        &values,
    )
}

pub(super) fn keep_agent_threads(
    statements: &mut Statements<'_>,
    UserKey { tenant, user }: &UserKey,
    threads: &[AgentThread],
) -> Result<()> {
    for AgentThread { agent, thread_id } in threads {
        let values = params![tenant, user, agent, thread_id];
        statements.execute("INSERT OR IGNORE INTO agent_threads VALUES (?, ?, ?, ?)", values)?;
    }
    Ok(())
}

pub(super) fn erase(statements: &mut Statements<'_>, erasure: &Erasure) -> Result<()> {
    let Erasure { user: UserKey { tenant, user }, agent_threads, notice } = erasure;
    for AgentThread { agent, thread_id } in agent_threads {
        statements.execute(
            "DELETE FROM agent_threads WHERE tenant = ? AND user = ? AND agent = ? AND thread_id = ?",
            params![tenant, user, agent, thread_id],
        )?;
    }
    if let Some((id, json)) = notice {
        statements.execute("REPLACE INTO notices VALUES (?, ?)", params![id, json])?;
    }
    statements.execute(
        "DELETE FROM accounts WHERE tenant = ?1 AND name = ?2 AND threads = 0
             AND NOT EXISTS (SELECT 1 FROM agent_threads WHERE tenant = ?1 AND user = ?2)",
        params![tenant, user],
    )
}

pub(super) fn usage(
    connection: &Connection,
    tenant: Option<&str>,
    query: &UsageQuery,
) -> Result<Vec<UsageRow>> {
    let UsageSql { sql, texts, numbers } = usage_sql(tenant, query, &DIALECT);
    let texts = texts.map(|text| Value::Text(text.into()));
    let values = params_from_iter(texts.into_iter().chain(numbers.map(Value::Integer)));
    let read = |row: &Row<'_>| usage_row(&query.group_by, |at| row.get(at), |at| row.get(at));
    connection.prepare(&sql)?.query_map(values, read)?.collect()
}

pub(super) fn tokens_on(connection: &Connection, tenant: &str, Day(day): Day) -> Result<u64> {
    let mut select = connection
        .prepare_cached("SELECT tokens FROM daily_tokens WHERE tenant = ? AND day = ?")?;
    let tokens = select.query_row(params![tenant, day], |row| count(row, "tokens"));
    Ok(tokens.optional()?.unwrap_or(0))
}

pub(super) fn users(
    connection: &Connection,
    tenant: &str,
    selector: UserSelector<'_>,
    Day(day): Day,
) -> Result<Vec<UserTotals>> {
    let select = |condition: &str| {
        connection.prepare_cached(&format!(
            "SELECT name, threads, bytes, (
                 SELECT coalesce(sum(total_tokens), 0) FROM daily_charges WHERE tenant = ?1 AND day = ?2 AND account = no
             ) AS tokens FROM accounts WHERE tenant = ?1 AND {condition}"
        ))
    };
    match selector {
        UserSelector::After { name, limit } => {
            let mut select = select("name > ?3 ORDER BY name LIMIT ?4")?;
            select.query_map(params![tenant, day, name, limit], user_totals)?.collect()
        }
        UserSelector::Named(names) => {
            let mut select = select("name = ?3")?;
            let _snapshot = snapshot(connection)?;
            let mut users = Vec::new();
            for name in names {
                users.extend(select.query_row(params![tenant, day, name], user_totals).optional()?);
            }
            users.sort_by(|one, other| one.user.cmp(&other.user));
            Ok(users)
        }
    }
}

fn user_totals(row: &Row<'_>) -> Result<UserTotals> {
    Ok(UserTotals {
        user: row.get("name")?,
        threads: count(row, "threads")?,
        stored_bytes: count(row, "bytes")?,
        tokens: count(row, "tokens")?,
    })
}

pub(super) fn agent_threads(
    connection: &Connection,
    UserKey { tenant, user }: &UserKey,
    limit: u32,
) -> Result<Vec<AgentThread>> {
    let mut select = connection.prepare_cached(
        "SELECT agent, thread_id FROM agent_threads WHERE tenant = ? AND user = ? ORDER BY agent, thread_id LIMIT ?",
    )?;
    let read = |row: &Row<'_>| Ok(AgentThread { agent: row.get(0)?, thread_id: row.get(1)? });
    select.query_map(params![tenant, user, limit], read)?.collect()
}
