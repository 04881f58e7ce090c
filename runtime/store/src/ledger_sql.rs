//! The query that adds up the ledger, which is the same in both stores.
//!
//! The table `charges` has a row for each run and model, and `daily_charges` has their sums for each
//! day. A period is read from the sums, except for the parts of days at its two ends.

use jiff::Timestamp;

use crate::ledger::{DAY_MILLISECONDS, Day, UsageCounts, UsageKey, UsageQuery, UsageRow};

/// The columns of [`UsageCounts`], in the order of both tables.
pub(crate) const COUNTS: [&str; 8] = [
    "runs",
    "unknown_runs",
    "input_tokens",
    "output_tokens",
    "total_tokens",
    "cached_input_tokens",
    "cache_write_input_tokens",
    "reasoning_tokens",
];

/// The query's text is always ours. Its parameters are `texts` and then `numbers`.
pub(crate) struct UsageSql<'q> {
    pub sql: String,
    pub texts: [&'q str; 4],
    pub numbers: [i64; 8],
}

/// What differs between the stores.
pub(crate) struct Dialect {
    /// What a parameter's number follows.
    pub mark: &'static str,
    /// The table `daily_charges`, where only some accounts' rows are wanted.
    pub sums_by_account: &'static str,
}

/// The query for one tenant or for all.
pub(crate) fn usage_sql<'q>(
    tenant: Option<&'q str>,
    query: &'q UsageQuery,
    dialect: &Dialect,
) -> UsageSql<'q> {
    let UsageQuery { user, agent, model, since, until, group_by, is_by_tokens, limit, offset } =
        query;
    let of_tenant = match tenant {
        Some(_) => "tenant = $1",
        None => "tenant IN (SELECT DISTINCT tenant FROM daily_tokens)",
    };
    let of_user = format!("account IN (SELECT no FROM accounts WHERE {of_tenant} AND name = $2)");
    let filters = [(user, &*of_user), (agent, "agent = $3"), (model, "model = $4")];
    let filters = filters.into_iter().filter(|(value, _)| value.is_some()).map(|(_, sql)| sql);
    let wanted = Vec::from_iter([of_tenant].into_iter().chain(filters)).join(" AND ");

    let counts = COUNTS.join(", ");
    let part = |table: &str, day: &str, period: &str| {
        format!(
            "SELECT tenant, {day} AS day, account, agent, model, {counts} FROM {table} WHERE {wanted} AND {period}"
        )
    };
    let day_of_charge = format!("at / {DAY_MILLISECONDS}");
    let sums_table = if user.is_some() { dialect.sums_by_account } else { "daily_charges" };
    let parts = [
        part("charges", &day_of_charge, "at >= $5 AND at < $6"),
        part(sums_table, "day", "day >= $7 AND day < $8"),
        part("charges", &day_of_charge, "at >= $9 AND at < $10"),
    ];

    let keys: Vec<&str> = group_by.iter().copied().map(column_of).collect();
    let sums = COUNTS.map(|count| format!("CAST(coalesce(sum({count}), 0) AS bigint)"));
    let columns = Vec::from_iter(sums.iter().map(String::as_str).chain(keys.iter().copied()));
    let mut sql =
        format!("SELECT {} FROM ({}) AS parts", columns.join(", "), parts.join(" UNION ALL "));
    if group_by.contains(&UsageKey::User) {
        sql += " LEFT JOIN accounts ON no = account";
    }
    if !keys.is_empty() {
        let keys = keys.join(", ");
        let first = if *is_by_tokens { "sum(total_tokens) DESC, sum(runs) DESC," } else { "" };
        sql += &format!(" GROUP BY {keys} ORDER BY {first} {keys}");
    }
    sql += " LIMIT $11 OFFSET $12";

    let [since, days_start, days_end, until] = split(*since, *until);
    UsageSql {
        sql: sql.replace('$', dialect.mark),
        texts: [tenant, user.as_deref(), agent.as_deref(), model.as_deref()]
            .map(Option::unwrap_or_default),
        numbers: [
            since,
            days_start,
            days_start / DAY_MILLISECONDS,
            days_end / DAY_MILLISECONDS,
            days_end,
            until,
            limit.map_or(i64::MAX, i64::from),
            i64::from(*offset),
        ],
    }
}

fn column_of(key: UsageKey) -> &'static str {
    match key {
        UsageKey::Tenant => "parts.tenant",
        UsageKey::User => "coalesce(name, '')",
        UsageKey::Day | UsageKey::Agent | UsageKey::Model => key.as_str(),
    }
}

/// The period's start, the start and end of its whole days, and its end, in milliseconds.
fn split(since: Option<Timestamp>, until: Option<Timestamp>) -> [i64; 4] {
    let since = since.map_or(0, |since| since.as_millisecond().max(0));
    let until = until.unwrap_or(Timestamp::MAX).as_millisecond().max(since);
    let days_start = (since + DAY_MILLISECONDS - 1) / DAY_MILLISECONDS * DAY_MILLISECONDS;
    let days_end = until / DAY_MILLISECONDS * DAY_MILLISECONDS;
    if days_start < days_end {
        [since, days_start, days_end, until]
    } else {
        [since, since, since, until]
    }
}

/// Reads a row of the query, given its columns by position as numbers and as text.
pub(crate) fn usage_row<E>(
    group_by: &[UsageKey],
    number: impl Fn(usize) -> Result<i64, E>,
    text: impl Fn(usize) -> Result<String, E>,
) -> Result<UsageRow, E> {
    let count = |column| number(column).map(i64::cast_unsigned);
    let counts = UsageCounts {
        runs: count(0)?,
        unknown_runs: count(1)?,
        input_tokens: count(2)?,
        output_tokens: count(3)?,
        total_tokens: count(4)?,
        cached_input_tokens: count(5)?,
        cache_write_input_tokens: count(6)?,
        reasoning_tokens: count(7)?,
    };
    let name = |column| text(column).map(|name| Some(name).filter(|name| !name.is_empty()));
    let mut row = UsageRow { counts, ..UsageRow::default() };
    for (column, key) in (COUNTS.len()..).zip(group_by) {
        match key {
            UsageKey::Tenant => row.tenant = name(column)?,
            UsageKey::Day => row.day = Some(Day(number(column)?)),
            UsageKey::User => row.user = name(column)?,
            UsageKey::Agent => row.agent = name(column)?,
            UsageKey::Model => row.model = name(column)?,
        }
    }
    Ok(row)
}

/// The values of the columns [`COUNTS`].
pub(crate) fn count_values(counts: &UsageCounts) -> [i64; 8] {
    let UsageCounts {
        runs,
        unknown_runs,
        input_tokens,
        output_tokens,
        total_tokens,
        cached_input_tokens,
        cache_write_input_tokens,
        reasoning_tokens,
    } = *counts;
    [
        runs,
        unknown_runs,
        input_tokens,
        output_tokens,
        total_tokens,
        cached_input_tokens,
        cache_write_input_tokens,
        reasoning_tokens,
    ]
    .map(u64::cast_signed)
}
