// A span's name, and everything about it.
/** @import { Recording } from "../model/recording.js" */
/** @import { Span } from "../model/trace.js" */
/** @import { Child } from "./dom.js" */
import { runLink } from "../app/routes.js";
import { roundUp } from "./chart.js";
import { h, fill, fillIfChanged, fillKeyed } from "./dom.js";
import { asText, clip, count, duration, shortId } from "./format.js";
import { icon } from "./icons.js";
import { longText, payload } from "./json.js";
import { toolOutput } from "./message.js";
import { badge, facts, linkButton, section } from "./parts.js";

/** The least that a label on an axis needs. */
const TICK_PIXELS = 72;
/** A label is made of this many deltas at most. */
const LABEL_DELTAS = 100;
const KINDS = {
  run: "Run",
  step: "Step",
  subagent: "Subagent",
  message: "Message",
  reasoning: "Reasoning",
  tool: "Tool call",
  mcp: "MCP request",
};

/** How a span's text or arguments begin. @param {Recording} recording @param {Span} span */
export const spanGist = ({ outline }, span) => clip(outline.streamed(span, LABEL_DELTAS), 100);

/** @param {Recording} recording @param {Span} span */
export function spanLabel(recording, span) {
  if (span.kind === "run") return `run ${shortId(span.name)}`;
  return ((span.kind === "message" || span.kind === "reasoning") && spanGist(recording, span)) || clip(span.name, 100);
}

/** @param {Span} span */
export const spanTone = (span) => (span.status === "failed" ? "error" : span.kind);

/** A shape for a span that was cut off, since a colour alone would not say so. @param {Span} span */
export function cutOffMark({ status }) {
  const picture = status === "failed" ? "alert" : status === "cancelled" && "stop";
  return picture && h("span", { class: `cut ${status}`, role: "img", "aria-label": status }, icon(picture));
}

/** @param {Span} span */
export const spanMark = (span) => cutOffMark(span) || h("i", `dot ${span.kind}`);

/** @param {Recording} recording @param {Span} span */
export const spanDuration = ({ trace }, span) => duration(trace.endOf(span) - span.start);

/** @param {Span} span */
export function spanBadge({ status }) {
  if (status === "unanswered") return badge("queued", "no result");
  return badge(status, status === "finished" ? "done" : status);
}

/** Where else to look at an event. @param {Recording} recording @param {number} seq */
export const eventLinks = ({ run }, seq) =>
  h(
    "div",
    "row",
    linkButton("list", "Event", runLink(run, "events", { seq }), "small"),
    linkButton("play", "Replay from here", runLink(run, "replay", { seq }), "small"),
  );

/** @param {string} title @param {unknown} value */
const given = (title, value) => value !== undefined && section(title, payload(value));

/** @param {Recording} recording @param {Span} call */
function argumentsAndResult(recording, call) {
  const ending = recording.entryAt(call.lastSeq)?.event;
  const isResumed = call.firstSeq === call.lastSeq;
  const earlierCalls = recording.input.messages?.flatMap(({ toolCalls }) => toolCalls ?? []);
  const isLeft = call.status === "unanswered" || call.status === "interrupted";
  const absence = isLeft
    ? "None in this run. A frontend's tool, or one that needs approval, is answered in the next."
    : "None. The run ended first.";
  return [
    given(
      "Arguments",
      isResumed
        ? earlierCalls?.findLast(({ id }) => id === call.id)?.function.arguments
        : recording.outline.streamed(call),
    ),
    ending &&
      section("Result", ending.type === "TOOL_CALL_RESULT" ? toolOutput(ending.content) : h("p", "faint", absence)),
  ];
}

/** @param {Recording} recording @param {Span} span @returns {Child} */
function contents(recording, span) {
  const opening = recording.entryAt(span.firstSeq)?.event;
  const closing = recording.entryAt(span.lastSeq)?.event;
  switch (span.kind) {
    case "message":
    case "reasoning":
      return h("div", "prose", longText(recording.outline.streamed(span), ""));
    case "tool":
      return argumentsAndResult(recording, span);
    case "mcp":
      return [
        given("Request", opening?.value?.params),
        given("Reply", closing?.value?.result),
        given("Error", closing?.value?.error),
        (opening?.value?.truncated || closing?.value?.truncated) &&
          h("p", "faint", "The hub recorded only the start of this exchange."),
      ];
    default:
      return [
        given("Task", opening?.description),
        given("Error", span.status === "failed" ? closing?.message : undefined),
        given("Result", closing?.result),
        span.kind === "run" && [
          given("Outcome", closing?.outcome),
          given("Usage", closing?.usage),
          section("Input", payload(recording.input)),
        ],
      ];
  }
}

/** @param {Recording} recording */
function spanView(recording) {
  const heading = h("div", "contents");
  const figures = h("div", "contents");
  const body = h("div", "contents");
  function update(/** @type {Span} */ span) {
    const chunks = recording.outline.deltasOf(span).length;
    const title = ["message", "reasoning", "run"].includes(span.kind) ? KINDS[span.kind] : clip(span.name, 200);
    fillIfChanged(heading, [title, span.status], () =>
      h("header", "heading", h("h2", "", spanMark(span), title), spanBadge(span), eventLinks(recording, span.firstSeq)),
    );
    const values = {
      Kind: span.kind === "message" ? `Message from ${span.name}` : KINDS[span.kind],
      Server: span.kind === "mcp" && clip(asText(recording.entryAt(span.firstSeq)?.event.value?.server), 200),
      Start: duration(span.start),
      Duration: spanDuration(recording, span),
      Chunks: chunks > 0 && count(chunks),
      Inside: span.outer && span.outer.kind !== "run" && spanLabel(recording, span.outer),
    };
    fillIfChanged(figures, values, () => facts(values, "figures"));
    fillIfChanged(body, [chunks, span.lastSeq, span.status], () => h("div", "beside", contents(recording, span)));
  }
  return { element: h("div", "contents", heading, figures, body), update };
}

/** @param {HTMLElement} pane @param {Recording} recording @param {Span | undefined} span */
export function showSpan(pane, recording, span) {
  if (span)
    fillKeyed(
      pane,
      [span],
      ({ index }) => String(index),
      () => spanView(recording),
    );
  else fill(pane);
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
