//! The query parameters that the lists of threads and of runs share.

use jiff::Timestamp;
use runbus_bus::{Filter, RunStatus};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::ApiError;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Query {
    agent: Option<String>,
    project: Option<String>,
    user: Option<String>,
    #[schemars(with = "Option<RunStatus>")]
    status: Option<String>,
    /// Threads updated, or runs created, at or after this RFC 3339 time or date.
    since: Option<String>,
    /// Threads updated, or runs created, before this RFC 3339 time or date.
    until: Option<String>,
    /// The `nextCursor` of the page before.
    cursor: Option<String>,
    /// 50 by default, 1,000 at most.
    limit: Option<usize>,
}

impl Query {
    pub fn into_filter(self) -> Result<Filter, ApiError> {
        Ok(Filter {
            agent: self.agent,
            project: self.project,
            user: self.user,
            status: self.status.map(parse_status).transpose()?,
            since: parse_time("since", self.since)?,
            until: parse_time("until", self.until)?,
            cursor: self.cursor,
            limit: self.limit,
            ..Filter::default()
        })
    }
}

fn parse_status(word: String) -> Result<RunStatus, ApiError> {
    RunStatus::from_word(&word.to_ascii_lowercase()).ok_or_else(|| {
        ApiError::invalid(
            "status must be queued, running, finished, interrupted, cancelled or failed",
        )
    })
}

/// Reads a time, or a date as its start in UTC. In a query, an offset's `+` arrives as a space.
pub(super) fn parse_time(name: &str, text: Option<String>) -> Result<Option<Timestamp>, ApiError> {
    let Some(text) = text else { return Ok(None) };
    let spellings = [text.clone(), text.replace(' ', "+"), format!("{text}T00:00Z")];
    let time = spellings.iter().find_map(|spelling| spelling.parse().ok());
    time.map(Some).ok_or_else(|| {
        ApiError::invalid(format!("{name} must look like 2030-01-31 or 2030-01-31T12:00:00Z"))
    })
}
