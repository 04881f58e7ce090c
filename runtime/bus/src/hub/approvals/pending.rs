//! The questions that wait for an answer.

use jiff::Timestamp;
use runbus_protocol::types::{Interrupt, Outcome};
use runbus_protocol::{Event, PendingQuestions};
use runbus_store::{Filter, InStore, Page, RunRecord, RunStatus, ThreadRecord};

use super::{Approval, ApprovalStatus, MAX_PAGE_SIZE, unless_deleted};
use crate::error::HubError;
use crate::hub::Hub;

/// Counts a caller's pending approvals again and again. It reads only threads that have changed.
pub struct ApprovalCounter {
    hub: Hub,
    counted: Vec<(ThreadRecord, usize)>,
}

impl Hub {
    /// The pending approvals of a page of the threads that `filter` lets through, archived ones
    /// too. With a `thread_id`, they are that thread's.
    pub async fn pending_approvals(&self, filter: Filter) -> Result<Page<Approval>, HubError> {
        let threads = match &filter.thread_id {
            Some(id) => Page { entries: vec![self.thread_record(id).await?], next_cursor: None },
            None => self.asking_threads(filter).await?,
        };
        let mut entries = Vec::new();
        let mut memory = Vec::new();
        for thread in threads.entries {
            for approval in unless_deleted(self.pending_on(thread).await)? {
                memory.push(self.room_for(&approval)?);
                entries.push(approval);
            }
        }
        Ok(Page { entries, next_cursor: threads.next_cursor })
    }

    /// A counter for this handle's caller.
    pub fn approval_counter(&self) -> ApprovalCounter {
        ApprovalCounter { hub: self.clone(), counted: Vec::new() }
    }

    async fn asking_threads(&self, filter: Filter) -> Result<Page<ThreadRecord>, HubError> {
        let limit = Some(filter.page_size().min(MAX_PAGE_SIZE));
        self.threads(Filter { is_asking: true, limit, ..filter }).await
    }

    async fn questions_on(&self, thread: &ThreadRecord) -> Result<Vec<PendingQuestions>, HubError> {
        let head = thread.position.head;
        if !head.is_asking {
            return Ok(Vec::new());
        }
        let _room = self.room_to_read(thread).await?;
        let key = self.caller.thread_key(&thread.thread_id);
        let agent = thread.agent.clone();
        self.read_long(self.whole(thread), move |store| {
            PendingQuestions::on_path(&InStore::new(store, &key), head, agent.as_deref())
        })
        .await
    }

    pub(super) async fn pending_on(&self, thread: ThreadRecord) -> Result<Vec<Approval>, HubError> {
        let pending = self.questions_on(&thread).await?;
        if pending.is_empty() {
            return Ok(Vec::new());
        }
        let thread_id = Some(thread.thread_id.clone());
        let newest = self.runs(Filter { thread_id, limit: Some(1), ..Filter::default() }).await?;
        let failure = newest.entries.into_iter().next().and_then(|run| run.error);
        let mut approvals = Vec::new();
        for questions in pending {
            let asking = self.run_that_asked(&thread.thread_id, &questions).await?;
            let expired =
                questions.interrupts.iter().filter(|one| one.has_expired(Timestamp::now()));
            approvals.push(Approval {
                agent: questions.agent,
                expired: expired.map(|interrupt| interrupt.id.clone()).collect(),
                interrupts: questions.interrupts,
                custom_interrupts: questions.custom_interrupts,
                calls: questions.calls,
                failure: failure.clone(),
                ..Approval::new(thread.clone(), asking.as_ref(), ApprovalStatus::Pending)
            });
        }
        Ok(approvals)
    }

    /// The interrupts with which `run` ended.
    async fn interrupts_of(&self, run: &RunRecord) -> Result<Vec<Interrupt>, HubError> {
        if run.status != RunStatus::Interrupted {
            return Ok(Vec::new());
        }
        let (events, _) = self.stored_events(run, run.last_seq.saturating_sub(1), 1, false).await?;
        if let Some(last) = events.first()
            && let Ok(Event::RunFinished(finished)) = Event::from_json(last.event.get())
            && let Some(Outcome::Interrupt { interrupts }) = finished.outcome
        {
            return Ok(interrupts);
        }
        Ok(Vec::new())
    }

    /// A question with no id can be answered only while its agent has done nothing since, so the
    /// agent's newest run asked it. An interrupt may be from an earlier run, on another branch.
    async fn run_that_asked(
        &self,
        thread_id: &str,
        questions: &PendingQuestions,
    ) -> Result<Option<RunRecord>, HubError> {
        let first = questions.interrupts.first();
        let status =
            Some(if first.is_some() { RunStatus::Interrupted } else { RunStatus::Finished });
        let filter = Filter { status, agent: questions.agent.clone(), ..Filter::default() };
        for run in self.nearby_runs(thread_id, filter).await? {
            let interrupts = self.interrupts_of(&run).await?;
            if first.is_none_or(|first| interrupts.iter().any(|asked| asked.id == first.id)) {
                return Ok(Some(run));
            }
        }
        Ok(None)
    }
}

impl ApprovalCounter {
    /// The number of approvals that are pending on the newest hundred threads that have any.
    pub async fn read(&mut self) -> Result<usize, HubError> {
        let filter = Filter { limit: Some(MAX_PAGE_SIZE), ..Filter::default() };
        let mut counted = Vec::new();
        for thread in self.hub.asking_threads(filter).await?.entries {
            let count = match self.counted.iter().find(|(known, _)| *known == thread) {
                Some((_, count)) => *count,
                None => self.hub.questions_on(&thread).await?.len(),
            };
            counted.push((thread, count));
        }
        self.counted = counted;
        Ok(self.counted.iter().map(|(_, count)| count).sum())
    }
}
