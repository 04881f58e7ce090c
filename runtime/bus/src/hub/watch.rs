//! Subscribes to a run, or joins a thread.

use std::sync::Arc;

use runbus_protocol::pieces::Linker;
use runbus_protocol::sse::Frames;
use runbus_protocol::{Audience, StateKeys};
use runbus_store::{RunRecord, ThreadKey, ThreadPosition, ThreadRecord};
use uuid::Uuid;

use super::Hub;
use crate::agent::AgentSpec;
use crate::error::HubError;
use crate::history::{IdleThread, snapshot_of_idle_thread};
use crate::log::FeedCursor;
use crate::thread::{Found, LiveRun, LiveThread, ThreadForm};
use crate::viewer::{LogSource, Subscription, Viewer};

/// A join begins again if a run has begun while it read the thread, up to this many times.
const JOIN_ATTEMPTS: usize = 16;

/// A viewer of one thread that has been admitted, and has no run yet.
pub(super) struct NewViewer<'h> {
    hub: &'h Hub,
    viewer: Viewer,
    /// The keys of the thread's state that the viewer may see, if not all.
    state_keys: Option<StateKeys>,
}

/// A viewer who has joined a thread.
pub(super) struct Joined {
    pub subscription: Subscription,
    /// The run whose events follow the snapshot, if one was live.
    pub live_run: Option<Uuid>,
    pub position: ThreadPosition,
}

/// Whether a viewer who joins may hold the messages of another branch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rejoin {
    No,
    FromOtherPath,
}

impl Hub {
    /// The run's events after the sequence number `after`: an exact replay, then the live rest.
    ///
    /// `run_id` is the hub's id for the run, or the client's, which means its newest run on the
    /// thread.
    pub async fn subscribe(
        &self,
        thread_id: &str,
        run_id: &str,
        after: u64,
    ) -> Result<Subscription, HubError> {
        let thread = self.caller.thread_key(thread_id);
        self.show_run(self.admit_viewer(&thread).await?, &thread, run_id, after).await
    }

    /// The thread as snapshots, then the rest of its live run if it has one.
    ///
    /// With `restates_failure`, a thread whose newest run failed ends with that `RUN_ERROR` again.
    pub async fn join_thread(
        &self,
        thread_id: &str,
        restates_failure: bool,
    ) -> Result<Subscription, HubError> {
        let record = self.thread_record(thread_id).await?;
        let viewer = self.admit_viewer(&self.caller.thread_key(thread_id)).await?;
        Ok(self.join(viewer, &record, restates_failure, Rejoin::No).await?.subscription)
    }

    pub(super) async fn join(
        &self,
        viewer: NewViewer<'_>,
        record: &ThreadRecord,
        restates_failure: bool,
        rejoin: Rejoin,
    ) -> Result<Joined, HubError> {
        let thread = self.caller.thread_key(&record.thread_id);
        let holds_other_path = rejoin == Rejoin::FromOtherPath;
        let _room = self.room_to_read(record).await?;
        for _ in 0..JOIN_ATTEMPTS {
            let form = ThreadForm::Frames { base_url: self.base_url.clone(), holds_other_path };
            if let Some(live) =
                self.parts.router.read_live(&self.caller, &record.thread_id, form).await?
            {
                return self.join_live(viewer, record, live).await;
            }
            if let Some((snapshot, idle)) =
                self.read_idle(record, restates_failure, holds_other_path).await?
            {
                let spec = self.parts.agents.of_run(idle.newest_run.agent.as_deref());
                let nothing_live = viewer.show(LogSource::Nothing, 0, idle.newest_run.id, &spec);
                let subscription = nothing_live.with_snapshot(snapshot);
                return Ok(Joined { subscription, live_run: None, position: idle.position });
            }
            self.parts.router.await_open_runs(&thread).await?;
        }
        Err(HubError::unavailable("the thread's runs begin and end faster than it can be read"))
    }

    async fn join_live(
        &self,
        viewer: NewViewer<'_>,
        record: &ThreadRecord,
        live: LiveThread,
    ) -> Result<Joined, HubError> {
        let thread = self.caller.thread_key(&record.thread_id);
        let frames = Frames::from_written(live.content);
        let snapshot = self.parts.shared_bytes.share_frames(frames, self.tenant().memory());
        let run_id = live.run.to_string();
        let events = match self.parts.threads.registry().find(&thread, &run_id) {
            Some(run) => viewer.follow_live(&run, live.last_seq),
            None => self.show_run(viewer, &thread, &run_id, live.last_seq).await?,
        };
        let subscription = events.with_snapshot(snapshot);
        Ok(Joined { subscription, live_run: Some(live.run), position: record.position })
    }

    /// The thread's snapshot, unless a run has begun on it.
    async fn read_idle(
        &self,
        record: &ThreadRecord,
        restates_failure: bool,
        holds_other_path: bool,
    ) -> Result<Option<(Vec<Frames>, IdleThread)>, HubError> {
        let thread = self.caller.thread_key(&record.thread_id);
        let limits = self.limits().of_stream();
        let linker = self.linker(&thread);
        let shared_bytes = self.parts.shared_bytes.clone();
        let memory = self.tenant().memory().clone();
        let reading = self.read_long(self.whole(record), move |store| {
            let audience =
                Audience::new(&limits, Some(&linker)).holding_other_path(holds_other_path);
            let idle = snapshot_of_idle_thread(store, &thread, restates_failure, audience)?;
            Ok::<_, HubError>(idle.map(|mut idle| {
                (shared_bytes.share_frames(std::mem::take(&mut idle.frames), &memory), idle)
            }))
        });
        reading.await
    }

    pub(super) fn linker(&self, thread: &ThreadKey) -> Linker {
        self.parts.keys.linker(thread, &self.base_url)
    }

    pub(super) async fn admit_viewer(&self, thread: &ThreadKey) -> Result<NewViewer<'_>, HubError> {
        self.viewer_of(self.new_viewer()?, thread).await
    }

    /// Counts a new viewer toward its tenant's limit.
    pub(super) fn new_viewer(&self) -> Result<Viewer, HubError> {
        let permit = self.tenant().admit_viewer()?;
        Ok(Viewer { context: self.parts.viewer_context.clone(), permit: Arc::new(permit) })
    }

    pub(super) async fn viewer_of(
        &self,
        viewer: Viewer,
        thread: &ThreadKey,
    ) -> Result<NewViewer<'_>, HubError> {
        Ok(NewViewer { hub: self, viewer, state_keys: self.visible_state_keys(thread).await? })
    }

    /// Shows `viewer` a run from the position `after` on, wherever that run is.
    pub(super) async fn show_run(
        &self,
        viewer: NewViewer<'_>,
        thread: &ThreadKey,
        run_id: &str,
        after: u64,
    ) -> Result<Subscription, HubError> {
        let found =
            self.find_run_to_watch(thread, run_id, after).await?.ok_or(HubError::UnknownRun)?;
        let last_seq = match &found {
            Found::Live(run) => run.handle.feed().last_seq(),
            Found::Stored(run) if run.ended_at.is_some() || self.parts.threads.has_peers() => {
                run.last_seq
            }
            Found::Stored(_) => return Err(self.parts.writer.why_not_committed()),
        };
        if after > last_seq {
            return Err(HubError::PastEnd { after, last_seq });
        }
        Ok(match found {
            Found::Live(run) => viewer.follow_live(&run, after),
            Found::Stored(run) => viewer.follow_stored(&run, after),
        })
    }

    /// Finds a run, and makes sure of where its log ends if the viewer's position is at or past
    /// that.
    async fn find_run_to_watch(
        &self,
        thread: &ThreadKey,
        run_id: &str,
        after: u64,
    ) -> Result<Option<Found>, HubError> {
        let threads = &self.parts.threads;
        let mut found = threads.find_run(&self.caller, thread, run_id).await?;
        if !threads.has_peers() && matches!(&found, Some(run @ Found::Stored(_)) if run.is_open()) {
            // The run has not been recovered yet, which claiming its thread does.
            threads.claim(thread).await?;
            found = threads.find_run(&self.caller, thread, run_id).await?;
        }
        let Some(Found::Live(LiveRun { handle: run, .. })) = &found else { return Ok(found) };
        let last_seq = run.feed().last_seq();
        if threads.has_peers() && (after > last_seq || run.has_terminal_event()) {
            // A viewer on another node can see a commit before this node has heard that it was
            // made.
            let stored =
                threads.stored_run(&self.caller, thread, &run.key().id.to_string()).await?;
            return Ok(stored.map(|run| Found::Stored(Box::new(run))));
        }
        if run.has_terminal_event() && after >= last_seq {
            // Whether anything follows the terminal event is known within seconds, and decides the
            // answer.
            run.feed().closed().await?;
            return threads.find_run(&self.caller, thread, &run.key().id.to_string()).await;
        }
        Ok(found)
    }
}

impl NewViewer<'_> {
    /// Follows a live run from `cursor`, which is at the position `after`.
    pub fn follow(self, cursor: FeedCursor, after: u64, spec: &AgentSpec) -> Subscription {
        let run = cursor.feed().key().id;
        self.show(LogSource::Live { cursor, needs_viewers: spec.needs_viewers() }, after, run, spec)
    }

    fn follow_live(self, run: &LiveRun, after: u64) -> Subscription {
        self.follow(run.handle.feed().cursor(after), after, &run.spec)
    }

    /// Replays a run that is closed, or follows one that is live on another node.
    fn follow_stored(self, run: &RunRecord, after: u64) -> Subscription {
        let spec = self.hub.parts.agents.of_run(run.agent.as_deref());
        if run.ended_at.is_some() {
            let source = LogSource::Closed { run: run.into(), last_seq: run.last_seq };
            return self.show(source, after, run.id, &spec);
        }
        let feed = self.viewer.context.remote_feeds.follow(
            &run.into(),
            run.last_seq,
            spec.needs_viewers(),
        );
        self.follow(feed.cursor(after), after, &spec)
    }

    fn show(self, source: LogSource, after: u64, run: Uuid, spec: &AgentSpec) -> Subscription {
        let redaction = spec.redaction(&self.hub.caller, run, self.state_keys.as_ref());
        Subscription::new(self.viewer, source, after, redaction)
    }
}
