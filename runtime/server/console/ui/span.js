// A span's name, and everything about it.
/** @import { Entry, Span } from "../model/outline.js" */
/** @import { Recording } from "../model/recording.js" */
/** @import { Child } from "./dom.js" */
import { runLink } from "../app/routes.js";
import { streamed } from "../model/outline.js";
import { textOf } from "../model/values.js";
import { roundUp } from "./chart.js";
import { h, fillIfChanged } from "./dom.js";
import { offsetOf } from "./events.js";
import { asText, clip, count, duration, shortId } from "./format.js";
import { longText, payload } from "./json.js";
import { badge, facts, linkButton, section } from "./parts.js";

/** The least that a label on an axis needs. */
const TICK_PIXELS = 72;
const KINDS = {
  run: "Run",
  step: "Step",
  subagent: "Subagent",
  message: "Message",
  reasoning: "Reasoning",
  tool: "Tool call",
  mcp: "MCP request",
};

/** @param {Span} span */
export function spanLabel(span) {
  if (span.kind === "run") return `run ${shortId(span.name)}`;
  return clip(span.kind === "message" || span.kind === "reasoning" ? streamed(span, 100) || span.name : span.name, 100);
}

/** @param {Span} span */
export const spanTone = (span) => (span.isFailed ? "error" : span.kind);

/** @param {Recording} recording @param {Span} span */
export const spanDuration = (recording, span) => duration(recording.endOf(span) - span.start.time);

/** @param {Recording} recording @param {Span} span */
export function spanBadge(recording, span) {
  if (span.isFailed) return badge("failed");
  const outcome = span.end?.event.outcome?.type;
  if (outcome === "cancelled") return badge("cancelled");
  if (outcome === "interrupt" || outcome === "suspended") return badge("interrupted");
  const isUnanswered = (span.kind === "tool" || span.kind === "mcp") && !span.result;
  if (!span.end || (isUnanswered && recording.isLive)) return badge("running");
  return isUnanswered ? badge("queued", "no result") : badge("finished", "done");
}

/** Where else to look at an event. @param {Recording} recording @param {Entry} entry */
export const eventLinks = ({ run }, { seq }) =>
  h(
    "div",
    "row",
    linkButton("list", "Event", runLink(run, "events", { seq }), "small"),
    linkButton("play", "Replay from here", runLink(run, "replay", { seq }), "small"),
  );

/** @param {Recording} recording @param {Span} span @returns {Child} */
function contents(recording, span) {
  const opening = span.start.event;
  const closing = span.end?.event;
  const given = (/** @type {string} */ title, /** @type {unknown} */ value) =>
    value !== undefined && section(title, payload(value));
  switch (span.kind) {
    case "message":
    case "reasoning":
      return h("div", "prose", longText(streamed(span), ""));
    case "tool": {
      const content = span.result?.event.content;
      const isText = Array.isArray(content) && content.every(({ type }) => type === "text");
      const note =
        !span.result &&
        !recording.isLive &&
        section(
          "Result",
          h("p", "faint", "None in this run. A frontend's tool, or one that needs approval, is answered in the next."),
        );
      return [
        opening.type === "TOOL_CALL_START" && given("Arguments", streamed(span)),
        given("Result", isText ? textOf(content) : content),
        note,
      ];
    }
    case "mcp": {
      const reply = span.result?.event.value;
      const note =
        (opening.value.truncated || reply?.truncated) &&
        h("p", "faint", "The hub recorded only the start of this exchange.");
      return [
        given("Request", opening.value.params),
        given("Reply", reply?.result),
        given("Error", reply?.error),
        note,
      ];
    }
    default:
      return [
        given("Task", opening.description),
        given("Error", span.isFailed ? closing?.message : undefined),
        given("Result", closing?.result),
        span.kind === "run" && [
          given("Outcome", closing?.outcome),
          given("Usage", closing?.usage),
          section("Input", payload(recording.input)),
        ],
      ];
  }
}

/** @param {HTMLElement} pane @param {Recording} recording @param {Span | undefined} span */
export function showSpan(pane, recording, span) {
  fillIfChanged(
    pane,
    span && [span.start.seq, span.deltas.length, span.end?.seq, recording.isLive, recording.isLoaded],
    () =>
      span && [
        h(
          "header",
          "heading",
          h(
            "h2",
            "",
            h("i", `dot ${spanTone(span)}`),
            ["message", "reasoning", "run"].includes(span.kind) ? KINDS[span.kind] : clip(span.name, 200),
          ),
          spanBadge(recording, span),
          eventLinks(recording, span.start),
        ),
        facts(
          {
            Kind: span.kind === "message" ? `Message from ${span.name}` : KINDS[span.kind],
            Server: span.kind === "mcp" && clip(asText(span.start.event.value.server), 200),
            Start: offsetOf(recording, span.start),
            Duration: span.end && spanDuration(recording, span),
            Chunks: span.deltas.length > 0 && count(span.deltas.length),
            Inside: span.parent?.kind !== "run" && span.parent && spanLabel(span.parent),
          },
          "figures",
        ),
        h("div", "beside", contents(recording, span)),
      ],
  );
}

/** The marks of a time axis, in milliseconds since the run began.
 * @param {number} from @param {number} length @param {number} width In pixels. */
export function ticks(from, length, width) {
  const room = (length * TICK_PIXELS) / Math.max(TICK_PIXELS, width);
  const step = Math.max(1, roundUp(room));
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.ceil((from + length - room / 2) / step) - first }, (_, index) => {
    const time = (first + index) * step;
    const label = time > 0 && time < 1000 ? `${time} ms` : `${(time / 1000).toLocaleString("en")} s`;
    return h("span", { style: { left: `${(100 * (time - from)) / length}%` } }, label);
  });
}
