// The branches of a thread's tree.
/** @import { Message } from "../app/types.js" */
import { read, threadPath } from "../app/api.js";

/** @typedef {{node: number, parent: number | null, message: Message}} Node */
/** @typedef {{leaf: number, isCurrent: boolean, length: number, first: Message}} Branch */

export class Tree {
  /** @param {Node[]} nodes @param {number | null} head */
  constructor(nodes, head) {
    this.nodes = new Map(nodes.map((node) => [node.node, node]));
    this.head = head;
  }

  /** The nodes from the thread's beginning to `leaf`. @param {number | null} leaf */
  pathTo(leaf) {
    const path = [];
    for (let node = this.nodes.get(leaf ?? 0); node; node = this.nodes.get(node.parent ?? 0)) path.push(node);
    return path.reverse();
  }

  /** The leaf of the newest branch that has `node`, or the head if that is on such a branch. @param {number} node */
  leafUnder(node) {
    const leaves = [this.head ?? 0, ...this.branches().map(({ leaf }) => leaf)];
    return leaves.find((leaf) => this.pathTo(leaf).some((step) => step.node === node));
  }

  /** Each path that ends at a leaf or at the head, newest first, with the message that sets it apart. @returns {Branch[]} */
  branches() {
    const childCounts = new Map();
    for (const { parent } of this.nodes.values()) childCounts.set(parent, (childCounts.get(parent) ?? 0) + 1);
    const ends = [...this.nodes.keys()].filter((node) => !childCounts.has(node) || node === this.head);
    return ends.reverse().map((leaf) => {
      const path = this.pathTo(leaf);
      const first = path.findLast(({ parent }) => childCounts.get(parent) > 1) ?? path[path.length - 1];
      return { leaf, isCurrent: leaf === this.head, length: path.length, first: first.message };
    });
  }
}

/**
 * A thread's tree, if it has more nodes than the `pathLength` of its current path.
 * @param {string} threadId @param {number} pathLength @param {AbortSignal} signal
 */
export async function readTree(threadId, pathLength, signal) {
  const readPage = (/** @type {number} */ after, /** @type {number} */ limit) =>
    read(`${threadPath(threadId)}/nodes`, { query: { after, limit }, signal });
  // Nodes are numbered from 1 with no gap.
  if ((await readPage(pathLength, 1)).nodes.length === 0) return undefined;
  /** @type {Node[]} */
  const nodes = [];
  let page = { nodes: [], head: null, nextAfter: 0 };
  while (page.nextAfter !== null) {
    page = await readPage(page.nextAfter, 1000);
    nodes.push(...page.nodes);
  }
  return new Tree(nodes, page.head);
}
