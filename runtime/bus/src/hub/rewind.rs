//! A thread as it stood at any event of a run.

use runbus_protocol::{Conversation, EventView, History, Limits, RunInput, Transcript};

use super::Hub;
use crate::error::HubError;
use crate::waypoints::{Waypoint, Waypoints};
use runbus_store::{Attachment, RunKey, Store, StoreError};
use runbus_store::{Filter, RunRecord};

/// About one gap between waypoints, so that little is read past the event that is asked for.
const READ_BYTES: usize = 128 << 10;

impl Hub {
    /// Messages, state and interrupts once the event `seq` of `run` has been applied. At 0 they are
    /// what the run began with: its input, or what the runs before a published one left.
    pub async fn transcript_at(&self, run: &RunRecord, seq: u64) -> Result<Transcript, HubError> {
        if seq > run.last_seq {
            return Err(HubError::PastEnd { after: seq, last_seq: run.last_seq });
        }
        let redaction = self.redaction_of(run).await?;
        let (key, run, core) = (self.key_of(run)?, run.clone(), self.core().clone());
        self.core()
            .read(move |store| {
                let start = match core.waypoints.before(key.id, seq) {
                    Some(waypoint) => waypoint,
                    None => Waypoint::new(0, beginning(store, &core.waypoints, &run)?),
                };
                // The input of a run that has no event may still change, as it leaves the queue.
                if run.last_seq > 0 {
                    core.waypoints.add(key.id, start.clone());
                }
                let keep = |waypoint| core.waypoints.add(key.id, waypoint);
                let mut transcript = advance(store, &key, &start, seq, keep)?.into_transcript();
                redaction.transcript(&mut transcript);
                Ok::<_, HubError>(transcript)
            })
            .await
    }
}

/// What `run` began with. Without an input, that takes the runs back to one whose beginning is known.
fn beginning(
    store: &dyn Store,
    waypoints: &Waypoints,
    run: &RunRecord,
) -> Result<Conversation, HubError> {
    if let Some(conversation) = from_input(store, run)? {
        return Ok(conversation);
    }
    let mut start = Waypoint::new(0, Conversation::new(Transcript::default(), Limits::LOOSEST));
    let mut between = Vec::new();
    for earlier in runs_before(store, run)? {
        let known = match waypoints.before(earlier.id, earlier.last_seq) {
            Some(waypoint) => Some(waypoint),
            None => from_input(store, &earlier)?.map(|begun| Waypoint::new(0, begun)),
        };
        between.push(earlier);
        if let Some(known) = known {
            start = known;
            break;
        }
    }
    let (mut conversation, mut from) = ((*start.conversation).clone(), start.seq);
    for earlier in between.iter().rev() {
        apply(store, &earlier.into(), &mut conversation, from..earlier.last_seq, |_, _, _| {})?;
        (conversation, from) =
            (Conversation::new(conversation.into_transcript(), Limits::LOOSEST), 0);
    }
    Ok(conversation)
}

fn from_input(store: &dyn Store, run: &RunRecord) -> Result<Option<Conversation>, HubError> {
    let Some(input) = store.attachment(&run.into(), Attachment::Input)? else { return Ok(None) };
    let mut input = RunInput::parse(input.as_bytes(), "", &Limits::LOOSEST)?;
    let transcript = Transcript::default().continue_with(&mut input, History::Replace)?;
    Ok(Some(Conversation::new(transcript, Limits::LOOSEST)))
}

/// The runs that shaped the thread before `run`, newest first.
fn runs_before(store: &dyn Store, run: &RunRecord) -> Result<Vec<RunRecord>, StoreError> {
    let thread_id = Some(run.thread_id.clone());
    let mut filter = Filter { thread_id, limit: Some(usize::MAX), ..Filter::default() };
    let mut runs = Vec::new();
    loop {
        let page = store.runs(&run.tenant, &filter)?;
        runs.extend(page.entries);
        filter.cursor = page.next_cursor;
        if filter.cursor.is_none() {
            let earlier = runs.into_iter().skip_while(|other| other.id != run.id).skip(1);
            return Ok(earlier.filter(|earlier| !earlier.skipped).collect());
        }
    }
}

/// Goes from `start` to `seq`, and hands `keep` the waypoints that it passes.
fn advance(
    store: &dyn Store,
    run: &RunKey,
    start: &Waypoint,
    seq: u64,
    keep: impl Fn(Waypoint),
) -> Result<Conversation, HubError> {
    let (mut conversation, mut gap) = ((*start.conversation).clone(), start.gap());
    apply(store, run, &mut conversation, start.seq..seq, |conversation, seq, bytes| {
        gap = gap.saturating_sub(bytes);
        if gap == 0 {
            let waypoint = Waypoint::new(seq, conversation.clone());
            gap = waypoint.gap();
            keep(waypoint);
        }
    })?;
    Ok(conversation)
}

/// Applies the events after `range.start` through `range.end`. `passed` gets each one's number and size.
fn apply(
    store: &dyn Store,
    run: &RunKey,
    conversation: &mut Conversation,
    range: std::ops::Range<u64>,
    mut passed: impl FnMut(&Conversation, u64, usize),
) -> Result<(), HubError> {
    let mut reached = range.start;
    while reached < range.end {
        let batches = store.read(run, reached, READ_BYTES)?;
        if batches.is_empty() {
            // Its thread has just been deleted.
            return Err(HubError::UnknownRun);
        }
        for batch in batches {
            for frame in batch.frames.after(reached).iter().take((range.end - reached) as usize) {
                // What a client skipped the first time, it skips now.
                let _ = conversation.apply(&EventView::parse(frame.json)?);
                reached += 1;
                passed(conversation, reached, frame.json.len());
            }
        }
    }
    Ok(())
}
