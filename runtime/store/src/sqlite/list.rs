//! Lists, newest first. A page begins where the last one ended, so its cost does not grow with the list.

use runbus_bus::{Filter, Page, Project, RunRecord, ThreadRecord};
use rusqlite::types::Value;
use rusqlite::{Connection, Row, params_from_iter};

use super::index::Recent;
use super::read;

/// A `WHERE` clause. Its text is ours, and the caller's values are bound.
struct Query<'f> {
    table: &'static str,
    time: &'static str,
    /// The narrowest filter that has an index. SQLite has no statistics to choose by.
    index: Option<&'static str>,
    conditions: Vec<String>,
    values: Vec<Value>,
    filter: &'f Filter,
}

impl<'f> Query<'f> {
    fn new(table: &'static str, time: &'static str, tenant: &str, filter: &'f Filter) -> Self {
        let mut query =
            Self { table, time, index: None, conditions: Vec::new(), values: Vec::new(), filter };
        query.and("tenant = ?".into(), [tenant.to_owned().into()]);
        let status = filter.status.map(|status| status.as_str().to_owned());
        for (column, value) in [
            ("agent", &filter.agent),
            ("status", &status),
            ("project", &filter.project),
            ("user", &filter.user),
        ] {
            if let Some(value) = value {
                query.and(format!("{column} = ?"), [value.clone().into()]);
                query.index = Some(column);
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

    fn page<T>(
        mut self,
        connection: &Connection,
        entry: fn(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Page<T>> {
        let (table, time, index, size) =
            (self.table, self.time, self.index.unwrap_or("time"), self.filter.page_size());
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
            query.index.get_or_insert("archived");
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
        query.index = Some("thread");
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
