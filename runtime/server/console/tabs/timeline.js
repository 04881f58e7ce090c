// Messages, reasoning, tools and steps along a time axis, a lane for each kind.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { SpanKind } from "../app/types.js" */
/** @import { Span } from "../model/trace.js" */
import { onKey } from "../app/keys.js";
import { fill, h, showOnly } from "../ui/dom.js";
import { duration } from "../ui/format.js";
import { detailPane, empty, iconButton } from "../ui/parts.js";
import { cutOffMark, showSpan, spanDuration, spanLabel, spanTone, ticks } from "../ui/span.js";

/** @type {[SpanKind, string][]} */
const LANES = [
  ["step", "Steps"],
  ["subagent", "Subagents"],
  ["reasoning", "Reasoning"],
  ["message", "Messages"],
  ["tool", "Tool calls"],
  ["mcp", "MCP"],
];
/** Spans that overlap are stacked this deep, and further ones share the last row. */
const MAX_ROWS = 200;
/** In a lane of more spans than this, those narrower than this share of the axis are drawn as one. */
const CROWD = 50;
const GRAIN = 1 / 200;
const MIN_VIEW_MS = 5;

/** @param {TabContext} context @returns {Tab} */
export function timelineTab({ recording, signal }) {
  const { outline, trace } = recording;
  /** The part of the axis in view, if not all of it. @type {{from: number, length: number} | undefined} */
  let zoomed;
  /** @type {Span | undefined} */
  let selected;
  const view = () => zoomed ?? { from: 0, length: Math.max(MIN_VIEW_MS, trace.duration) };
  /** The view as it was last drawn. That of a live run grows all the time. */
  let shown = view();
  const share = (/** @type {number} */ time) => (time - shown.from) / shown.length;
  const percent = (/** @type {number} */ part) => `${100 * Math.max(0, Math.min(1, part))}%`;

  const axis = h("div", "ticks");
  const lanes = h("div", "lanes");
  const board = h(
    "div",
    {
      class: "timeline",
      tabindex: "0",
      role: "group",
      "aria-label": "Timeline. The left and right arrows pick a span",
    },
    h(
      "div",
      "lane ruler",
      h(
        "div",
        "row",
        iconButton("minus", "Zoom out", () => zoom(2)),
        iconButton("plus", "Zoom in", () => zoom(0.5)),
        iconButton("fit", "Fit the run", () => zoom(Infinity)),
      ),
      axis,
    ),
    lanes,
  );
  const detail = detailPane();
  const nothing = empty(
    "lanes",
    "Waiting for the first event",
    "The run has been admitted. What its agent sends appears here at once.",
  );
  const filled = h("div", "stacked", board, detail);
  const element = h("div", "contents");

  /** @param {number} from @param {number} length */
  function look(from, length) {
    zoomed =
      length < trace.duration ? { from: Math.max(0, Math.min(trace.duration - length, from)), length } : undefined;
    draw();
  }

  /** Scales the view around a point of it, by default the selected span. @param {number} factor @param {number} [around] */
  function zoom(factor, around = selected ? Math.max(0, Math.min(1, share(selected.start))) : 0.5) {
    const { from, length } = view();
    const next = Math.max(MIN_VIEW_MS, length * factor);
    look(from + around * (length - next), next);
  }

  /** @param {Span} span */
  function pick(span) {
    const { length } = view();
    recording.moveTo(span.firstSeq);
    if (share(span.start) > 1 || share(trace.endOf(span)) < 0) look(span.start - length / 2, length);
  }

  /** @param {SpanKind} kind */
  function bars(kind) {
    /** @type {number[]} */
    const rowEnds = [];
    const drawn = [];
    const spans = trace.spans.filter((span) => span.kind === kind).sort((one, other) => one.start - other.start);
    const isCrowded = spans.length > CROWD;
    for (const span of spans) {
      const start = share(span.start);
      const right = share(trace.endOf(span));
      if (right < 0 || start > 1) continue;
      const free = rowEnds.findIndex((rowEnd) => rowEnd <= start + GRAIN);
      const row = free < 0 ? Math.min(rowEnds.length, MAX_ROWS - 1) : free;
      // Events of one commit share a time, so a span may have no length. It still gets a place of its own.
      const left = isCrowded || free < 0 ? start : Math.max(start, rowEnds[row]);
      const end = Math.max(right, left + GRAIN);
      if (isCrowded && rowEnds[row] > end - GRAIN && span !== selected) continue;
      rowEnds[row] = Math.max(rowEnds[row] ?? 0, end);
      drawn.push(
        h(
          "div",
          {
            class: `bar ${spanTone(span)} ${span === selected ? "selected" : ""} ${span.end === null ? "open" : ""}`,
            title: `${spanLabel(recording, span)} · ${spanDuration(recording, span)} · ${span.status}`,
            style: {
              left: percent(left),
              width: `calc(${percent(Math.min(1, right) - Math.max(0, left))} - 2px)`,
              "--row": row,
            },
            onpointerdown: () => pick(span),
          },
          cutOffMark(span),
          right - left > 0.025 && h("span", "", spanLabel(recording, span)),
        ),
      );
    }
    return h("div", { class: "track", style: { "--rows": Math.max(1, rowEnds.length) } }, drawn);
  }

  /** @param {{seq: number}[]} entries @param {string} tone */
  function marks(entries, tone) {
    const placeOf = (/** @type {{seq: number}} */ { seq }) =>
      Math.round(share(trace.timesOf(seq)?.time ?? 0) / GRAIN) * GRAIN;
    const places = new Set(entries.map(placeOf).filter((place) => place >= 0 && place <= 1));
    return h(
      "div",
      "track",
      [...places].map((place) => h("i", { class: `mark ${tone}`, style: { left: percent(place) } })),
    );
  }

  function waitForFirstToken() {
    if (trace.firstToken === null) return undefined;
    const end = share(trace.firstToken);
    const label = h(
      "span",
      { class: end > 0.8 ? "before" : "", style: { left: percent(end) } },
      duration(trace.firstToken),
    );
    return h("div", "track wait", end >= 0 && [h("i", { style: { width: percent(end) } }), label]);
  }

  function draw() {
    const { spans } = trace;
    const { stateChanges } = outline;
    const flagged = recording.findings.all;
    shown = view();
    showOnly(element, spans.length ? filled : nothing);
    const atCursor = recording.cursor === undefined ? undefined : recording.spanAtCursor();
    selected = atCursor ?? spans.findLast(({ kind }) => kind !== "run") ?? spans[0];
    const kinds = new Set(spans.map(({ kind }) => kind));
    const lane = (/** @type {string} */ name, /** @type {HTMLElement | false | undefined} */ track) =>
      track && h("div", "lane", h("span", "", name), track);
    fill(axis, ticks(shown.from, shown.length, axis.clientWidth));
    fill(
      lanes,
      lane("First token", waitForFirstToken()),
      LANES.map(([kind, name]) => lane(name, (kinds.has(kind) || kind === "message") && bars(kind))),
      lane("State", stateChanges.length > 0 && marks(stateChanges, "state")),
      lane("Findings", flagged.length > 0 && marks(flagged, "warn")),
    );
    showSpan(detail, recording, selected);
  }

  board.addEventListener(
    "wheel",
    (event) => {
      const { left, width } = axis.getBoundingClientRect();
      const sideways = event.shiftKey ? event.deltaX + event.deltaY : event.deltaX;
      if (event.ctrlKey || event.metaKey) zoom(Math.exp(event.deltaY / 200), (event.clientX - left) / width);
      else if (zoomed && sideways) look(zoomed.from + (sideways / width) * zoomed.length, zoomed.length);
      else return;
      event.preventDefault();
    },
    { passive: false },
  );
  board.addEventListener("pointermove", ({ buttons, movementX }) => {
    if (zoomed && buttons === 1) look(zoomed.from - (movementX / axis.clientWidth) * zoomed.length, zoomed.length);
  });
  onKey((key) => {
    const step = Number(key === "ArrowRight") - Number(key === "ArrowLeft");
    const factor = new Map([
      ["+", 0.5],
      ["=", 0.5],
      ["-", 2],
      ["0", Infinity],
    ]).get(key);
    const next = step && selected && trace.spans[selected.index + step];
    if (next) pick(next);
    if (factor) zoom(factor);
    return step || factor;
  }, signal);

  return { element, draw };
}
