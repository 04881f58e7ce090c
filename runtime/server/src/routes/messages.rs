//! A thread's tree: pages of one path, and the nodes of all branches.

use actix_web::HttpResponse;
use runbus_bus::MessageNode;
use runbus_protocol::{NodeId, ROOT};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::table::Reply;
use crate::request::Request;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "MessagePage")]
pub(super) struct Path {
    /// Oldest first. More comes before them if the first has a parent.
    messages: Vec<MessageNode>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct NodesQuery {
    /// The `nextAfter` of the page before.
    after: Option<NodeId>,
    /// The most nodes to give: 50 by default, 1,000 at most. A page of large messages is shorter.
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "NodePage")]
#[serde(rename_all = "camelCase")]
pub(super) struct Nodes {
    nodes: Vec<MessageNode>,
    /// The last node of the path that viewers and agents see.
    head: Option<NodeId>,
    /// Where the next page begins, if there is one.
    next_after: Option<NodeId>,
}

pub(super) async fn path(request: Request) -> Reply {
    let messages = request.hub.messages(&request.path::<String>()?, request.query()?).await?;
    Ok(HttpResponse::Ok().json(Path { messages }))
}

pub(super) async fn nodes(request: Request) -> Reply {
    let thread_id = request.path::<String>()?;
    let NodesQuery { after, limit } = request.query()?;
    // The head is read first, so that it is among the nodes.
    let head = request.hub.thread_record(&thread_id).await?.position.head.node;
    let nodes = request.hub.nodes(&thread_id, after.unwrap_or(ROOT), limit).await?;
    let mut next_after = nodes.last().map(|entry| entry.node);
    if let Some(last) = next_after
        && request.hub.nodes(&thread_id, last, Some(1)).await?.is_empty()
    {
        next_after = None;
    }
    Ok(HttpResponse::Ok().json(Nodes { nodes, head: (head != ROOT).then_some(head), next_after }))
}
