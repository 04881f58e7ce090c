// Runs, subagents, steps and calls, nested, as a waterfall.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Span } from "../model/trace.js" */
import { fill, h, showOnly } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { VirtualList } from "../ui/list.js";
import { detailPane, empty } from "../ui/parts.js";
import { showSpan, spanDuration, spanLabel, spanMark, spanTone, ticks } from "../ui/span.js";

const MAX_INDENT = 12;

/** @param {TabContext} context @returns {Tab} */
export function tracesTab({ recording, signal }) {
  const { trace } = recording;
  /** @type {Set<Span>} */
  const folded = new Set();
  const length = () => Math.max(1, trace.duration);

  /** @param {Span} span @param {boolean} isFolded */
  function fold(span, isFolded) {
    if (span.children.length) folded[isFolded ? "add" : "delete"](span);
    draw();
  }

  /** @param {Span} span */
  function row(span) {
    const [left, width] = [span.start, trace.endOf(span) - span.start].map((time) => `${(100 * time) / length()}%`);
    const twisty = {
      class: `twisty ${folded.has(span) ? "" : "unfolded"}`,
      onpointerdown: () => fold(span, !folded.has(span)),
    };
    return [
      h(
        "span",
        { class: "label", style: { "--depth": Math.min(MAX_INDENT, span.depth) } },
        h("span", twisty, span.children.length > 0 && icon("right")),
        spanMark(span),
        h("span", `gist ${span.kind}`, spanLabel(recording, span)),
      ),
      h("span", "offset", spanDuration(recording, span)),
      h("span", "track", h("i", { class: `bar ${spanTone(span)}`, style: { left, width } })),
    ];
  }

  const list = new VirtualList({
    label: "Trace",
    rowHeight: 30,
    row,
    signal,
    onSelect: (span) => recording.moveTo(span.firstSeq),
  });
  list.element.addEventListener("keydown", ({ key }) => {
    const span = list.items[list.selected];
    if (span && (key === "ArrowLeft" || key === "ArrowRight")) fold(span, key === "ArrowLeft");
  });
  const axis = h("div", "ticks");
  const element = h("div", "contents");
  const detail = detailPane();
  const nothing = empty(
    "tree",
    "Waiting for the first event",
    "Subagents, steps and calls nest here as the run goes on.",
  );
  const filled = h(
    "div",
    "split wide waterfall",
    h(
      "div",
      "pane",
      h("div", "list-head", h("span", "label", "Span"), h("span", "offset", "Took"), axis),
      list.element,
    ),
    detail,
  );

  function draw() {
    const { spans } = trace;
    showOnly(element, spans.length ? filled : nothing);
    let selected = (recording.cursor === undefined ? undefined : recording.spanAtCursor()) ?? spans[0];
    for (let outer = selected?.outer; outer; outer = outer.outer) if (folded.has(outer)) selected = outer;
    list.setItems(trace.nested(folded));
    list.select(list.items.indexOf(selected));
    fill(axis, ticks(0, length(), axis.clientWidth));
    showSpan(detail, recording, selected);
  }
  return { element, draw };
}
