// The raw stream, filtered, with each finding beside the event that it concerns.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Entry } from "../model/outline.js" */
import { saveInUrl, runLink } from "../app/routes.js";
import { listAndDetail } from "../ui/list-and-detail.js";
import { screenshot } from "../ui/captures.js";
import { h, fillIfChanged } from "../ui/dom.js";
import { EVENT_ROW_HEIGHT, FAMILIES, eventRow, eventType, familyOf, findingNote, offsetOf } from "../ui/events.js";
import { count, plural } from "../ui/format.js";
import { jsonTree } from "../ui/json.js";
import { copyButton, empty, facts, linkButton, searchField, section, select } from "../ui/parts.js";

/** Whether any text or number in `value` matches. @param {unknown} value @param {RegExp} pattern @returns {boolean} */
function mentions(value, pattern) {
  if (typeof value !== "object" || value === null) return pattern.test(String(value));
  return Object.values(value).some((inner) => mentions(inner, pattern));
}

/** @param {TabContext} context @returns {Tab} */
export function eventsTab(context) {
  const { recording, query } = context;
  const filter = { show: query.get("show") ?? "", text: query.get("text") ?? "" };
  /** The entries that pass, of the first `examined`. @type {Entry[]} */
  let passed = [];
  let examined = 0;
  let flagged = 0;
  const tally = h("span", { class: "faint", role: "status", "aria-live": "off" });
  const view = listAndDetail(context, {
    label: "Events",
    kind: "wide",
    rowHeight: EVENT_ROW_HEIGHT,
    row: (/** @type {Entry} */ entry) => eventRow(recording, entry),
    seqOf: ({ seq }) => seq,
    nothing: empty(
      "list",
      "No events to show",
      "Try other words or another kind. A live run's events appear as they come.",
    ),
  });

  function matching() {
    const { entries, findings } = recording;
    const show = filter.show;
    const text = filter.text.trim();
    if (!show && !text) return entries;
    // A finding may name an event that has been examined already.
    if (flagged !== findings.size) {
      passed = [];
      examined = 0;
      flagged = findings.size;
    }
    const pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
    const isOfKind = (/** @type {Entry} */ { seq, event }) =>
      !show || (show === "findings" ? findings.has(seq) : familyOf(event) === show);
    for (; examined < entries.length; examined++) {
      const entry = entries[examined];
      if (isOfKind(entry) && (!text || mentions([entry.event, findings.get(entry.seq) ?? []], pattern)))
        passed.push(entry);
    }
    return passed;
  }

  /** @param {Entry} entry */
  function details(entry) {
    const { seq, event, time } = entry;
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
          At: new Date(time).toISOString().slice(11, 23) + " UTC",
        },
        "figures",
      ),
      recording.findings.get(seq)?.map(findingNote),
      jsonTree(event),
      shot && section("The page at this event", screenshot(shot)),
    ];
  }

  function draw() {
    const entries = matching();
    const selected = view.show(entries);
    tally.textContent = `${entries === passed ? `${count(entries.length)} of ` : ""}${plural(recording.entries.length, "event")}`;
    fillIfChanged(
      view.detail,
      selected && [selected.seq, recording.findings.get(selected.seq)],
      () => selected && details(selected),
    );
  }

  const setFilter = (/** @type {keyof typeof filter} */ name) => (/** @type {string} */ value) => {
    [filter[name], passed, examined] = [value, [], 0];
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
