//! What `runbus check` says.

use runbus_protocol::{Action, Finding};
use serde::Serialize;

use super::capture::Item;
use crate::commands::terminal::{escaped, printable};

/// One thing that is wrong with a stream.
#[derive(Serialize)]
pub struct Remark {
    /// Its line in the file, and its event's place among the events, both from 1.
    pub line: Option<usize>,
    pub event: Option<usize>,
    /// Whether clients reject the stream for it.
    pub violation: bool,
    pub code: &'static str,
    pub message: String,
    pub advice: &'static str,
    /// What a hub does about it.
    pub action: Action,
}

impl Remark {
    /// One of the hub's own findings.
    pub fn of(finding: Finding, items: &[Item]) -> Self {
        let remark = Self::warning(finding.code.as_str(), finding.message, finding.code.advice());
        let remark = Self { violation: finding.violation, action: finding.action, ..remark };
        remark.at(finding.item as usize, items)
    }

    pub fn warning(code: &'static str, message: impl Into<String>, advice: &'static str) -> Self {
        let message = message.into();
        Self {
            line: None,
            event: None,
            violation: false,
            code,
            message,
            advice,
            action: Action::Flagged,
        }
    }

    pub fn error(code: &'static str, message: impl Into<String>, advice: &'static str) -> Self {
        Self { violation: true, ..Self::warning(code, message, advice) }
    }

    /// The same, about the `event`th of `items`.
    pub fn at(self, event: usize, items: &[Item]) -> Self {
        let item = event.checked_sub(1).and_then(|index| items.get(index));
        Self { line: item.and_then(|item| item.line), event: item.map(|_| event), ..self }
    }

    /// As a compiler would put it, so that editors can jump to `file`.
    pub fn to_text(&self, file: Option<&str>) -> String {
        let Self { code, message, advice, .. } = self;
        let place = match (file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}: "),
            _ => String::new(),
        };
        let event = self.event.map(|event| format!("event {event}: ")).unwrap_or_default();
        let severity = if self.violation { "error" } else { "warning" };
        printable(&format!("{place}{event}{severity}[{code}]: {message}\n  fix: {advice}\n"))
    }

    pub fn to_json(&self) -> String {
        escaped(&serde_json::json!(self).to_string()) + "\n"
    }
}

/// The last line of a report on `events` events, of which `checked` were reached.
pub fn summary(remarks: &[Remark], events: usize, checked: usize) -> String {
    let count =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let errors = remarks.iter().filter(|remark| remark.violation).count();
    let counts =
        [count(events, "event"), count(errors, "error"), count(remarks.len() - errors, "warning")];
    let verdict = if errors == 0 {
        "The stream is valid.".into()
    } else if checked < events {
        format!("Checking stopped at event {checked}, which has no safe repair.")
    } else if remarks.iter().any(|remark| remark.action == Action::Refused) {
        "The run cannot be saved: behind runbus it ends with RUN_ERROR.".into()
    } else if remarks.iter().all(|remark| !remark.violation || remark.action == Action::Repaired) {
        "Behind runbus, or with --repair, the stream is mended.".into()
    } else {
        "The stream is not valid.".to_owned()
    };
    format!("{}. {verdict}\n", counts.join(", "))
}
