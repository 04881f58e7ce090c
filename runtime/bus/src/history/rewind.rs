//! A thread as it stood at any event of a run.

use runbus_protocol::{Conversation, EventView, History, Limits, RunInput, Transcript};

use runbus_store::{Attachment, RunKey, RunRecord, Store};

use super::rewind_cache::{RewindCache, RewindSnapshot};
use crate::error::HubError;

/// This is about one gap between snapshots, so that little is read past the event that is asked
/// for.
const READ_BYTES: usize = 128 << 10;

/// Messages, state and interrupts once the event `seq` of `run` has been applied.
pub(crate) fn transcript_at(
    store: &dyn Store,
    cache: &RewindCache,
    run: &RunRecord,
    seq: u64,
) -> Result<Transcript, HubError> {
    let start = match cache.before(run.id, seq) {
        Some(snapshot) => snapshot,
        None => RewindSnapshot::new(0, beginning(store, cache, run)?),
    };
    // A run that has no event may be queued, and its input changes when it leaves the queue.
    if run.last_seq > 0 {
        cache.add(run.id, start.clone());
    }
    let mut conversation = (*start.conversation).clone();
    let mut gap = start.gap();
    apply(store, &run.into(), &mut conversation, start.seq..seq, |conversation, seq, bytes| {
        gap = gap.saturating_sub(bytes);
        if gap == 0 {
            let snapshot = RewindSnapshot::new(seq, conversation.clone());
            gap = snapshot.gap();
            cache.add(run.id, snapshot);
        }
    })?;
    Ok(conversation.into_transcript())
}

/// What `run` began with. A published run has no input, so the runs before it are replayed, from
/// the newest one whose beginning is known.
fn beginning(
    store: &dyn Store,
    cache: &RewindCache,
    run: &RunRecord,
) -> Result<Conversation, HubError> {
    if let Some(conversation) = from_input(store, run)? {
        return Ok(conversation);
    }
    let runs = store.all_runs(&RunKey::from(run).thread)?;
    let earlier_runs = runs.iter().skip_while(|other| other.id != run.id).skip(1);
    let mut conversation = Conversation::new(Transcript::default(), Limits::LOOSEST);
    let mut from = 0;
    let mut to_replay = Vec::new();
    for earlier in earlier_runs.filter(|earlier| !earlier.skipped) {
        to_replay.push(earlier);
        if let Some(snapshot) = cache.before(earlier.id, earlier.last_seq) {
            conversation = (*snapshot.conversation).clone();
            from = snapshot.seq;
            break;
        }
        if let Some(begun) = from_input(store, earlier)? {
            conversation = begun;
            break;
        }
    }
    for earlier in to_replay.into_iter().rev() {
        apply(store, &earlier.into(), &mut conversation, from..earlier.last_seq, |_, _, _| {})?;
        conversation = Conversation::new(conversation.into_transcript(), Limits::LOOSEST);
        from = 0;
    }
    Ok(conversation)
}

fn from_input(store: &dyn Store, run: &RunRecord) -> Result<Option<Conversation>, HubError> {
    let Some(input) = store.document(&run.into(), Attachment::Input)? else { return Ok(None) };
    let mut input = RunInput::parse(input.as_bytes(), "", &Limits::LOOSEST)?;
    let transcript = Transcript::default().continue_with(&mut input, History::Replace)?;
    Ok(Some(Conversation::new(transcript, Limits::LOOSEST)))
}

/// Applies the events after `range.start` through `range.end`. After each, `applied` is given its
/// sequence number and its size.
fn apply(
    store: &dyn Store,
    run: &RunKey,
    conversation: &mut Conversation,
    range: std::ops::Range<u64>,
    mut applied: impl FnMut(&Conversation, u64, usize),
) -> Result<(), HubError> {
    let mut reached = range.start;
    while reached < range.end {
        let batches = store.events(run, reached, READ_BYTES)?;
        if batches.is_empty() {
            // The run's thread has just been deleted.
            return Err(HubError::UnknownRun);
        }
        for batch in batches {
            for frame in batch.frames.after(reached).iter().take((range.end - reached) as usize) {
                // An event that clients skipped, such as a patch that does not apply, is skipped
                // here too.
                let _ = conversation.apply(&EventView::parse(frame.json)?);
                reached += 1;
                applied(conversation, reached, frame.json.len());
            }
        }
    }
    Ok(())
}
