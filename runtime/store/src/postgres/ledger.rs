//! The usage ledger and users' accounts. Triggers keep the sums, in `migrations/6.sql`.

use tokio_postgres::Row;
use uuid::Uuid;

use super::rows::{Columns, text, unescaped};
use super::statement::{Statement, Value, sql};
use crate::ledger_sql::{self, Dialect, UsageSql, count_values, usage_sql};
use crate::{
    AgentThread, Charge, Day, Erasure, StoreError, UsageQuery, UsageRow, UserKey, UserSelector,
    UserTotals,
};

const DIALECT: Dialect = Dialect { mark: "$", sums_by_account: "daily_charges" };

/// Charges for the run that was closed `at` this time.
pub(super) fn charge(run: Uuid, at: i64, Charge { model, counts }: &Charge) -> Statement<'_> {
    let mut statement = sql!(
        "INSERT INTO charges
         SELECT tenant, $2, no, $3, account_of(tenant, coalesce(owner, '')), coalesce(agent, ''), $4, $5, $6, $7, $8, $9, $10, $11
         FROM runs WHERE id = $1",
        run, at, text(model),
    );
    statement.values.extend(count_values(counts).map(|count| Box::new(count) as Value<'_>));
    statement
}

pub(super) fn keep_agent_threads<'w>(
    user: &'w UserKey,
    threads: &'w [AgentThread],
) -> Statement<'w> {
    about_agent_threads(
        "INSERT INTO agent_threads (tenant, owner, agent, thread_id)
         SELECT $1, $2, * FROM unnest($3::text[], $4::text[]) ON CONFLICT DO NOTHING",
        user,
        threads,
    )
}

pub(super) fn erase<'w>(erasure: &'w Erasure, statements: &mut Vec<Statement<'w>>) {
    let Erasure { user, agent_threads, notice } = erasure;
    statements.push(about_agent_threads(
        "DELETE FROM agent_threads WHERE tenant = $1 AND owner = $2
             AND (md5(agent), md5(thread_id)) IN (SELECT md5(agent), md5(id) FROM unnest($3::text[], $4::text[]) AS told (agent, id))",
        user,
        agent_threads,
    ));
    if let Some((id, json)) = notice {
        let insert = "INSERT INTO notices VALUES ($1, this_node(), $2) ON CONFLICT DO NOTHING";
        statements.push(sql!(insert, id, text(json)));
    }
    statements.push(sql!(
        "DELETE FROM accounts WHERE tenant = $1 AND name = $2
             AND NOT EXISTS (SELECT FROM threads WHERE tenant = $1 AND owner = $2)
             AND NOT EXISTS (SELECT FROM agent_threads WHERE tenant = $1 AND owner = $2)",
        text(&user.tenant),
        text(&user.user),
    ));
}

fn about_agent_threads<'w>(
    sql: &'static str,
    UserKey { tenant, user }: &'w UserKey,
    threads: &'w [AgentThread],
) -> Statement<'w> {
    let columns =
        threads.iter().map(|AgentThread { agent, thread_id }| (text(agent), text(thread_id)));
    let (agents, ids): (Vec<_>, Vec<_>) = columns.unzip();
    sql!(sql, text(tenant), text(user), agents, ids)
}

pub(super) fn usage<'q>(tenant: Option<&'q str>, query: &'q UsageQuery) -> Statement<'q> {
    let UsageSql { sql, texts, numbers } = usage_sql(tenant, query, &DIALECT);
    let texts = texts.map(|value| Box::new(text(value)) as Value<'q>);
    let numbers = numbers.map(|number| Box::new(number) as Value<'q>);
    // The casts give a type also to the parameters that this query has no use for.
    let sql = format!("WITH typed AS (SELECT $1::text, $2::text, $3::text, $4::text) {sql}");
    Statement { sql: sql.into(), values: texts.into_iter().chain(numbers).collect() }
}

pub(super) fn usage_row(query: &UsageQuery, row: &Row) -> Result<UsageRow, StoreError> {
    ledger_sql::usage_row(&query.group_by, |at| Ok(row.get(at)), |at| Ok(unescaped(row.get(at))))
}

pub(super) fn tokens_on(tenant: &str, Day(day): Day) -> Statement<'_> {
    let query =
        "SELECT sum(tokens)::bigint AS tokens FROM daily_tokens WHERE tenant = $1 AND day = $2";
    sql!(query, text(tenant), day)
}

/// An account has a run's bytes only once that is closed, so the runs that have a slot are added
/// here. Joining the tenant with nothing keeps the planner from going through all of its open runs.
pub(super) fn users<'q>(
    tenant: &'q str,
    selector: UserSelector<'q>,
    Day(day): Day,
) -> Statement<'q> {
    let query = |condition: &str| {
        format!(
            "WITH found AS (
                 SELECT name, sum(threads) AS threads, sum(bytes) AS bytes, array_agg(no) AS numbers
                 FROM accounts WHERE tenant = $1 AND {condition} GROUP BY name ORDER BY name LIMIT $4
             )
             SELECT name, greatest(threads, 0)::bigint AS threads, greatest(bytes + (
                 SELECT coalesce(sum(records.bytes), 0) FROM slot_owners JOIN records ON id = run
                 WHERE slot_owners.owner = name COLLATE \"default\" AND tenant || '' = $1 AND ended_at IS NULL
             ), 0)::bigint AS bytes, (
                 SELECT sum(total_tokens) FROM daily_charges WHERE account = ANY (numbers) AND day = $2
             )::bigint AS tokens
             FROM found ORDER BY name"
        )
    };
    match selector {
        UserSelector::Named(names) => {
            let names: Vec<_> = names.iter().map(|name| text(name)).collect();
            sql!(query("name = ANY ($3) AND name <> ''"), text(tenant), day, names, i64::MAX)
        }
        UserSelector::After { name, limit } => {
            sql!(query("name > $3"), text(tenant), day, text(name), i64::from(limit))
        }
    }
}

pub(super) fn user_totals(row: &Row) -> Result<UserTotals, StoreError> {
    Ok(UserTotals {
        user: row.text("name"),
        threads: row.count("threads"),
        stored_bytes: row.count("bytes"),
        tokens: row.count("tokens"),
    })
}

pub(super) fn agent_threads(UserKey { tenant, user }: &UserKey, limit: u32) -> Statement<'_> {
    sql!(
        "SELECT agent, thread_id FROM agent_threads WHERE tenant = $1 AND owner = $2 ORDER BY agent, thread_id LIMIT $3",
        text(tenant),
        text(user),
        i64::from(limit),
    )
}

pub(super) fn agent_thread(row: &Row) -> Result<AgentThread, StoreError> {
    Ok(AgentThread { agent: row.text("agent"), thread_id: row.text("thread_id") })
}
