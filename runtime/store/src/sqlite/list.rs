//! Lists, newest first. A page begins where the last one ended, so its cost does not grow with the
//! list.

use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Row, params_from_iter};

use super::index::OpenRuns;
use super::{read, rows};
use crate::{Filter, Page, Project, RunRecord, RunStatus, ThreadRecord};

/// To judge how narrow a filter is, a query looks this many entries back in the filter's index.
const SAMPLE: usize = 1000;

/// The query for one page. Its text is always ours, and the caller's values are bound as
/// parameters.
struct Query<'f> {
    table: &'static str,
    /// The column that the list is ordered by.
    time: &'static str,
    tenant: &'f str,
    page_size: usize,
    conditions: Vec<String>,
    values: Vec<Value>,
    /// The filters that have an index: the index's name, and the text to match if there is one.
    indexes: Vec<(&'static str, Option<&'f str>)>,
    /// Whether a condition names the few rows that can match, so that no index is needed.
    is_by_number: bool,
}

impl<'f> Query<'f> {
    /// Applies the filters that threads and runs have in common.
    fn new(table: &'static str, time: &'static str, tenant: &'f str, filter: &'f Filter) -> Self {
        let Filter {
            agent,
            project,
            user,
            status,
            since,
            until,
            thread_id: _,
            archived: _,
            is_asking: _,
            metadata: _,
            ended_since: _,
            cursor: _,
            limit: _,
        } = filter;
        let mut query = Self {
            table,
            time,
            tenant,
            page_size: filter.page_size(),
            conditions: vec!["tenant = ?".into()],
            values: vec![tenant.to_owned().into()],
            indexes: Vec::new(),
            is_by_number: false,
        };
        for (column, value) in [
            ("agent", agent.as_deref()),
            ("status", status.map(RunStatus::as_str)),
            ("project", project.as_deref()),
            ("user", user.as_deref()),
        ] {
            if let Some(value) = value {
                query.and(format!("{column} = ?"), [value.to_owned().into()]);
                query.indexes.push((column, Some(value)));
            }
        }
        for (comparison, bound) in [(">=", since), ("<", until)] {
            if let Some(bound) = bound {
                query.and(format!("{time} {comparison} ?"), [bound.as_millisecond().into()]);
            }
        }
        if let Some((at, no)) = filter.position() {
            query.and(format!("({time}, no) < (?, ?)"), [at.into(), no.into()]);
        }
        query
    }

    fn and(&mut self, condition: String, values: impl IntoIterator<Item = Value>) {
        self.conditions.push(condition);
        self.values.extend(values);
    }

    /// Chooses the index of the narrowest filter, which is the one whose sample reaches furthest
    /// back in time. SQLite has no statistics by which to choose for itself.
    fn index(&self, connection: &Connection) -> rusqlite::Result<&'static str> {
        let Self { table, time, indexes, tenant, .. } = self;
        if indexes.len() < 2 {
            return Ok(indexes.first().map_or("time", |(index, _)| index));
        }
        let reach = |&(index, text): &(&'static str, Option<&str>)| {
            let comparison = if text.is_some() { "= ?" } else { "" };
            let mut select = connection.prepare_cached(&format!(
                "SELECT {time} FROM {table} INDEXED BY {table}_by_{index} WHERE tenant = ? AND {index} {comparison}
                 ORDER BY {time} DESC LIMIT 1 OFFSET {SAMPLE}"
            ))?;
            let values = params_from_iter([*tenant].into_iter().chain(text));
            Ok((select.query_row(values, |row| row.get::<_, i64>(0)).optional()?, index))
        };
        let reaches: Vec<_> = indexes.iter().map(reach).collect::<rusqlite::Result<_>>()?;
        Ok(reaches.into_iter().min().map_or("time", |(_, index)| index))
    }

    fn page<T>(
        self,
        connection: &Connection,
        columns: &str,
        entry: fn(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Page<T>> {
        let index = match self.is_by_number {
            true => "NOT INDEXED".into(),
            false => format!("INDEXED BY {}_by_{}", self.table, self.index(connection)?),
        };
        let Self { table, time, page_size, conditions, mut values, .. } = self;
        let conditions = conditions.join(" AND ");
        values.push((page_size as i64 + 1).into());
        let mut select = connection.prepare_cached(&format!(
            "SELECT {columns} FROM {table} {index} WHERE {conditions} ORDER BY {time} DESC, no DESC LIMIT ?"
        ))?;
        let rows = select.query_map(params_from_iter(values), |row| {
            Ok(((row.get(time)?, row.get("no")?), entry(row)?))
        })?;
        Ok(Page::from_rows(rows.collect::<rusqlite::Result<_>>()?, page_size))
    }
}

pub(super) fn threads(
    connection: &Connection,
    tenant: &str,
    filter: &Filter,
) -> rusqlite::Result<Page<ThreadRecord>> {
    let mut query = Query::new("threads", "updated_at", tenant, filter);
    match filter.archived {
        Some(true) => {
            query.and("archived".into(), []);
            query.indexes.push(("archived", None));
        }
        Some(false) => query.and("NOT archived".into(), []),
        None => {}
    }
    if filter.is_asking {
        query.and("is_asking".into(), []);
        query.indexes.push(("is_asking", None));
    }
    for (key, value) in &filter.metadata {
        const MATCHES: &str = "thread_metadata WHERE key = ? AND value = ?";
        let mut sample = connection
            .prepare_cached(&format!("SELECT 1 FROM {MATCHES} LIMIT 1 OFFSET {SAMPLE}"))?;
        let condition = if sample.exists([key, value])? {
            format!("EXISTS (SELECT 1 FROM {MATCHES} AND thread = no)")
        } else {
            query.is_by_number = true;
            format!("no IN (SELECT thread FROM {MATCHES})")
        };
        query.and(condition, [key.clone().into(), value.clone().into()]);
    }
    query.page(connection, rows::THREAD_COLUMNS, rows::thread)
}

pub(super) fn runs(
    connection: &Connection,
    open_runs: &OpenRuns,
    tenant: &str,
    filter: &Filter,
) -> rusqlite::Result<Page<RunRecord>> {
    let mut query = Query::new("runs", "created_at", tenant, filter);
    if let Some(thread_id) = &filter.thread_id {
        let thread = "thread = (SELECT no FROM threads WHERE tenant = ? AND thread_id = ?)";
        query.and(thread.into(), [tenant.to_owned().into(), thread_id.clone().into()]);
        query.indexes = vec![("thread", None)];
    }
    if let Some(since) = filter.ended_since.map(|since| since.as_millisecond()) {
        // A run's end updates its thread. That spares every run an index of when it ended.
        let condition = "ended_at >= ? AND thread IN (SELECT no FROM threads WHERE tenant = ? AND updated_at >= ?)";
        query.and(condition.into(), [since.into(), tenant.to_owned().into(), since.into()]);
        query.indexes = vec![("thread", None)];
    }
    let mut page = query.page(connection, "*", rows::run)?;
    for run in &mut page.entries {
        read::add_unindexed(run, open_runs);
    }
    Ok(page)
}

pub(super) fn projects(
    connection: &Connection,
    tenant: &str,
    user: Option<&str>,
) -> rusqlite::Result<Vec<Project>> {
    let of_user =
        if user.is_some() { "INDEXED BY threads_by_user WHERE user = ?2 AND" } else { "WHERE" };
    let mut select = connection.prepare_cached(&format!(
        "SELECT project, count(*) AS threads, max(updated_at) AS updated_at FROM threads {of_user} tenant = ?1 AND project IS NOT NULL
         GROUP BY project ORDER BY project"
    ))?;
    select.query_map(params_from_iter([tenant].into_iter().chain(user)), rows::project)?.collect()
}
