//! Delivering notices, again and again if need be.
//!
//! Each addressee has a lane of its own, so one that is down delays no other, and holds no more than
//! its lane's budget.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use jiff::{SignedDuration, Timestamp};
use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::agent::AgentError;
use crate::core::Core;
use crate::error::HubError;
use crate::notice::{Addressee, Listener, Notice};
use crate::run::{Pending, Recorder, Run, standing_of};
use runbus_store::{StoreError, Write};

/// What may wait for one addressee: about 50,000 notices, each with its task.
const LANE_BYTES: usize = 64 << 20;
const TASK_BYTES: usize = 1024;
/// Attempts that may be under way to one addressee.
const LANE_WIDTH: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(30);

#[derive(Default)]
pub(crate) struct Courier {
    pub listeners: RwLock<HashMap<Arc<str>, Arc<dyn Listener>>>,
    lanes: DashMap<Addressee, Lane>,
}

#[derive(Clone)]
struct Lane {
    budget: Arc<Semaphore>,
    attempts: Arc<Semaphore>,
}

/// A notice with its place in a lane.
struct Parcel {
    notice: Notice,
    attempts: Arc<Semaphore>,
    _place: OwnedSemaphorePermit,
}

/// Adds its notices to the commit that closes `run`, if `pending` is that. They go out after it.
pub(crate) fn announce(core: &Arc<Core>, run: &Run, recorder: &Recorder, pending: &mut Pending) {
    let Some(close) = pending.changes.as_mut().and_then(|changes| changes.close.as_mut()) else {
        return;
    };
    let was_refused = || {
        let error = standing_of(&recorder.pipeline, true).error;
        error.is_some_and(|error| error.code.as_deref() == Some(AgentError::UNAVAILABLE))
    };
    let is_unaware =
        run.calls_back && recorder.has_begun() && close.last_request.is_none() && !was_refused();
    let agent =
        run.agent.as_deref().filter(|_| is_unaware).map(|name| Addressee::Agent(name.into()));
    let tenant = Addressee::Tenant(run.key.thread.tenant.clone());
    for to in agent.into_iter().chain([tenant]).filter(|to| listener(core, to).is_some()) {
        let notice = Notice::of(run, &recorder.pipeline, to, close.at);
        if let Some(parcel) = take_in(core, notice) {
            close
                .notices
                .push((parcel.notice.id.clone(), serde_json::json!(parcel.notice).to_string()));
            let core = core.clone();
            pending
                .replies
                .push(Box::new(move || drop(core.runtime.clone().spawn(carry(core, parcel)))));
        }
    }
}

/// Takes up the notices that the last process left.
pub(crate) async fn resume(core: &Arc<Core>) -> Result<(), HubError> {
    for json in core.read(|store| store.notices()).await? {
        let notice = serde_json::from_str(&json).map_err(StoreError::new)?;
        if let Some(parcel) = take_in(core, notice) {
            core.runtime.spawn(carry(core.clone(), parcel));
        }
    }
    Ok(())
}

fn take_in(core: &Core, notice: Notice) -> Option<Parcel> {
    let new_lane = || Lane {
        budget: Arc::new(Semaphore::new(LANE_BYTES)),
        attempts: Arc::new(Semaphore::new(LANE_WIDTH)),
    };
    let lane = core.courier.lanes.entry(notice.to.clone()).or_insert_with(new_lane).clone();
    let bytes = u32::try_from(notice.body.len() + TASK_BYTES).unwrap_or(u32::MAX);
    let Ok(place) = lane.budget.try_acquire_many_owned(bytes) else {
        core.metrics.notice_lost(&notice, "too many are waiting for its addressee");
        return None;
    };
    Some(Parcel { notice, attempts: lane.attempts, _place: place })
}

async fn carry(core: Arc<Core>, Parcel { notice, attempts, _place }: Parcel) {
    let mut pause = FIRST_PAUSE;
    loop {
        let turn = attempts.acquire().await;
        // It is looked up each time, so that a corrected address gets what has been waiting.
        let Some(listener) = listener(&core, &notice.to) else {
            break core.metrics.notice_lost(&notice, "its addressee is no longer configured");
        };
        let Err(failure) = listener.deliver(&notice).await else {
            break core.metrics.notice_delivered();
        };
        drop(turn);
        core.metrics.notice_failed(&notice, &failure);
        if Timestamp::now().duration_since(notice.at) >= patience(&notice.to) {
            break core.metrics.notice_lost(&notice, "it has been tried for long enough");
        }
        tokio::time::sleep(failure.retry_after.unwrap_or_default().clamp(pause, LONGEST_PAUSE))
            .await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
    // If this fails, the next process delivers it once more.
    let _ = core.write(Write::ForgetNotice(notice.id)).await;
}

fn listener(core: &Core, to: &Addressee) -> Option<Arc<dyn Listener>> {
    match to {
        Addressee::Tenant(tenant) => core.courier.listeners.read().get(tenant).cloned(),
        Addressee::Agent(agent) => core.agents.read().get(agent)?.agent.calls_back(),
    }
}

/// An agent also learns that its run is over from its next callback.
fn patience(to: &Addressee) -> SignedDuration {
    SignedDuration::from_hours(if matches!(to, Addressee::Agent(_)) { 1 } else { 24 })
}
