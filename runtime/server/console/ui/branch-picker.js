// A thread's branches: a list to look at them by, and a way to make one the current branch.
/** @import { Branch, Tree } from "../model/branches.js" */
/** @import { ThreadState } from "../model/thread.js" */
import { read, threadPath } from "../app/api.js";
import { readTree } from "../model/branches.js";
import { textOf } from "../model/values.js";
import { fill, h } from "./dom.js";
import { clip, plural } from "./format.js";
import { icon } from "./icons.js";
import { toast } from "./notices.js";
import { button, section } from "./parts.js";

/** @param {string} threadId @param {AbortSignal} signal @param {() => void} changed Asks for the thread again. */
export function branchPicker(threadId, signal, changed) {
  const element = h("div");
  /** @type {Tree | undefined} */
  let tree;
  /** The leaf of the branch that is being looked at, unless that is the current one. @type {number | undefined} */
  let chosen;
  let version = "";

  /** @param {number | undefined} leaf */
  function choose(leaf) {
    chosen = leaf;
    draw();
    changed();
  }

  /** @param {Branch} branch */
  const card = ({ leaf, isCurrent, length, first }) =>
    h(
      "button",
      {
        class: "run-card",
        type: "button",
        "aria-pressed": String(leaf === (chosen ?? tree?.head)),
        onclick: () => choose(isCurrent ? undefined : leaf),
      },
      h("strong", "", clip(textOf(first.content), 60) || first.role),
      h("span", isCurrent ? "tag" : "", isCurrent && "current"),
      h("span", "faint", plural(length, "message")),
    );

  const draw = () => fill(element, tree && section("Branches", h("div", "run-cards", tree.branches().map(card))));

  async function makeCurrent() {
    await read(threadPath(threadId), { method: "PATCH", json: { head: chosen } });
    choose(undefined);
  }

  return {
    element,

    /** Reads the tree again if it may have changed. A live run's own messages join it only at its end. @param {ThreadState} state */
    async update({ thread, runs }) {
      const latest = JSON.stringify([runs.at(-1)?.id, thread.messages.at(-1)]);
      if (latest === version || runs.some((run) => !run.endedAt)) return;
      version = latest;
      tree = await readTree(threadId, thread.messages.length, signal).catch((error) => {
        if (!signal.aborted) toast(error);
        return tree;
      });
      draw();
    },

    /** The branch that is being looked at, if it is not the current one. */
    other: () =>
      tree && chosen !== undefined
        ? {
            messages: tree.pathTo(chosen).map(({ message }) => message),
            banner: h(
              "p",
              "banner warn",
              icon("tree"),
              h("span", "", "Pages and the agent do not see this branch."),
              button("check", "Make it current", makeCurrent),
            ),
          }
        : undefined,
  };
}
