//! Lists, newest first. A page begins where the last one ended, so its cost does not grow with the
//! list.

use super::read::THREAD;
use super::rows::{optional_text, text};
use super::statement::{Statement, Typed, Value};
use crate::{Filter, RunStatus};

pub(super) fn projects<'q>(tenant: &'q str, user: Option<&'q str>) -> Statement<'q> {
    let mut query = Query::of(tenant);
    query.and("owner =", user.map(text));
    query.into_statement(|conditions| {
        format!(
            "SELECT project, count(*) AS threads, max(updated_at) AS updated_at FROM threads
             WHERE {conditions} AND project IS NOT NULL GROUP BY project ORDER BY project COLLATE \"C\""
        )
    })
}

pub(super) fn threads<'q>(tenant: &'q str, filter: &'q Filter) -> Statement<'q> {
    let mut query = Query::of(tenant);
    if let Some(archived) = filter.archived {
        query.conditions.push(if archived { "archived" } else { "NOT archived" }.into());
    }
    if filter.is_asking {
        query.conditions.push("is_asking".into());
    }
    for (key, value) in &filter.metadata {
        let key = query.bind(text(key));
        let value = query.bind(text(value));
        query.conditions.push(format!(
            "no IN (SELECT thread FROM thread_metadata WHERE key = {key} AND value = {value})"
        ));
    }
    query.page("thread_records", "updated_at", filter)
}

pub(super) fn runs<'q>(tenant: &'q str, filter: &'q Filter) -> Statement<'q> {
    let mut query = Query::of(tenant);
    if let Some(thread_id) = &filter.thread_id {
        // The subquery checks the tenant. A second condition on it could make the server choose the
        // tenant's index over the thread's.
        query.conditions = vec![format!("thread = {THREAD}")];
        query.bind(text(thread_id));
    }
    if let Some(since) = filter.ended_since {
        // A run's end updates its thread. That spares every run an index of when it ended.
        let since = query.bind(since.as_millisecond());
        query.conditions.push(format!(
            "ended_at >= {since} AND thread IN (SELECT no FROM threads WHERE tenant = $1 AND updated_at >= {since})"
        ));
    }
    query.page("records", "created_at", filter)
}

/// A `WHERE` clause. Its text is always ours, and the caller's values are bound as parameters.
struct Query<'q> {
    conditions: Vec<String>,
    values: Vec<Value<'q>>,
}

impl<'q> Query<'q> {
    fn of(tenant: &'q str) -> Self {
        Self { conditions: vec!["tenant = $1".into()], values: vec![Box::new(text(tenant))] }
    }

    /// Adds a parameter, and returns its placeholder.
    fn bind(&mut self, value: impl Typed + 'q) -> String {
        self.values.push(Box::new(value));
        format!("${}", self.values.len())
    }

    /// Adds a comparison with `value`, if there is one.
    fn and(&mut self, comparison: &str, value: Option<impl Typed + 'q>) {
        if let Some(value) = value {
            let placeholder = self.bind(value);
            self.conditions.push(format!("{comparison} {placeholder}"));
        }
    }

    /// Applies the filters that threads and runs have in common, and selects one row more than a
    /// page. Each row has its position in the columns `at` and `no`.
    fn page(mut self, table: &str, time: &str, filter: &'q Filter) -> Statement<'q> {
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
        self.and("agent =", optional_text(agent));
        self.and("status =", status.map(RunStatus::as_str));
        self.and("project =", optional_text(project));
        self.and("owner =", optional_text(user));
        self.and(&format!("{time} >="), since.map(|since| since.as_millisecond()));
        self.and(&format!("{time} <"), until.map(|until| until.as_millisecond()));
        if let Some((at, no)) = filter.position() {
            let condition = format!("({time}, no) < ({}, {})", self.bind(at), self.bind(no));
            self.conditions.push(condition);
        }
        let limit = self.bind(filter.page_size() as i64 + 1);
        self.into_statement(|conditions| {
            format!("SELECT *, {time} AS at FROM {table} WHERE {conditions} ORDER BY {time} DESC, no DESC LIMIT {limit}")
        })
    }

    fn into_statement(self, around: impl FnOnce(String) -> String) -> Statement<'q> {
        Statement { sql: around(self.conditions.join(" AND ")).into(), values: self.values }
    }
}
