// What stands beside the playground's chat: its newest run, its state, and the rest of a run's input.
/** @import { Input, Run } from "../app/types.js" */
/** @import { ThreadState } from "../model/thread.js" */
import { runLink, threadLink } from "../app/routes.js";
import { carriedOver } from "../model/approvals.js";
import { isObject, parseJson } from "../model/json.js";
import { isActive } from "../model/thread.js";
import { h, fillIfChanged, fillIfOther } from "./dom.js";
import { count, runDuration, tokensInAndOut } from "./format.js";
import { jsonTree } from "./json.js";
import { badge, facts, linkButton, section } from "./parts.js";

const NO_EXTRAS = { tools: [], context: [], forwardedProps: {} };

/** @param {Run} run */
function figuresOf(run) {
  return [
    facts({
      Status: badge(run.status),
      Events: !isActive(run) && count(run.lastSeq),
      Duration: runDuration(run),
      Tokens: tokensInAndOut(run),
      Findings: run.findingCount > 0 && count(run.findingCount),
    }),
    h(
      "div",
      "row wrap",
      linkButton("lanes", "Inspect the run", runLink(run)),
      linkButton("chat", "Thread", threadLink(run.threadId)),
    ),
  ];
}

/** @param {HTMLElement} branches */
export function playgroundAside(branches) {
  const aboutRun = h("div", "contents", h("p", "faint", "Its figures appear here."));
  const state = h("div", "", jsonTree({}));
  const choices = new Map();
  const extras = h(
    "textarea",
    { class: "mono", rows: 7, spellcheck: "false", "aria-label": "More input" },
    JSON.stringify(NO_EXTRAS, null, 2),
  );
  const aboutExtras = h("p", "faint", "Sent with each run: frontend tools, context, props, or a state.");
  return {
    element: h(
      "aside",
      { class: "detail", "aria-label": "About the thread" },
      section("Newest run", aboutRun),
      branches,
      section("State", state),
      section("More input", aboutExtras, extras),
    ),

    /** @param {ThreadState} thread */
    show(thread) {
      const newest = thread.runs[thread.runs.length - 1];
      fillIfChanged(aboutRun, newest, () => figuresOf(newest));
      fillIfOther(state, thread.state, () => jsonTree(thread.state, choices));
    },

    /** @param {Input} input */
    carryOver(input) {
      extras.value = JSON.stringify(carriedOver(input), null, 2);
    },

    /** @returns {Input} */
    moreInput() {
      const more = parseJson(extras.value.trim() || "{}");
      if (!isObject(more) || Array.isArray(more)) throw new Error("the field “More input” must hold a JSON object");
      return more;
    },
  };
}
