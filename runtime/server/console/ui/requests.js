// Spans that ask and are answered: tool calls and MCP requests.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Span } from "../model/outline.js" */
import { listAndDetail } from "./list-and-detail.js";
import { h } from "./dom.js";
import { clip } from "./format.js";
import { showSpan, spanBadge, spanDuration, spanTone } from "./span.js";

/**
 * @param {TabContext} context
 * @param {{label: string, spans: Span[], note: (span: Span) => string, nothing: HTMLElement}} options
 * @returns {Tab}
 */
export function requestList(context, { label, spans, note, nothing }) {
  const { recording } = context;
  const view = listAndDetail(context, {
    label,
    nothing,
    rowHeight: 54,
    seqOf: (/** @type {Span} */ span) => span.start.seq,
    row: (span) => [
      h("i", `dot ${spanTone(span)}`),
      h("span", "lines", h("strong", "", clip(span.name, 200)), h("span", "gist mono", note(span))),
      spanBadge(recording, span),
      h("span", "offset", spanDuration(recording, span)),
    ],
  });
  return { element: view.element, draw: () => showSpan(view.detail, recording, view.show(spans)) };
}
