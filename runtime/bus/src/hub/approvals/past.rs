//! The questions that no longer wait.

use jiff::SignedDuration;
use runbus_protocol::types::{Interrupt, ToolCall};
use runbus_protocol::{EventView, GivenAnswer, Message, Transcript};
use runbus_store::{Filter, Page, RunRecord, RunStatus, StoreError};

use super::{Approval, ApprovalStatus, MAX_PAGE_SIZE, NEARBY_RUNS, unless_deleted};
use crate::error::HubError;
use crate::hub::Hub;

impl Hub {
    /// What became of the interrupts of a page of the runs that `filter` lets through. Those that
    /// still wait are left out, so a short page may have a cursor.
    pub async fn past_approvals(&self, filter: Filter) -> Result<Page<Approval>, HubError> {
        let limit = Some(filter.page_size().min(MAX_PAGE_SIZE));
        let runs =
            self.runs(Filter { status: Some(RunStatus::Interrupted), limit, ..filter }).await?;
        let mut entries = Vec::new();
        let mut memory = Vec::new();
        for run in &runs.entries {
            if let Some(approval) = unless_deleted(self.asked_by(run).await)?
                && approval.status != ApprovalStatus::Pending
            {
                memory.push(self.room_for(&approval)?);
                entries.push(approval);
            }
        }
        Ok(Page { entries, next_cursor: runs.next_cursor })
    }

    /// The approvals whose answers `run` brought. They have this run's answers, even if it failed
    /// and the questions were answered again.
    pub(super) async fn answered_by(&self, run: &RunRecord) -> Result<Vec<Approval>, HubError> {
        let answers = self.answers_of(run).await?;
        if answers.is_empty() || run.skipped {
            return Ok(Vec::new());
        }
        let until = Some(run.created_at + SignedDuration::from_millis(1));
        let nearby =
            self.nearby_runs(&run.thread_id, Filter { until, ..Filter::default() }).await?;
        for earlier in nearby.iter().skip_while(|other| other.id != run.id).skip(1) {
            if let Some(mut approval) = self.questions_of(earlier).await?
                && take_answers(&mut approval, run, answers.clone())
            {
                return Ok(vec![approval]);
            }
        }
        Ok(Vec::new())
    }

    /// What became of the questions of `run`, given that they are not pending.
    pub(super) async fn past_approval(
        &self,
        run: &RunRecord,
    ) -> Result<Option<Approval>, HubError> {
        let Some(mut approval) = self.questions_of(run).await? else { return Ok(None) };
        for later in self.runs_after(run).await?.iter().filter(|later| !later.skipped) {
            let is_answer = take_answers(&mut approval, later, self.answers_of(later).await?);
            // After a failure, the same question may be answered again. After any other run of its
            // agent, the same id is another question's.
            if later.status != RunStatus::Failed && (is_answer || later.agent == run.agent) {
                break;
            }
        }
        Ok(Some(approval))
    }

    /// The questions of `run`, with no answers yet. They count only once the run's log is closed.
    async fn questions_of(&self, run: &RunRecord) -> Result<Option<Approval>, HubError> {
        let may_have_asked = matches!(run.status, RunStatus::Interrupted | RunStatus::Finished);
        if !may_have_asked || run.ended_at.is_none() {
            return Ok(None);
        }
        let Transcript { messages, interrupts, custom_interrupts, .. } =
            self.transcript_at(run, run.last_seq).await?;
        if interrupts.is_empty() && custom_interrupts.is_empty() {
            return Ok(None);
        }
        let thread = self.thread_record(&run.thread_id).await?;
        Ok(Some(Approval {
            custom_interrupts: custom_interrupts
                .iter()
                .filter_map(|event| event.member("value"))
                .collect(),
            calls: calls_named_by(&interrupts, messages),
            interrupts,
            ..Approval::new(thread, Some(run), ApprovalStatus::Dropped)
        }))
    }

    /// The next runs on the thread of `run`, oldest first.
    async fn runs_after(&self, run: &RunRecord) -> Result<Vec<RunRecord>, HubError> {
        let key = self.key_of(run)?;
        let reading = self.parts.reader.read(move |store| {
            let mut runs = Vec::new();
            let Some(mut number) = store.run_number(&key)? else { return Ok(runs) };
            while runs.len() < NEARBY_RUNS
                && let Some((next_number, next)) = store.next_run(&key.thread, number)?
            {
                number = next_number;
                runs.push(next);
            }
            Ok::<_, StoreError>(runs)
        });
        reading.await
    }

    /// A published run that repeats its input has it in its first event.
    async fn answers_of(&self, run: &RunRecord) -> Result<Vec<GivenAnswer>, HubError> {
        if let Some(input) = self.input(run).await? {
            return self.work_on(input.len(), move || GivenAnswer::all_in(&input)).await;
        }
        let (events, _) = self.stored_events(run, 0, 1, false).await?;
        let started = events.first().and_then(|first| EventView::parse(first.event.get()).ok());
        let input = started.as_ref().and_then(|started| started.field("input"));
        Ok(input.map(GivenAnswer::all_in).unwrap_or_default())
    }
}

fn calls_named_by(interrupts: &[Interrupt], messages: Vec<Message>) -> Vec<ToolCall> {
    let calls = messages.iter().flat_map(Message::calls);
    let named = |interrupt: &Interrupt| {
        calls.clone().rfind(|call| interrupt.tool_call_id.as_ref() == Some(&call.id)).cloned()
    };
    interrupts.iter().filter_map(named).collect()
}

/// Gives `approval` those of the `answers` of `run` that are to its questions. Returns whether
/// there were any.
fn take_answers(approval: &mut Approval, run: &RunRecord, mut answers: Vec<GivenAnswer>) -> bool {
    answers.retain(|answer| answer.is_to(&approval.interrupts));
    if answers.is_empty() {
        return false;
    }
    approval.status = ApprovalStatus::Answered;
    approval.answers = answers;
    approval.answered_by = Some(run.id);
    true
}
