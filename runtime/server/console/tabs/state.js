// The state at any event, and each change as a diff.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Finding } from "../app/types.js" */
/** @import { Change } from "../model/diff.js" */
/** @import { Entry } from "../model/outline.js" */
import { differences } from "../model/diff.js";
import { rewinder } from "../model/rewinder.js";
import { listAndDetail } from "../ui/list-and-detail.js";
import { fill, h, updating } from "../ui/dom.js";
import { eventSummary, offsetOf } from "../ui/events.js";
import { findingNote } from "../ui/finding.js";
import { clip, count } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { jsonTree } from "../ui/json.js";
import { copyButton, empty, section } from "../ui/parts.js";
import { eventLinks } from "../ui/span.js";

const MAX_CHANGES = 100;
const SHOWN_LETTERS = 4000;

/** A text has its own characters, as in the tree below it. @param {unknown} value */
const asSent = (value) => (typeof value === "string" ? `"${value}"` : JSON.stringify(value, null, 2));

/** @param {Finding} finding */
const isFailedPatch = ({ code, action }) => code === "patch_failed" && action === "flagged";

/** @param {Change} change */
function changeBlock({ path, before, after }) {
  const side = (/** @type {"del" | "ins"} */ tag, /** @type {unknown} */ value) =>
    value !== undefined && h(tag, "", clip(asSent(value), SHOWN_LETTERS));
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
  const { recording, signal, loader, once } = context;
  /** The state that the run began with, as the first row. @type {Entry} */
  const beginning = { seq: 0, at: "", event: { type: "" } };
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
      recording.findings.byEvent.get(entry.seq)?.some(isFailedPatch) && h("span", "tag warn", icon("alert"), "failed"),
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
  const threadAt = rewinder(recording, signal);
  const stateAt = async (/** @type {number} */ seq) => (await threadAt(seq, { last: 0 })).state;

  async function showChange() {
    if (!selected || selected.seq === shown) return;
    const { seq } = selected;
    const before = seq ? await stateAt(seq - 1) : undefined;
    const after = await stateAt(seq);
    const findings = recording.findings.about(seq);
    shown = seq;
    fill(
      changePane,
      seq > 0 && [
        h("header", "heading", h("h2", "", `Change at event ${count(seq)}`), eventLinks(recording, seq)),
        findings.some(isFailedPatch)
          ? h("p", "", "This patch failed, so clients left the state as it was.")
          : h("div", "diff", diff(before, after)),
        findings.map((finding) => findingNote(recording, finding)),
      ],
    );
    const title = [seq ? "State after it" : "State as the run began", copyButton(() => JSON.stringify(after, null, 2))];
    fill(valuePane, section(title, jsonTree(after, choices)));
  }
  const load = loader(() => updating(view.detail, showChange));

  function draw() {
    const changes = recording.outline.stateChanges;
    selected = view.show(changes.length || hasInitialState ? [beginning].concat(changes) : [], "last");
    load();
  }
  once(async () => {
    const { state } = await rewinder(recording, signal)(0, { last: 0 });
    hasInitialState = JSON.stringify(state) !== "{}";
    if (recording.isLoaded) draw();
  });
  return { element: view.element, draw };
}
