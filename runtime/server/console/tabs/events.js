// The stream itself, filtered, with its findings and with what the hub dropped from it.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Dropped } from "../model/findings.js" */
/** @import { Entry } from "../model/outline.js" */
/** @import { Recording } from "../model/recording.js" */
import { saveInUrl, runLink } from "../app/routes.js";
import { isObject } from "../model/json.js";
import { listAndDetail } from "../ui/list-and-detail.js";
import { screenshot } from "../ui/captures.js";
import { h, fillIfChanged } from "../ui/dom.js";
import { EVENT_ROW_HEIGHT, FAMILIES, droppedRow, eventRow, eventType, familyOf, offsetOf } from "../ui/events.js";
import { findingNote } from "../ui/finding.js";
import { asText, count, plural } from "../ui/format.js";
import { jsonTree } from "../ui/json.js";
import { copyButton, empty, facts, linkButton, searchField, section, select } from "../ui/parts.js";

/** @typedef {Entry | Dropped} Row */

/** Whether any text or number in `value` matches. @param {unknown} value @param {RegExp} pattern @returns {boolean} */
const mentions = (value, pattern) =>
  isObject(value) ? Object.values(value).some((inner) => mentions(inner, pattern)) : pattern.test(asText(value));

/** @param {Recording} recording @param {Entry} entry */
function eventDetails(recording, entry) {
  const { seq, at, event } = entry;
  const shot = recording.outline.screenshots.findLast((capture) => capture.seq <= seq);
  return [
    h(
      "header",
      "heading",
      h("h2", "", eventType(event)),
      copyButton(() => JSON.stringify(event, null, 2)),
      linkButton("play", "Replay from here", runLink(recording.run, "replay", { seq }), "small"),
    ),
    facts(
      {
        Event: count(seq),
        After: offsetOf(recording, entry),
        Arrived: `${new Date(at).toISOString().slice(11, 23)} UTC`,
        From: recording.findings.added.has(seq) && "Added by the hub",
      },
      "figures",
    ),
    recording.findings.about(seq).map((finding) => findingNote(recording, finding)),
    jsonTree(event),
    shot && section("The page at this event", screenshot(shot)),
  ];
}

/** @param {Recording} recording @param {Dropped} dropped */
const droppedDetails = (recording, { seq, findings }) => [
  h("header", "heading", h("h2", "", seq ? `Dropped after event ${count(seq)}` : "Dropped before the first event")),
  findings.map((finding) => findingNote(recording, finding)),
];

/** @param {TabContext} context @returns {Tab} */
export function eventsTab(context) {
  const { recording, query } = context;
  const filter = { show: query.get("show") ?? "", text: query.get("text") ?? "" };
  /** The rows that pass, of the first `examined` entries and `examinedDropped` dropped items. @type {Row[]} */
  let rows = [];
  let examined = 0;
  let examinedDropped = 0;
  let examinedWith = recording.findings;
  /** A dropped item has no number of its own, so the cursor cannot say that it was picked. @type {Row | undefined} */
  let picked;
  const tally = h("span", { class: "faint", role: "status", "aria-live": "off" });
  const isSameRow = (/** @type {Row} */ one, /** @type {Row | undefined} */ other) =>
    one === other || ("item" in one && other !== undefined && "item" in other && one.item === other.item);
  const view = listAndDetail(context, {
    label: "Events",
    kind: "wide",
    rowHeight: EVENT_ROW_HEIGHT,
    row: (/** @type {Row} */ row) => ("event" in row ? eventRow(recording, row) : droppedRow(row)),
    seqOf: ({ seq }) => seq,
    onPick: (row) => (picked = row),
    atCursor: () =>
      picked?.seq === recording.cursor ? rows.find((row) => isSameRow(row, picked)) : recording.entryAt(recording.seq),
    nothing: empty(
      "list",
      "No events to show",
      "Try other words or another kind. A live run's events appear as they come.",
    ),
  });

  function startOver() {
    rows = [];
    examined = examinedDropped = 0;
    examinedWith = recording.findings;
  }

  function examineNewRows() {
    const { entries, findings } = recording;
    const { show } = filter;
    const text = filter.text.trim();
    const pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
    const isOfKind = (/** @type {Entry} */ { seq, event }) =>
      !show || (show === "findings" ? findings.byEvent.has(seq) : familyOf(event) === show);
    const hasText = (/** @type {unknown[]} */ ...values) => !text || mentions(values, pattern);
    function addDroppedBefore(/** @type {number} */ seq) {
      for (let item; (item = findings.dropped[examinedDropped])?.seq < seq; examinedDropped++) {
        if (["", "findings"].includes(show) && hasText(item.findings)) rows.push(item);
      }
    }
    for (; examined < entries.length; examined++) {
      const entry = entries[examined];
      addDroppedBefore(entry.seq);
      if (isOfKind(entry) && hasText(entry.event, findings.byEvent.get(entry.seq) ?? [])) rows.push(entry);
    }
    addDroppedBefore((entries.at(-1)?.seq ?? 0) + 1);
  }

  function draw() {
    const { entries, findings, run, isLoaded } = recording;
    // A finding may name an event that has been examined already.
    if (examinedWith !== findings) startOver();
    examineNewRows();
    const selected = view.show(rows);
    const share = filter.show || filter.text.trim() ? `${count(rows.length)} of ` : "";
    const unstored = run.findingCount - findings.all.length;
    tally.textContent = `${share}${plural(entries.length, "event")}${unstored > 0 ? ` · ${plural(unstored, "later finding")} not stored` : ""}`;
    fillIfChanged(
      view.detail,
      selected && [selected.seq, "item" in selected && selected.item, findings.all.length, isLoaded],
      () => selected && ("event" in selected ? eventDetails(recording, selected) : droppedDetails(recording, selected)),
    );
  }

  const setFilter = (/** @type {keyof typeof filter} */ name) => (/** @type {string} */ value) => {
    filter[name] = value;
    startOver();
    saveInUrl({ [name]: value });
    draw();
  };
  const kinds = /** @type {[string, string][]} */ ([["", "All events"], ["findings", "With findings"], ...FAMILIES]);
  const toolbar = h(
    "div",
    "toolbar",
    searchField("Filter by any text", filter.text, setFilter("text")),
    select("Kind of event", kinds, filter.show, setFilter("show")),
    tally,
  );
  return { element: h("div", "contents", toolbar, view.element), draw };
}
