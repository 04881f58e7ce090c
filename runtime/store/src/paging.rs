//! Asking for a list of threads or runs, one page at a time.

use jiff::Timestamp;

use crate::records::{RunStatus, ThreadRecord};

/// Which threads or runs to list. Lists come newest first.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Filter {
    /// Only threads or runs of this agent.
    pub agent: Option<String>,
    /// Only threads or runs in this project.
    pub project: Option<String>,
    /// Only threads or runs of this user.
    pub user: Option<String>,
    /// Only threads or runs with this status.
    pub status: Option<RunStatus>,
    /// Only runs on this thread. A list of threads ignores it.
    pub thread_id: Option<String>,
    /// Only archived threads, or only the others. A list of runs ignores it.
    pub archived: Option<bool>,
    /// Only threads that have questions to be answered. A list of runs ignores it.
    pub is_asking: bool,
    /// Only threads whose metadata has all of these keys and values. A list of runs ignores it.
    pub metadata: Vec<(String, String)>,
    /// Only threads updated, or runs created, at or after this time.
    pub since: Option<Timestamp>,
    /// Only threads updated, or runs created, before this time.
    pub until: Option<Timestamp>,
    /// Only runs that ended at or after this time. A list of threads ignores it.
    pub ended_since: Option<Timestamp>,
    /// The [`Page::next_cursor`] of the previous page.
    pub cursor: Option<String>,
    /// The size of a page: 50 by default, 1,000 at most.
    pub limit: Option<usize>,
}

impl Filter {
    /// The number of entries that a page is to hold.
    pub fn page_size(&self) -> usize {
        self.limit.unwrap_or(50).clamp(1, 1000)
    }

    /// Whether `thread` is one that this filter lists.
    pub fn admits(&self, thread: &ThreadRecord) -> bool {
        let Self {
            agent,
            project,
            user,
            status,
            archived,
            is_asking,
            metadata,
            since,
            until,
            thread_id: _,
            ended_since: _,
            cursor: _,
            limit: _,
        } = self;
        let is_as_wanted = |wanted: &Option<String>, actual| wanted.is_none() || wanted == actual;
        is_as_wanted(agent, &thread.agent)
            && is_as_wanted(project, &thread.project)
            && is_as_wanted(user, &thread.user)
            && status.is_none_or(|status| status == thread.status)
            && archived.is_none_or(|archived| archived == thread.archived)
            && (!is_asking || thread.position.head.is_asking)
            && metadata.iter().all(|(key, value)| thread.metadata.get(key) == Some(value))
            && since.is_none_or(|since| thread.updated_at >= since)
            && until.is_none_or(|until| thread.updated_at < until)
    }

    /// Where the previous page ended: its last entry's time in milliseconds, and the store's own
    /// number for that entry, which orders entries that have the same time.
    pub fn position(&self) -> Option<(i64, i64)> {
        let (time, number) = self.cursor.as_deref()?.split_once('.')?;
        Some((time.parse().ok()?, number.parse().ok()?))
    }
}

/// One page of a list.
#[derive(Debug, Clone, PartialEq)]
pub struct Page<T> {
    /// The threads or runs, newest first.
    pub entries: Vec<T>,
    /// The [`Filter::cursor`] that asks for the next page, if there is one.
    pub next_cursor: Option<String>,
}

impl<T> Page<T> {
    /// Makes a page of `size` entries from rows that each come with their [`Filter::position`]. A
    /// store reads one row more than `size`, which shows whether another page follows.
    pub fn from_rows(mut rows: Vec<((i64, i64), T)>, size: usize) -> Self {
        let has_more = rows.len() > size;
        rows.truncate(size);
        let next_cursor =
            rows.last().filter(|_| has_more).map(|((time, number), _)| format!("{time}.{number}"));
        Self { entries: rows.into_iter().map(|(_, entry)| entry).collect(), next_cursor }
    }
}
