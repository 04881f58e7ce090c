// The state at any event, and each change as a diff.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Change } from "../model/diff.js" */
/** @import { Entry } from "../model/outline.js" */
import { readSnapshot } from "../app/api.js";
import { coalesced } from "../app/live.js";
import { differences } from "../model/diff.js";
import { listAndDetail } from "../ui/list-and-detail.js";
import { h, fillIfChanged } from "../ui/dom.js";
import { eventSummary, offsetOf } from "../ui/events.js";
import { clip, count } from "../ui/format.js";
import { jsonTree } from "../ui/json.js";
import { copyButton, empty, section } from "../ui/parts.js";
import { eventLinks } from "../ui/span.js";

const MAX_CHANGES = 100;
const SHOWN_LETTERS = 4000;

/** @param {Change} change */
function changeBlock({ path, before, after }) {
  const side = (/** @type {"del" | "ins"} */ tag, /** @type {unknown} */ value) =>
    value !== undefined && h(tag, "", clip(JSON.stringify(value, null, 2), SHOWN_LETTERS));
  return h("div", "change", h("code", "", path || "the whole state"), side("del", before), side("ins", after));
}

/** @param {unknown} before @param {unknown} after */
function diff(before, after) {
  const blocks = [];
  for (const change of differences(before, after)) {
    if (blocks.length === MAX_CHANGES)
      return [blocks, h("p", "faint", `These are the first ${MAX_CHANGES} differences.`)];
    blocks.push(changeBlock(change));
  }
  return blocks.length ? blocks : h("p", "faint", "This event left the state as it was.");
}

/** @param {TabContext} context @returns {Tab} */
export function stateTab(context) {
  const { recording, signal, fail } = context;
  /** The state that the run began with, as the first row. @type {Entry} */
  const beginning = { seq: 0, time: 0, event: { type: "" } };
  const changePane = h("div", "contents");
  const valuePane = h("div", "contents");
  const choices = new Map();
  const view = listAndDetail(context, {
    label: "Changes of state",
    kind: "slim",
    rowHeight: 32,
    seqOf: (/** @type {Entry} */ { seq }) => seq,
    row: (entry) => [
      h("span", "seq", entry.seq),
      entry.seq
        ? h("span", "tag", entry.event.type === "STATE_DELTA" ? "patch" : "snapshot")
        : h("span", "tag", "input"),
      h("span", "gist mono", entry.seq ? eventSummary(entry.event) : "as the run began"),
      entry.seq > 0 && h("span", "offset", offsetOf(recording, entry)),
    ],
    nothing: empty("braces", "This run has no state", [
      "An agent shares state with ",
      h("code", "", "STATE_SNAPSHOT"),
      " and ",
      h("code", "", "STATE_DELTA"),
      ", or with the hook ",
      h("code", "", "state"),
      ". Each change then shows here as a diff.",
    ]),
  });
  view.detail.append(changePane, valuePane);

  /** @type {Entry | undefined} */
  let selected;
  let shown = -1;
  let hasInitialState = false;
  const stateAt = async (/** @type {number} */ seq) =>
    (await readSnapshot(recording.run, { seq, last: 0 }, signal)).state;
  const load = coalesced(async () => {
    const entry = selected;
    if (!entry || entry.seq === shown) return;
    const [after, before] = await Promise.all([stateAt(entry.seq), entry.seq ? stateAt(entry.seq - 1) : undefined]);
    shown = entry.seq;
    fillIfChanged(
      changePane,
      entry.seq,
      () =>
        entry.seq > 0 && [
          h("header", "heading", h("h2", "", `Change at event ${count(entry.seq)}`), eventLinks(recording, entry)),
          h("div", "diff", diff(before, after)),
        ],
    );
    fillIfChanged(valuePane, entry.seq, () =>
      section(
        [entry.seq ? "State after it" : "State as the run began", copyButton(() => JSON.stringify(after, null, 2))],
        jsonTree(after, choices),
      ),
    );
  }, fail);

  function draw() {
    const changes = recording.outline.stateChanges;
    selected = view.show(changes.length || hasInitialState ? [beginning].concat(changes) : [], "last");
    load();
  }
  stateAt(0).then((state) => {
    hasInitialState = JSON.stringify(state) !== "{}";
    draw();
  }, fail);
  return { element: view.element, draw };
}
