// A whole thread's conversation, with its newest run's status at the bottom.
/** @import { Message, Run } from "../app/types.js" */
/** @import { ThreadState } from "../model/thread.js" */
/** @import { OtherBranch } from "./branch-picker.js" */
/** @import { Hit } from "./chat.js" */
/** @import { Child } from "./dom.js" */
/** @import { ShownMessage } from "./message.js" */
import { runLink } from "../app/routes.js";
import { approvalSignature } from "../model/approvals.js";
import { isActive } from "../model/thread.js";
import { SHOWN_MESSAGES, chat } from "./chat.js";
import { h, fillIfChanged } from "./dom.js";
import { icon } from "./icons.js";

/** How many messages before a search's hit are shown. */
const CONTEXT = 10;

/** @param {Run} run */
function runStatus(run) {
  if (isActive(run))
    return h("div", { class: "typing", role: "img", "aria-label": run.status }, h("i"), h("i"), h("i"));
  if (run.status === "cancelled") return h("p", "faint", "This run was stopped.");
  return (
    run.error &&
    h(
      "p",
      "banner bad",
      icon("alert"),
      h("span", "", run.error.message),
      h("a", { href: runLink(run, "events") }, "See why"),
    )
  );
}

/** @param {Run} run */
const cutOffNote = (run) =>
  h(
    "a",
    { class: `cut-off ${run.status}`, href: runLink(run, "events", { seq: run.lastSeq }) },
    icon(run.error ? "alert" : "stop"),
    run.error ? "This answer was cut off by a failure" : "This answer was stopped",
  );

/** Marks the last message of each run that was cut off, but for the run whose status is at the bottom.
 * @param {ShownMessage[]} shown @param {ThreadState["cutOff"]} cutOff @param {Run | undefined} atBottom */
function markCutOff(shown, cutOff, atBottom) {
  const marked = new Set([atBottom?.id]);
  for (const entry of shown.toReversed().filter(({ message }) => message.role !== "user")) {
    const ids = [entry.message.id, ...entry.calls.map(({ call }) => call.id)];
    const run = ids.map((id) => cutOff.get(id)).find(Boolean);
    if (run && !marked.has(run.id)) entry.footer = { signature: run.id, render: () => cutOffNote(run) };
    marked.add(run?.id);
  }
}

/**
 * @param {(state: ThreadState) => Child} prompt What the thread is waiting for, once its run has ended.
 * @param {(message: Message) => Child} [actionsFor] What can be done with a message of the user's.
 */
export function threadChat(prompt, actionsFor) {
  let size = SHOWN_MESSAGES;
  let redraw = () => {};
  const view = chat(() => ((size *= 2), redraw()));

  /** @param {ThreadState} state @param {OtherBranch} [other] The branch to show, if not the current one. @param {Hit} [hit] */
  function show(state, other, hit) {
    const { messages } = other ?? state;
    const run = state.runs.at(-1);
    const isLive = state.runs.some(isActive);
    const hitAt = hit ? messages.findIndex(({ id }) => id === hit.message.id) : -1;
    if (hitAt >= 0) size = Math.max(size, messages.length - hitAt + CONTEXT);
    redraw = () => show(state, other, hit);

    function addFooters(/** @type {ShownMessage[]} */ shown) {
      markCutOff(shown, state.cutOff, other ? undefined : run);
      for (const entry of shown.filter(({ message }) => message.role === "user" && actionsFor && !other)) {
        entry.footer = { signature: "actions", render: () => h("div", "row actions", actionsFor?.(entry.message)) };
      }
    }
    function fillFoot() {
      if (other) return fillIfChanged(view.foot, ["other", isLive], () => other.banner(isLive));
      const signature = [
        run?.id,
        run?.status,
        run?.endedAt,
        state.approvals.map(approvalSignature),
        messages.at(-1)?.id,
      ];
      fillIfChanged(view.foot, isLive ? run?.status : signature, () => [
        !isLive && messages.length === 0 && h("p", "faint", "Nothing has been said in this thread."),
        run && runStatus(run),
        !isLive && prompt(state),
      ]);
    }
    view.element.classList.toggle("live", isLive);
    view.show(messages.slice(-size), messages.length, { fillFoot, addFooters, hit });
  }
  return { element: view.element, show };
}
