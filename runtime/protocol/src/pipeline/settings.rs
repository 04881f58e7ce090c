//! What a pipeline is told about its run.

use serde::{Deserialize, Serialize};

use crate::event::Limits;
use crate::filter::StateKeys;
use crate::pieces::Linker;

/// What to do with a stream that breaks the protocol.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Validation {
    /// Make it valid with the least change, and record a finding.
    #[default]
    Repair,
    /// End the run with `RUN_ERROR`.
    Strict,
}

/// What a [`Pipeline`](super::Pipeline) is told about its run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The thread's id, as clients know it.
    pub thread_id: String,
    /// The id of the run that was asked for.
    pub run_id: String,
    /// The id under which the agent knows the thread, if that differs from `thread_id`.
    pub agent_thread_id: Option<String>,
    /// The trace that the run is in. Each `RUN_STARTED` gets it as `metadata.traceId`.
    pub trace_id: Option<String>,
    /// Whether violations are repaired or end the run.
    pub validation: Validation,
    /// The sizes past which the run is ended.
    pub limits: Limits,
    /// Whether the producer may leave out `RUN_STARTED`. If it does, a clean end of its output
    /// finishes the run as a success.
    pub opens_run: bool,
    /// Whether an unreadable item is handed back to the producer, and does not end the run.
    pub returns_bad_items: bool,
    /// Earlier runs' calls that the input's answers resume. The producer may announce them again.
    pub resumed_calls: Vec<String>,
    /// Earlier runs' calls that will never have a result. A call under one of these ids is a new
    /// one.
    pub cut_off_calls: Vec<String>,
    /// Earlier turns' calls that were left for the application to answer, and that have no result
    /// so far.
    pub passed_calls: Vec<String>,
    /// The keys of the state that end users see, if not all.
    pub state_keys: Option<StateKeys>,
    /// Makes links for the large values in an event that is too large. Without it, the run fails.
    pub linker: Option<Box<Linker>>,
    /// If the run's client has missed part of the thread, how many messages it has from the first
    /// on.
    pub known_prefix: Option<usize>,
}

impl Settings {
    /// Makes the settings for a producer that speaks AG-UI: repair, with the default limits.
    pub fn new(thread_id: impl Into<String>, run_id: impl Into<String>) -> Self {
        Self {
            thread_id: thread_id.into(),
            run_id: run_id.into(),
            agent_thread_id: None,
            trace_id: None,
            validation: Validation::default(),
            limits: Limits::default(),
            opens_run: false,
            returns_bad_items: false,
            resumed_calls: Vec::new(),
            cut_off_calls: Vec::new(),
            passed_calls: Vec::new(),
            state_keys: None,
            linker: None,
            known_prefix: None,
        }
    }
}
