//! Lists, newest first. A page begins where the last one ended, so its cost does not grow with the list.

use crate::{Filter, Page, Project, RunRecord, RunStatus, ThreadRecord};
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Row, params_from_iter};

use super::index::Recent;
use super::read;

/// How many of an index's newest entries show how narrow its filter is.
const SAMPLE: usize = 1000;

/// A `WHERE` clause. Its text is ours, and the caller's values are bound.
struct Query<'f> {
    table: &'static str,
    time: &'static str,
    /// The filters that have an index: its name, and the text to match if it has one.
    indexes: Vec<(&'static str, Option<&'f str>)>,
    tenant: &'f str,
    conditions: Vec<String>,
    values: Vec<Value>,
    filter: &'f Filter,
}

impl<'f> Query<'f> {
    fn new(table: &'static str, time: &'static str, tenant: &'f str, filter: &'f Filter) -> Self {
        let mut query = Self {
            table,
            time,
            indexes: Vec::new(),
            tenant,
            conditions: Vec::new(),
            values: Vec::new(),
            filter,
        };
        query.and("tenant = ?".into(), [tenant.to_owned().into()]);
        for (column, value) in [
            ("agent", filter.agent.as_deref()),
            ("status", filter.status.map(RunStatus::as_str)),
            ("project", filter.project.as_deref()),
            ("user", filter.user.as_deref()),
        ] {
            if let Some(value) = value {
                query.and(format!("{column} = ?"), [value.to_owned().into()]);
                query.indexes.push((column, Some(value)));
            }
        }
        for (comparison, bound) in [(">=", filter.since), ("<", filter.until)] {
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

    /// The index of the narrowest filter, which is the one whose sample reaches furthest back.
    /// SQLite has no statistics to choose by.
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
        mut self,
        connection: &Connection,
        entry: fn(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Page<T>> {
        let (table, time, index, size) =
            (self.table, self.time, self.index(connection)?, self.filter.page_size());
        let conditions = self.conditions.join(" AND ");
        self.values.push((size as i64 + 1).into());
        let sql = format!(
            "SELECT * FROM {table} INDEXED BY {table}_by_{index} WHERE {conditions} ORDER BY {time} DESC, no DESC LIMIT ?"
        );
        let mut select = connection.prepare_cached(&sql)?;
        let rows = select.query_map(params_from_iter(self.values), |row| {
            Ok(((row.get(time)?, row.get("no")?), entry(row)?))
        })?;
        Ok(Page::from_rows(rows.collect::<rusqlite::Result<_>>()?, size))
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
    query.page(connection, read::thread_record)
}

pub(super) fn runs(
    connection: &Connection,
    recent: &Recent,
    tenant: &str,
    filter: &Filter,
) -> rusqlite::Result<Page<RunRecord>> {
    let mut query = Query::new("runs", "created_at", tenant, filter);
    if let Some(thread_id) = &filter.thread_id {
        let thread = "thread = (SELECT no FROM threads WHERE tenant = ? AND thread_id = ?)";
        query.and(thread.into(), [tenant.to_owned().into(), thread_id.clone().into()]);
        query.indexes = vec![("thread", None)];
    }
    let mut page = query.page(connection, read::run_record)?;
    for run in &mut page.entries {
        read::add_recent(run, recent);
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
        "SELECT project, count(*) AS threads, max(updated_at) FROM threads {of_user} tenant = ?1 AND project IS NOT NULL
         GROUP BY project ORDER BY project"
    ))?;
    let project = |row: &Row<'_>| {
        let mut project = Project::default();
        (project.name, project.threads, project.updated_at) =
            (row.get(0)?, read::count(row, "threads")?, read::time(row.get(2)?)?);
        Ok(project)
    };
    select.query_map(params_from_iter([tenant].into_iter().chain(user)), project)?.collect()
}
