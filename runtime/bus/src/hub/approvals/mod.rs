//! Lists what agents have asked, and what became of that.
//!
//! | File | Job |
//! | --- | --- |
//! | `pending` | The questions that wait, which each thread's notes have |
//! | `past` | The questions that no longer wait, from the runs that asked and answered them |

mod past;
mod pending;

use jiff::Timestamp;
pub use pending::ApprovalCounter;
use runbus_protocol::GivenAnswer;
use runbus_protocol::types::{Interrupt, Json, ToolCall};
use runbus_store::{Filter, RunFailure, RunRecord, StoreError, ThreadRecord};
use serde::Serialize;
use uuid::Uuid;

use super::Hub;
use crate::error::HubError;
use crate::memory::Reservation;

const MAX_PAGE_SIZE: usize = 100;
/// How many of a thread's runs are searched for the one that asked or answered.
const NEARBY_RUNS: usize = 20;

/// The questions with which one run ended, and what became of them.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Approval {
    /// The thread on which they were asked.
    pub thread: ThreadRecord,
    /// The agent that asked. A published run has none.
    pub agent: Option<String>,
    /// Whether they still wait.
    pub status: ApprovalStatus,
    /// The hub's id for the run that asked, if that is known.
    pub asked_by: Option<Uuid>,
    /// When they were asked.
    #[cfg_attr(feature = "schema", schemars(with = "runbus_protocol::schema::Time"))]
    pub asked_at: Timestamp,
    /// The run's interrupts.
    pub interrupts: Vec<Interrupt>,
    /// The ids of those that have expired, and can only be cancelled.
    pub expired: Vec<String>,
    /// The values of LangGraph's `on_interrupt` events.
    pub custom_interrupts: Vec<Json>,
    /// The calls that they are about.
    pub calls: Vec<ToolCall>,
    /// The answers that they got.
    pub answers: Vec<GivenAnswer>,
    /// The hub's id for the run that brought those.
    pub answered_by: Option<Uuid>,
    /// While they wait: why the thread's newest run failed, if it did. It may have had an answer.
    pub failure: Option<RunFailure>,
}

/// What became of a run's questions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ApprovalStatus {
    /// They wait for an answer.
    Pending,
    /// A run has answered them.
    Answered,
    /// The thread went on, or to another branch, without an answer.
    Dropped,
}

impl Approval {
    fn new(thread: ThreadRecord, asking: Option<&RunRecord>, status: ApprovalStatus) -> Self {
        Self {
            agent: asking.and_then(|run| run.agent.clone()),
            status,
            asked_by: asking.map(|run| run.id),
            asked_at: asking.and_then(|run| run.ended_at).unwrap_or(thread.updated_at),
            interrupts: Vec::new(),
            expired: Vec::new(),
            custom_interrupts: Vec::new(),
            calls: Vec::new(),
            answers: Vec::new(),
            answered_by: None,
            failure: None,
            thread,
        }
    }
}

impl Hub {
    /// The questions that `run` answered, and then those that it asked.
    pub async fn approvals_of_run(&self, run: &RunRecord) -> Result<Vec<Approval>, HubError> {
        let mut approvals = self.answered_by(run).await?;
        approvals.extend(self.asked_by(run).await?);
        Ok(approvals)
    }

    /// The questions that `run` asked, whether they still wait or not.
    async fn asked_by(&self, run: &RunRecord) -> Result<Option<Approval>, HubError> {
        let pending = self.pending_on(self.thread_record(&run.thread_id).await?).await?;
        match pending.into_iter().find(|approval| approval.asked_by == Some(run.id)) {
            Some(approval) => Ok(Some(approval)),
            None => self.past_approval(run).await,
        }
    }

    /// The newest runs on a thread that `filter` lets through.
    async fn nearby_runs(
        &self,
        thread_id: &str,
        filter: Filter,
    ) -> Result<Vec<RunRecord>, HubError> {
        let filter =
            Filter { thread_id: Some(thread_id.into()), limit: Some(NEARBY_RUNS), ..filter };
        Ok(self.runs(filter).await?.entries)
    }

    /// A question can be as large as an event, so a page counts toward the budget as it grows.
    fn room_for(&self, approval: &Approval) -> Result<Reservation, HubError> {
        let bytes = serde_json::to_vec(approval).map_err(StoreError::new)?.len();
        self.tenant().memory().reserve_for_reader(bytes)
    }
}

/// A thread may be deleted while a list that has it is read.
fn unless_deleted<T: Default>(read: Result<T, HubError>) -> Result<T, HubError> {
    match read {
        Err(HubError::UnknownThread | HubError::UnknownRun) => Ok(T::default()),
        read => read,
    }
}
