//! A thread's tree of messages on a runbus hub: pages of a path, and switching branches.

use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use runbus_protocol::NodeId;
use serde::Deserialize;

use super::{HttpAgent, REQUEST_TIMEOUT, routes};
use crate::{Error, Message, Rejection};

/// Which page of a path to read. The default is the newest page of the path to the head.
#[derive(Debug, Clone, Copy, Default)]
pub struct PageQuery {
    /// The most messages to give: 50 by default, 1,000 at most.
    pub limit: Option<u32>,
    /// A node. The page ends just before it.
    pub before: Option<NodeId>,
    /// The node at which the path ends, if not the head.
    pub leaf: Option<NodeId>,
}

/// A message in its place in a thread's tree.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct PathMessage {
    /// The hub's id for this place. An edit can give one message id to several nodes.
    pub node: NodeId,
    /// The node before it, unless the message begins the thread.
    pub parent: Option<NodeId>,
    /// The nodes that have the same parent, this one among them, oldest first.
    pub siblings: Vec<NodeId>,
    /// The message.
    pub message: Message,
}

#[derive(Deserialize)]
struct Page {
    messages: Vec<PathMessage>,
}

impl HttpAgent {
    /// A page of a thread's messages, oldest first, or `None` if the server has no such thread or
    /// node. More comes before the page if its first message has a parent.
    pub async fn messages(
        &self,
        thread_id: &str,
        query: PageQuery,
    ) -> Result<Option<Vec<PathMessage>>, Error> {
        let mut url = routes::below(&routes::thread(&self.url, thread_id), &["messages"]);
        let parameters = [
            ("limit", query.limit.map(|limit| limit.to_string())),
            ("before", query.before.map(|node| node.to_string())),
            ("leaf", query.leaf.map(|node| node.to_string())),
        ];
        let given = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
        url.query_pairs_mut().extend_pairs(given);
        let parse = |json: &str| serde_json::from_str(json).ok().map(|page: Page| page.messages);
        self.fetch(url, self.limits.max_thread_bytes, parse).await
    }

    /// Moves a thread's head to the newest leaf under `node`. The hub refuses while a run is live.
    pub async fn switch_branch(&self, thread_id: &str, node: NodeId) -> Result<(), Error> {
        let request = self
            .request(Method::PATCH, routes::thread(&self.url, thread_id))
            .header(CONTENT_TYPE, "application/json")
            .body(serde_json::json!({ "head": node }).to_string());
        Rejection::check(request.timeout(REQUEST_TIMEOUT).send().await?).await.map(drop)
    }
}
