// A thread's branches: a list to look at them by, and a way to make one the current branch.
/** @import { Context } from "../app/main.js" */
/** @import { Message } from "../app/types.js" */
/** @import { Branch, Tree } from "../model/branches.js" */
/** @import { ThreadState } from "../model/thread.js" */
/** @import { Child } from "./dom.js" */
import { read, threadPath } from "../app/api.js";
import { mayChangeThreads } from "../app/permissions.js";
import { readTree } from "../model/branches.js";
import { textOf } from "../model/values.js";
import { fillIfChanged, h } from "./dom.js";
import { clip, plural } from "./format.js";
import { icon } from "./icons.js";
import { button, section } from "./parts.js";

/** @typedef {{messages: Message[], banner: (isLive: boolean) => Child}} OtherBranch */

/**
 * @param {Context} context @param {string} threadId @param {() => void} changed Another branch is to be shown.
 * @param {number} [wanted] A node to show at first, on whichever branch it is.
 */
export function branchPicker({ identity, loader, signal }, threadId, changed, wanted) {
  const element = h("div", "contents");
  /** @type {Tree | undefined} */
  let tree;
  /** The leaf of the branch that is being looked at, unless that is the current one. @type {number | undefined} */
  let chosen;
  /** @type {ThreadState | undefined} */
  let readFor;

  /** @param {number | undefined} leaf */
  function choose(leaf) {
    chosen = leaf === tree?.head ? undefined : leaf;
    const branches = tree?.branches().map((branch) => ({ ...branch, first: labelOf(branch.first) }));
    fillIfChanged(
      element,
      [branches, chosen],
      () => branches && section("Branches", h("div", "run-cards", branches.map(card))),
    );
    changed();
  }

  const labelOf = (/** @type {Message} */ { content, role }) => clip(textOf(content), 60) || role;

  /** @param {Omit<Branch, "first"> & {first: string}} branch */
  const card = ({ leaf, isCurrent, length, first }) =>
    h(
      "button",
      {
        class: "run-card",
        type: "button",
        "aria-pressed": String(leaf === (chosen ?? tree?.head)),
        onclick: () => choose(leaf),
      },
      h("strong", "", first),
      h("span", isCurrent ? "tag" : "", isCurrent && "current"),
      h("span", "faint", plural(length, "message")),
    );

  const load = loader(async () => {
    tree = await readTree(threadId, readFor?.messages.length ?? 0, signal);
    const leaf = wanted === undefined ? chosen : tree?.leafUnder(wanted);
    wanted = undefined;
    choose(leaf);
  });

  const makeCurrent = () => read(threadPath(threadId), { method: "PATCH", json: { head: chosen } });
  const banner = (/** @type {boolean} */ isLive) =>
    h(
      "p",
      "banner warn",
      icon("tree"),
      h("span", "", "Pages and the agent do not see this branch."),
      !isLive && mayChangeThreads(identity) && button("check", "Make it current", makeCurrent),
    );

  return {
    element,

    /** Reads the tree again if it may have changed. A live run's own messages join it only at its end.
     * @param {ThreadState} state */
    update(state) {
      if (readFor && (state.runs === readFor.runs || state.runs.some((run) => !run.endedAt))) return;
      readFor = state;
      load();
    },

    /** The branch that is being looked at, if it is not the current one. @returns {OtherBranch | undefined} */
    other: () =>
      tree && chosen !== undefined
        ? { messages: tree.pathTo(chosen).map(({ message }) => message), banner }
        : undefined,
  };
}
