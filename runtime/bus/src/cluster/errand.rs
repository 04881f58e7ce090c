//! Something that must be done on one particular node, which may be this one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use super::{mirror, post, upkeep};
use crate::error::HubError;
use crate::hub::{Hub, errands};
use crate::worker::tunnel;
use runbus_store::cluster::NodeId;
use runbus_store::{StoreError, ThreadKey};

/// Stands for whichever node is asking.
pub(crate) const HERE: NodeId = 0;
/// How often an errand is passed on. A thread's home moves only when it falls idle or its node dies.
pub(crate) const MAX_HOPS: usize = 16;
/// How long word to all nodes waits for one that does not answer.
const BROADCAST_PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

/// Its JSON and its answer's pass between nodes of different versions: add fields with defaults only.
pub(crate) trait Errand:
    Clone + Serialize + DeserializeOwned + Send + Sync + 'static
{
    const NAME: &'static str;
    type Answer: Serialize + DeserializeOwned + Send;

    /// Does it for `hub`'s caller. [`HubError::Elsewhere`] must mean that doing it again is safe.
    fn run(self, hub: Hub) -> impl Future<Output = Result<Self::Answer, HubError>> + Send;
}

/// Bytes that need not be text.
#[derive(Debug, Clone, Default)]
pub(crate) struct Blob(pub Bytes);

impl Hub {
    /// Has `errand` done, here if it can be, or else wherever it is sent on to.
    pub(crate) async fn at_home<E: Errand>(&self, errand: E) -> Result<E::Answer, HubError> {
        self.beginning_at(HERE, errand).await
    }

    /// The same, for a thread that is known to have no live run here.
    pub(crate) async fn at_home_of<E: Errand>(
        &self,
        thread: &ThreadKey,
        errand: E,
    ) -> Result<E::Answer, HubError> {
        match self.core().redirect(thread).await {
            HubError::Elsewhere(node) => self.beginning_at(node, errand).await,
            other => Err(other),
        }
    }

    pub(crate) async fn beginning_at<E: Errand>(
        &self,
        mut node: NodeId,
        errand: E,
    ) -> Result<E::Answer, HubError> {
        for _ in 0..MAX_HOPS {
            match self.at(node, &errand).await {
                Err(HubError::Elsewhere(next)) => node = next,
                answer => return answer,
            }
        }
        Err(StoreError::unavailable("no node would take the request").into())
    }

    /// Asks one node, once.
    pub(crate) fn at<'a, E: Errand>(
        &'a self,
        node: NodeId,
        errand: &'a E,
    ) -> BoxFuture<'a, Result<E::Answer, HubError>> {
        match self.core().store.cluster().filter(|_| !self.is_here(node)) {
            Some(cluster) => post::ask(self, cluster, node, errand).boxed(),
            None => errand.clone().run(self.clone()).boxed(),
        }
    }

    pub(crate) fn is_here(&self, node: NodeId) -> bool {
        node == HERE || self.core().store.cluster().is_none_or(|cluster| cluster.node() == node)
    }

    /// Has every other node do `errand`, as far as they answer in time.
    pub(crate) async fn everywhere_else<E: Errand>(&self, errand: E) {
        let hub = self.clone();
        let asking = async move {
            let Some(cluster) = hub.core().store.cluster() else { return Ok(()) };
            let members = cluster.membership().await?.members;
            let others = members.iter().filter(|member| !hub.is_here(member.node));
            let answers = join_all(others.map(|member| hub.at(member.node, &errand)));
            let _ = tokio::time::timeout(BROADCAST_PATIENCE, answers).await;
            Ok(())
        };
        let _ = self.core().detached(asking).await;
    }
}

/// Does the errand that a letter names, and gives the JSON of its result.
pub(super) async fn serve(
    hub: Hub,
    name: &str,
    errand: &RawValue,
) -> Result<Box<RawValue>, HubError> {
    async fn run<E: Errand>(hub: Hub, errand: &RawValue) -> Result<Box<RawValue>, HubError> {
        let errand: E = serde_json::from_str(errand.get()).map_err(StoreError::unavailable)?;
        Ok(to_raw_value(&errand.run(hub).await?).map_err(StoreError::unavailable)?)
    }
    macro_rules! one_of {
        ($($errand:ty),* $(,)?) => {
            match name {
                $(<$errand>::NAME => run::<$errand>(hub, errand).boxed().await,)*
                _ => Err(StoreError::unavailable(format!("this node's version has no errand {name}")).into()),
            }
        };
    }
    use errands::*;
    one_of![
        StartRun,
        FindWorker,
        MakeWay,
        CreateRun,
        Deliver,
        CancelRun,
        CancelThread,
        SteerRun,
        Look,
        DeleteThread,
        mirror::Watching,
        upkeep::ReloadSettings,
        tunnel::Open,
        tunnel::Say,
        tunnel::Hear,
        tunnel::HangUp,
    ]
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?);
        Ok(Self(bytes.map_err(serde::de::Error::custom)?.into()))
    }
}
