// Spans that ask and are answered: tool calls and MCP requests.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Span } from "../model/trace.js" */
import { listAndDetail } from "./list-and-detail.js";
import { h } from "./dom.js";
import { clip } from "./format.js";
import { showSpan, spanBadge, spanDuration, spanMark } from "./span.js";

/**
 * @param {TabContext} context
 * @param {{label: string, spans: Span[], note: (span: Span) => string, nothing: HTMLElement}} options
 * @returns {Tab}
 */
export function requestList(context, { label, spans, note, nothing }) {
  const { recording } = context;
  /** The cursor's own span, or else the call that it is a request of, or a request of its call. */
  function atCursor() {
    const own = recording.spanAtCursor();
    const related = own?.kind === "tool" ? [own, ...own.children] : [own, own?.outer];
    return related.find((span) => span && span.kind === spans[0]?.kind);
  }
  const view = listAndDetail(context, {
    label,
    nothing,
    atCursor,
    rowHeight: 54,
    seqOf: (/** @type {Span} */ span) => span.firstSeq,
    row: (span) => [
      spanMark(span),
      h("span", "lines", h("strong", "", clip(span.name, 200)), h("span", "gist mono", note(span))),
      spanBadge(span),
      h("span", "offset", spanDuration(recording, span)),
    ],
  });
  return { element: view.element, draw: () => showSpan(view.detail, recording, view.show(spans)) };
}
