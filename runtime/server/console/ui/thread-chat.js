// A whole thread's conversation, with its newest run's status at the bottom.
/** @import { Message, Run } from "../app/types.js" */
/** @import { ThreadState } from "../model/thread.js" */
/** @import { Child } from "./dom.js" */
import { runLink } from "../app/routes.js";
import { SHOWN_MESSAGES, chat } from "./chat.js";
import { h, fillIfChanged } from "./dom.js";
import { icon } from "./icons.js";

/** @param {Run} run */
function runStatus(run) {
  if (run.status === "running" || run.status === "queued")
    return h("div", { class: "typing", "aria-label": run.status }, h("i"), h("i"), h("i"));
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

/** @param {(state: ThreadState) => Child} prompt What the thread is waiting for, once its run has ended. */
export function threadChat(prompt) {
  let size = SHOWN_MESSAGES;
  let redraw = () => {};
  const view = chat(() => ((size *= 2), redraw()));

  /** Shows a branch that is not the current one. @param {{messages: Message[], banner: Child}} branch */
  function showOther(branch) {
    const { messages, banner } = branch;
    redraw = () => showOther(branch);
    view.show(messages.slice(-size), messages.length, () => fillIfChanged(view.foot, "other", () => banner));
  }

  function show(/** @type {ThreadState} */ state) {
    const { messages, interrupts } = state.thread;
    const run = state.runs.at(-1);
    const hasEnded = run?.status !== "running" && run?.status !== "queued";
    redraw = () => show(state);
    view.show(messages.slice(-size), messages.length, () =>
      fillIfChanged(view.foot, [run?.id, run?.status, interrupts, messages.length === 0], () => [
        hasEnded && messages.length === 0 && h("p", "faint", "Nothing has been said in this thread."),
        run && runStatus(run),
        hasEnded && prompt(state),
      ]),
    );
  }
  return { element: view.element, show, showOther };
}
