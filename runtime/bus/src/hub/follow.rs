//! Follows a thread: joins it, and then shows each of its later runs.
//!
//! A follower is a place in its thread: a run, by the store's number for it, and an event of that
//! run. Both are in the id of each frame, so a follower can go on from an id on any node.

use futures::{StreamExt, stream};
use jiff::Timestamp;
use runbus_protocol::sse::Frames;
use runbus_protocol::{Audience, Opening};
use runbus_store::{
    Attachment, RunKey, RunRecord, StoreError, ThreadKey, ThreadPosition, ThreadRecord,
};

use super::Hub;
use super::watch::{Joined, NewViewer, Rejoin};
use crate::error::HubError;
use crate::log::{LongRead, ThreadWatch};
use crate::viewer::{RETRY_PAUSE, Subscription, Viewer};

/// An id has an event's number in its lower bits, and the run's number in the others.
const SEQ_BITS: u32 = 30;
/// Stands for whichever event is a run's last.
const END_OF_RUN: u64 = (1 << SEQ_BITS) - 1;

/// How to follow a thread.
#[derive(Debug, Clone, Copy, Default)]
pub struct Follow {
    /// The id of the last frame that the follower has had, if it has followed the thread before.
    pub after: Option<u64>,
    /// Whether to wait for a thread that does not exist yet, and not to fail.
    pub waits_for_thread: bool,
    /// When the follower's credential expires. The stream ends then, or with the run that is live.
    pub until: Option<Timestamp>,
}

struct Follower {
    hub: Hub,
    thread: ThreadKey,
    viewer: Viewer,
    watch: ThreadWatch,
    until: Option<Timestamp>,
    /// This is `None` until the thread exists.
    place: Option<Place>,
}

#[derive(Clone, Copy)]
struct Place {
    /// When the thread was begun, which tells it from a later one of the same name.
    created_at: Timestamp,
    /// The newest run that the follower has been given.
    run: u64,
    /// How often the thread had switched branches when the follower joined. One that has resumed
    /// does not know.
    switches: Option<u64>,
}

enum Step {
    Show(Box<Subscription>),
    LookAgain,
    /// A follower outwaits a store that is unavailable, and a hub that is short of memory.
    Retry,
    Wait,
    End,
}

impl Hub {
    /// The thread as [`Self::join_thread`] gives it, and then every later run with the messages
    /// that began it. The stream ends when the thread is deleted.
    pub async fn follow_thread(
        &self,
        thread_id: &str,
        follow: Follow,
    ) -> Result<Subscription, HubError> {
        let thread = self.caller.thread_key(thread_id);
        // The watch comes before any read, so that no change falls between the two.
        let watch = self.parts.thread_watchers.watch(&thread);
        let viewer = self.new_viewer()?;
        let until = follow.until;
        let mut follower =
            Follower { hub: self.clone(), thread, viewer, watch, until, place: None };
        let first = match (self.thread_record(thread_id).await, follow.after) {
            (Ok(record), Some(after)) => follower.resume(&record, after).await?,
            (Ok(record), None) => follower.join(&record, Rejoin::No).await?,
            (Err(HubError::UnknownThread), None) if follow.waits_for_thread => {
                Subscription::empty(follower.viewer.clone())
            }
            (Err(error), _) => return Err(error),
        };
        let later = stream::try_unfold(Box::new(follower), Follower::next_part);
        Ok(first.followed_by(later.boxed()))
    }
}

impl Follower {
    /// Waits for whatever is to be shown next. Only this small future is kept while the thread is
    /// idle.
    async fn next_part(
        mut self: Box<Self>,
    ) -> Result<Option<(Box<Subscription>, Box<Self>)>, HubError> {
        loop {
            let place = self.place;
            let step = match Box::pin(self.step()).await {
                Err(HubError::Unavailable(_) | HubError::Overloaded) => Step::Retry,
                step => step?,
            };
            match step {
                Step::Retry => {
                    self.place = place;
                    Box::pin(self.hub.parts.reader.background().sleep(RETRY_PAUSE)).await;
                }
                Step::Show(part) => return Ok(Some((part, self))),
                Step::LookAgain => {}
                Step::Wait => {
                    tokio::select! {
                        biased;
                        () = self.watch.changed() => {}
                        () = self.hub.parts.shutdown.drained() => return Err(HubError::ShuttingDown),
                        () = expiry(self.until) => {}
                    }
                }
                Step::End => return Ok(None),
            }
        }
    }

    async fn step(&mut self) -> Result<Step, HubError> {
        if self.until.is_some_and(|until| until <= Timestamp::now()) {
            return Ok(Step::End);
        }
        // The run is read first. If it began after a switch, the record then shows that switch.
        let next = self.run_after(self.place.map_or(0, |place| place.run)).await?;
        let record = match self.hub.thread_record(&self.thread.thread_id).await {
            Err(HubError::UnknownThread) => {
                return Ok(if self.place.is_some() { Step::End } else { Step::Wait });
            }
            record => record?,
        };
        let Some(place) = &mut self.place else {
            return Ok(Step::Show(Box::new(self.join(&record, Rejoin::No).await?)));
        };
        if place.created_at != record.created_at {
            return Ok(Step::End);
        }
        if place.has_missed_switch(&record.position) {
            return Ok(Step::Show(Box::new(self.join(&record, Rejoin::FromOtherPath).await?)));
        }
        place.switches = Some(record.position.switches);
        let Some((number, run)) = next else { return Ok(Step::Wait) };
        place.run = number;
        if run.skipped {
            return Ok(Step::LookAgain);
        }
        Ok(match self.show_whole(number, &run).await? {
            Some(events) => Step::Show(Box::new(events.with_ids_from(number << SEQ_BITS))),
            None => Step::LookAgain,
        })
    }

    async fn join(
        &mut self,
        record: &ThreadRecord,
        rejoin: Rejoin,
    ) -> Result<Subscription, HubError> {
        let viewer = self.viewer().await?;
        let Joined { subscription, live_run, position } =
            self.hub.join(viewer, record, true, rejoin).await?;
        let (run, seq) = match live_run {
            Some(id) => {
                let key = RunKey { thread: self.thread.clone(), id };
                let number =
                    self.hub.parts.reader.read(move |store| store.run_number(&key)).await?;
                (number.ok_or(HubError::UnknownThread)?, subscription.position())
            }
            None => (position.last_closed_run, END_OF_RUN),
        };
        self.place =
            Some(Place { created_at: record.created_at, run, switches: Some(position.switches) });
        Ok(subscription.with_snapshot_ending_at(seq).with_ids_from(run << SEQ_BITS))
    }

    async fn resume(
        &mut self,
        record: &ThreadRecord,
        after: u64,
    ) -> Result<Subscription, HubError> {
        let number = after >> SEQ_BITS;
        let seq = after & END_OF_RUN;
        if number == 0 && seq == END_OF_RUN {
            return self.join(record, Rejoin::No).await;
        }
        let found = self.run_after(number.saturating_sub(1)).await?;
        let Some((_, run)) = found.filter(|(found, _)| *found == number) else {
            // The thread may have been deleted since its record was read.
            self.hub.thread_record(&self.thread.thread_id).await?;
            return Err(HubError::UnknownPosition);
        };
        self.place = Some(Place { created_at: record.created_at, run: number, switches: None });
        match seq {
            END_OF_RUN => Ok(Subscription::empty(self.viewer.clone())),
            // Its opening may have to wait for the agent, and the reply's headers must not.
            0 => self.join(record, Rejoin::No).await,
            _ => Ok(self.show_after(&run, seq).await?.with_ids_from(number << SEQ_BITS)),
        }
    }

    async fn show_after(&self, run: &RunRecord, after: u64) -> Result<Subscription, HubError> {
        self.hub.show_run(self.viewer().await?, &self.thread, &run.id.to_string(), after).await
    }

    /// Shows a run with what its input changed, unless it ends without ever having begun.
    async fn show_whole(
        &self,
        number: u64,
        run: &RunRecord,
    ) -> Result<Option<Subscription>, HubError> {
        let mut events = self.show_after(run, 0).await?;
        // A queued run has its opening only once it has begun, and so by its first event.
        let first = events.next().await.transpose()?.unwrap_or_default();
        let started = first.iter().next().map(|frame| frame.json.to_owned()).unwrap_or_default();
        let key = RunKey::from(run);
        let linker = self.hub.linker(&self.thread);
        let limits = self.hub.limits().of_stream();
        let reading = self.hub.read_long(LongRead::Page, move |store| {
            let Some(json) = store.document(&key, Attachment::Opening)? else { return Ok(None) };
            let audience = Audience::new(&limits, Some(&linker));
            Ok::<_, StoreError>(Some(Opening::from_json(&json)?.to_frames(&started, audience)))
        });
        let frames: Vec<Frames> = match reading.await? {
            Some(opening) => {
                let mut parts = self
                    .hub
                    .parts
                    .shared_bytes
                    .share_frames(opening.with_last_numbered(1), self.hub.tenant().memory());
                parts.push(first.after(1));
                parts
            }
            None if self.is_skipped(number).await? => return Ok(None),
            None => vec![first],
        };
        Ok(Some(events.with_snapshot(frames)))
    }

    async fn is_skipped(&self, number: u64) -> Result<bool, HubError> {
        Ok(self.run_after(number - 1).await?.is_some_and(|(_, run)| run.skipped))
    }

    async fn run_after(&self, number: u64) -> Result<Option<(u64, RunRecord)>, HubError> {
        let thread = self.thread.clone();
        self.hub.parts.reader.read(move |store| store.next_run(&thread, number)).await
    }

    /// What an end user may see of the state can change with each agent that runs.
    async fn viewer(&self) -> Result<NewViewer<'_>, HubError> {
        self.hub.viewer_of(self.viewer.clone(), &self.thread).await
    }
}

async fn expiry(until: Option<Timestamp>) {
    let Some(until) = until else { return std::future::pending().await };
    let left = Timestamp::now().duration_until(until).try_into().unwrap_or_default();
    Box::pin(tokio::time::sleep(left)).await;
}

impl Place {
    fn has_missed_switch(&self, thread: &ThreadPosition) -> bool {
        match self.switches {
            Some(known) => known != thread.switches,
            None => thread.switches > 0 && thread.switched_after >= self.run,
        }
    }
}
