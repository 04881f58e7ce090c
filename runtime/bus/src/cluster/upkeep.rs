//! What a node does by itself: it beats, polls for what hints should have told it, expels the dead,
//! and takes over what they left.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::lease::{BEAT_INTERVAL, Leases};
use super::{Errand, HERE, mirror, post};
use crate::caller::Caller;
use crate::core::Core;
use crate::courier;
use crate::error::HubError;
use crate::hub::{self, Hub};
use runbus_store::StoreError;
use runbus_store::cluster::{Cluster, NodeId, Wakeup};

/// Chores are also done whenever the members or the settings change.
const CHORE_INTERVAL: Duration = Duration::from_secs(2);
/// Threads that are taken over at once, and so share commits.
const TAKEOVERS: usize = 32;

/// The members, and the version of the settings.
type View = (Vec<NodeId>, u64);

/// Starts the tasks of a node, if the hub is one. They end with its runtime.
pub(crate) fn start(core: &Arc<Core>) {
    let Some(cluster) = core.store.cluster() else { return };
    let weak = Arc::downgrade(core);
    cluster.listen(Box::new(move |hint| {
        weak.upgrade().into_iter().for_each(|core| take_hint(&core, &hint))
    }));
    let (view, views) = watch::channel(View::default());
    core.runtime.spawn(heartbeat(core.clone(), view));
    core.runtime.spawn(chores(core.clone(), views));
    core.runtime.spawn(post::collect(core.clone()));
    core.runtime.spawn(mirror::read(core.clone()));
}

/// Beats once, and says which agents this node has workers for.
pub(crate) async fn beat(core: &Core) -> Result<(), StoreError> {
    let Some(cluster) = core.store.cluster() else { return Ok(()) };
    let _turn = core.node.beating.lock().await;
    cluster.renew_lease(core.workers.agents()).await
}

fn take_hint(core: &Core, hint: &Wakeup) {
    let node = &core.node;
    match hint {
        Wakeup::Runs(runs) => node.mirrors.refresh(runs.iter().copied()),
        Wakeup::Message(to)
            if core.store.cluster().is_some_and(|cluster| cluster.node() != *to) => {}
        Wakeup::Message(_) => node.post.has_letters.notify_one(),
        Wakeup::Missed => {
            node.mirrors.refresh_all();
            node.post.has_letters.notify_one();
        }
    }
}

async fn heartbeat(core: Arc<Core>, view: watch::Sender<View>) {
    let (Some(cluster), mut leases) = (core.store.cluster(), Leases::default()) else { return };
    loop {
        let then = Instant::now();
        let census = async { beat(&core).await.map(|()| cluster.membership())?.await }.await;
        let members: Vec<NodeId> =
            census.iter().flat_map(|census| &census.members).map(|member| member.node).collect();
        core.node.post.give_up(&members, then);
        match (census, core.node.is_cut_off.load(Relaxed)) {
            (Ok(census), was_cut_off) => {
                if was_cut_off {
                    tracing::info!("the database is back");
                }
                core.node.is_cut_off.store(false, Relaxed);
                *core.node.last_census.lock() = Some(Instant::now());
                if !members.contains(&cluster.node()) && !core.drained.is_cancelled() {
                    core.writer.check_lease();
                }
                for member in leases.look(&census.members).into_iter().cloned() {
                    tracing::warn!(node = member.node, "a node has fallen silent, and is expelled");
                    let core = core.clone();
                    tokio::spawn(async move { core.store.cluster()?.expel(&member).await.ok() });
                }
                let next = (members, census.settings_version);
                view.send_if_modified(|view| std::mem::replace(view, next.clone()) != next);
                take_hint(&core, &Wakeup::Missed);
                tell_of_viewers(&core);
            }
            (Err(error), was_cut_off) => {
                if !was_cut_off {
                    tracing::warn!(cause = %error, "the database is away; waiting for it");
                }
                core.node.is_cut_off.store(true, Relaxed);
                leases.start_over();
            }
        }
        core.workers.tunnels.close_unused();
        tokio::time::sleep_until((then + BEAT_INTERVAL).into()).await;
    }
}

fn tell_of_viewers(core: &Arc<Core>) {
    let runs = core.node.mirrors.needing_viewers();
    if let (false, Ok(hub)) = (runs.is_empty(), core.hub(Caller::default())) {
        let watching = mirror::Watching(runs);
        tokio::spawn(async move {
            // A viewer goes on through its mirror when this node takes the run over.
            let _ = hub.at(HERE, &watching).await;
            hub.everywhere_else(watching).await;
        });
    }
}

async fn chores(core: Arc<Core>, mut views: watch::Receiver<View>) {
    let (Some(cluster), mut loaded) = (core.store.cluster(), None) else { return };
    loop {
        let _ = tokio::time::timeout(CHORE_INTERVAL, views.changed()).await;
        let version = views.borrow_and_update().1;
        if loaded != Some(version)
            && reload_settings(&core).await.is_ok_and(|has_reloaded| has_reloaded)
        {
            loaded = Some(version);
        }
        // Whatever fails here is tried again in the next round.
        if core.check_open().is_ok() {
            let _ = take_over(&core, cluster).await;
        }
        for tenant in core.tenants.with_storage_limit() {
            let _ = hub::recount_storage(&core, &tenant).await;
        }
    }
}

async fn take_over(core: &Arc<Core>, cluster: &dyn Cluster) -> Result<(), HubError> {
    hub::discard_unfinished(core).await?;
    let mut orphans = cluster.orphans().await?;
    orphans.retain(|thread| !core.is_home_of(thread));
    // Taking a thread's turn is what recovers its runs.
    let claim = |thread| async move { drop(core.turn(&thread).await) };
    futures::stream::iter(orphans).for_each_concurrent(TAKEOVERS, claim).await;
    courier::resume(core).await
}

/// Says whether anyone has asked to be told yet.
async fn reload_settings(core: &Core) -> Result<bool, HubError> {
    let Some(reload) = core.node.reload_settings.read().clone() else { return Ok(false) };
    reload().await.map(|()| true)
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ReloadSettings;

impl Errand for ReloadSettings {
    const NAME: &str = "reload_settings";
    type Answer = ();

    async fn run(self, hub: Hub) -> Result<(), HubError> {
        reload_settings(hub.core()).await.map(drop)
    }
}

impl Hub {
    /// Has `reload` called whenever another node may have changed the [settings](Self::settings).
    pub fn on_settings_change<F>(&self, reload: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), HubError>> + Send + 'static,
    {
        *self.core().node.reload_settings.write() = Some(Arc::new(move || Box::pin(reload())));
    }

    /// Returns once the other nodes have reloaded the settings. One that does not answer within two
    /// seconds does so when it next reaches the store.
    pub async fn share_settings(&self) {
        self.everywhere_else(ReloadSettings).await;
    }
}
