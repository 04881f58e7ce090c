//! The lines that `runbus check` prints.

use runbus_protocol::{Action, Problem, Review};

use crate::commands::terminal::{escaped, printable};

/// Words a problem as a compiler would, so that editors can jump to its line in `file`.
pub fn text(problem: &Problem, file: Option<&str>) -> String {
    let Problem { code, message, advice, .. } = problem;
    let place = match (file, problem.line) {
        (Some(file), Some(line)) => format!("{file}:{line}: "),
        _ => String::new(),
    };
    let event = problem.event.map(|event| format!("event {event}: ")).unwrap_or_default();
    let severity = if problem.violation { "error" } else { "warning" };
    printable(&format!("{place}{event}{severity}[{code}]: {message}\n  fix: {advice}\n"))
}

pub fn json(problem: &Problem) -> String {
    escaped(&serde_json::json!(problem).to_string()) + "\n"
}

/// Words the last line of the report on a stream of `events` events.
pub fn summary(review: &Review, events: usize) -> String {
    let &Review { ref problems, checked, .. } = review;
    let count =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let errors = problems.iter().filter(|problem| problem.violation).count();
    let counts =
        [count(events, "event"), count(errors, "error"), count(problems.len() - errors, "warning")];
    let verdict = if errors == 0 {
        "The stream is valid.".into()
    } else if checked < events {
        format!("Checking stopped at event {checked}, which has no safe repair.")
    } else if problems.iter().any(|problem| problem.action == Action::Refused) {
        "The run cannot be saved: behind runbus it ends with RUN_ERROR.".into()
    } else if problems
        .iter()
        .all(|problem| !problem.violation || problem.action == Action::Repaired)
    {
        "Behind runbus, or with --repair, the stream is mended.".into()
    } else {
        "The stream is not valid.".to_owned()
    };
    format!("{}. {verdict}\n", counts.join(", "))
}
