// A thread's tree of messages, as the paths from its roots to its leaves.
import type { Message } from "@ag-ui/client";
import type { HubConnection } from "../agent/connection.js";
import { accepted, threadUrl } from "../hub.js";

interface TreeNode<Key, Value> {
  node: Key;
  parent: Key | null;
  message: Value;
}

interface NodePage {
  nodes: TreeNode<number, Message>[];
  nextAfter: number | null;
}

/** One path for each leaf. Siblings come in the order that they have in `nodes`. */
export function pathsOf<Key, Value>(nodes: readonly TreeNode<Key, Value>[]): Value[][] {
  const children = new Map<Key | null, TreeNode<Key, Value>[]>();
  for (const node of nodes) children.set(node.parent, [node, ...(children.get(node.parent) ?? [])]);
  const below = (key: Key | null, depth: number) => (children.get(key) ?? []).map((node) => ({ ...node, depth }));

  const paths: Value[][] = [];
  const path: Value[] = [];
  // A thread can be deeper than the call stack.
  for (let stack = below(null, 0), next; (next = stack.pop());) {
    path.splice(next.depth, Infinity, next.message);
    if (children.has(next.node)) stack.push(...below(next.node, next.depth + 1));
    else paths.push([...path]);
  }
  return paths;
}

/** Every branch that the hub has stored. */
export async function fetchBranches(connection: HubConnection, threadId: string): Promise<Message[][]> {
  const { hub, request, idleTimeoutMs } = connection;
  const nodes: NodePage["nodes"] = [];
  for (let query = ""; ;) {
    const url = `${threadUrl(hub, threadId)}/nodes?limit=1000${query}`;
    const response = await request(url, { signal: AbortSignal.timeout(idleTimeoutMs) });
    if (response.status === 404) return [];
    const page: NodePage = await (await accepted(response)).json();
    nodes.push(...page.nodes);
    if (typeof page.nextAfter !== "number") return pathsOf(nodes);
    query = `&after=${page.nextAfter}`;
  }
}
