//! Subscribes to a run, or joins a thread.

use runbus_protocol::StateKeys;
use runbus_protocol::sse::Frames;
use runbus_store::{RunRecord, ThreadKey};
use uuid::Uuid;

use super::Hub;
use crate::agent::AgentSpec;
use crate::error::HubError;
use crate::history::snapshot_of_idle_thread;
use crate::log::FeedCursor;
use crate::thread::{Found, LiveRun};
use crate::viewer::{LogSource, Subscription, Viewer};

/// A viewer of one thread that has been admitted, and has no run yet.
pub(super) struct NewViewer<'h> {
    hub: &'h Hub,
    viewer: Viewer,
    /// The keys of the thread's state that the viewer may see, if not all.
    state_keys: Option<StateKeys>,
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
        self.thread_record(thread_id).await?;
        let thread = self.caller.thread_key(thread_id);
        let viewer = self.admit_viewer(&thread).await?;
        if let Some(live) = self.parts.router.read_live(&self.caller, thread_id, true).await? {
            let run_id = live.run.to_string();
            let subscription = match self.parts.threads.registry().find(&thread, &run_id) {
                Some(run) => viewer.follow_live(&run, live.last_seq),
                None => self.show_run(viewer, &thread, &run_id, live.last_seq).await?,
            };
            return Ok(subscription.with_snapshot(Frames::from_written(live.content)));
        }
        let limits = self.limits().of_stream();
        let reading = (self.parts.reader).read_long(move |store| {
            snapshot_of_idle_thread(store, &thread, restates_failure, &limits)
        });
        let (snapshot, newest) = reading.await?;
        let spec = self.parts.agents.of_run(newest.agent.as_deref());
        Ok(viewer.show(LogSource::Nothing, 0, newest.id, &spec).with_snapshot(snapshot))
    }

    /// Counts a new viewer toward its tenant's limit.
    pub(super) async fn admit_viewer(&self, thread: &ThreadKey) -> Result<NewViewer<'_>, HubError> {
        let permit = self.parts.tenants.get(&self.caller.tenant).admit_viewer()?;
        let viewer = Viewer { context: self.parts.viewer_context.clone(), _permit: permit };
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
        let found = threads.find_run(&self.caller, thread, run_id).await?;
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
