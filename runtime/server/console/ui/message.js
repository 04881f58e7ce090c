// One message of a conversation. Its parts are drawn again only as they change, so that the others
// keep their selection and take clicks while it streams.
/** @import { Message, ToolCall } from "../app/types.js" */
/** @import { Child } from "./dom.js" */
import { textOf } from "../model/values.js";
import { attachment, mediaIn, partSignature } from "./attachments.js";
import { h, fillIfChanged, fillIfOther, fillKeyed } from "./dom.js";
import { clip, count } from "./format.js";
import { highlighted } from "./highlight.js";
import { icon } from "./icons.js";
import { payload } from "./json.js";
import { badge, section } from "./parts.js";
import { preview } from "./preview.js";

/** How much of the end of a long message is shown at first. */
const SHOWN_LETTERS = 6000;

/**
 * @typedef {{call: ToolCall, result?: Message, isFound: boolean}} AnsweredCall
 * @typedef {object} ShownMessage
 * @property {Message} message
 * @property {AnsweredCall[]} calls
 * @property {string} [search] The words that were searched for, if they were found in this message or its results.
 * @property {{signature: unknown, render: () => Child}} [footer]
 */

/** Text with its code and its bold set apart, which is most of the Markdown that models write.
 * @param {string} text @param {string} [search] */
function renderMarkdown(text, search) {
  const marked = (/** @type {string} */ part) => highlighted(part, search);
  const inline = (/** @type {string} */ prose) =>
    prose.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((part, index) => {
      if (index % 2 === 0) return marked(part);
      return part.startsWith("`")
        ? h("code", "", marked(part.slice(1, -1)))
        : h("strong", "", marked(part.slice(2, -2)));
    });
  const parts = text.split(/^```[^`\n]*\n?/m);
  return parts.map((part, index) => (index % 2 ? h("pre", { tabindex: "0" }, marked(part)) : inline(part)));
}

function prose() {
  let isWhole = false;
  let redraw = () => {};
  const more = h("button", { class: "more", onclick: () => ((isWhole = true), redraw()) });
  const body = h("div");
  const element = h("div", "prose", more, body);
  /** @param {string} text @param {string} [search] */
  function update(text, search) {
    const hidden = isWhole || search ? 0 : Math.max(0, text.length - SHOWN_LETTERS);
    redraw = () => update(text, search);
    element.hidden = !text;
    more.hidden = !hidden;
    more.textContent = hidden ? `${count(hidden)} earlier characters` : "";
    fillIfChanged(body, [text.slice(hidden), search], () => renderMarkdown(text.slice(hidden), search));
  }
  return { element, update };
}

/** What a tool gave. @param {unknown} content */
export const toolOutput = (content) => [
  payload(Array.isArray(content) ? textOf(content) : content),
  mediaIn(content).map(attachment),
];

function callCard() {
  let redraw = () => {};
  let wasFound = false;
  const name = h("strong");
  const gist = h("code");
  const status = h("span", "contents");
  const args = h("div", "contents");
  const output = h("div", "contents");
  const element = h(
    "details",
    { class: "card call", ontoggle: () => redraw() },
    h("summary", "", icon("tool"), name, gist, status),
    h("div", "stack", args, output),
  );
  /** @param {AnsweredCall} answered */
  function update(answered) {
    const { call, result, isFound } = answered;
    const text = call.function.arguments;
    redraw = () => update(answered);
    if (isFound && !wasFound) element.open = true;
    wasFound = isFound;
    fillIfOther(name, call.function.name, () => call.function.name);
    fillIfOther(gist, clip(text, 200), () => clip(text, 200));
    fillIfOther(status, result, () => result && (result.error ? badge("failed") : icon("check")));
    if (!element.open) return;
    fillIfOther(args, text, () => section("Arguments", payload(text)));
    fillIfOther(output, result, () => result && section("Result", toolOutput(result.error ?? result.content)));
  }
  return { element, update };
}

/** @param {Message} message */
function labelOf({ role, name, subagentRunId, content }) {
  const labels = { reasoning: [icon("spark"), "Reasoning"], system: "System", developer: "Developer" };
  return (
    new Map(Object.entries(labels)).get(role) ?? (subagentRunId && content ? [icon("tree"), name ?? "Subagent"] : name)
  );
}

/** An activity, or a result whose call is not shown. @param {Message} message */
const card = ({ role, activityType, content }) =>
  role === "activity"
    ? h("div", "card activity", h("header", "", icon("layout"), activityType), preview(content))
    : h("div", "card call", h("header", "", icon("tool"), "Result"), toolOutput(content));

/** @param {string} role */
export function messageView(role) {
  const isCard = role === "activity" || role === "tool";
  const text = prose();
  const label = h("div", "contents");
  const media = h("div", "contents");
  const calls = h("div", "contents");
  const footer = h("div", "contents");
  const element = h(
    "article",
    { class: `message ${role}`, "aria-label": role },
    label,
    !isCard && text.element,
    media,
    calls,
    footer,
  );

  /** @param {ShownMessage} shown */
  function update({ message, search, ...shown }) {
    element.classList.toggle("found", search !== undefined);
    fillIfChanged(footer, shown.footer?.signature, () => shown.footer?.render());
    if (isCard) return fillIfOther(media, message, () => card(message));
    const parts = mediaIn(message.content);
    fillIfChanged(label, [message.name, message.subagentRunId, !message.content], () => {
      const words = labelOf(message);
      return words && h("header", "", words);
    });
    text.update(textOf(message.content), search);
    fillIfChanged(media, parts.map(partSignature), () => parts.map(attachment));
    fillKeyed(calls, shown.calls, ({ call }) => call.id, callCard);
  }
  return { element, update };
}
