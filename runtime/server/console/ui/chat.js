// A conversation, from the messages that the hub's reducer gives.
/** @import { Message, ToolCall } from "../app/types.js" */
import { imageSource, isObject, textOf } from "../model/values.js";
import { h, fillList } from "./dom.js";
import { clip, count, plural } from "./format.js";
import { icon } from "./icons.js";
import { payload } from "./json.js";
import { section } from "./parts.js";
import { preview } from "./preview.js";

/** How many of the newest messages are shown at first, and how much of the end of each. */
export const SHOWN_MESSAGES = 40;
const SHOWN_LETTERS = 6000;

/** Text with its code and its bold set apart, which is most of the Markdown that models write. @param {string} text */
function renderMarkdown(text) {
  const inline = (/** @type {string} */ prose) =>
    prose.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((part, index) => {
      if (index % 2 === 0) return part;
      return part.startsWith("`") ? h("code", "", part.slice(1, -1)) : h("strong", "", part.slice(2, -2));
    });
  return text.split(/^```[^`\n]*\n?/m).map((part, index) => (index % 2 ? h("pre", "", part) : inline(part)));
}

/** @param {string} text */
function prose(text) {
  const hidden = text.length - SHOWN_LETTERS;
  const showAll = () => element.replaceChildren(text);
  const element = h(
    "div",
    "prose",
    hidden > 0 && h("button", { class: "more", onclick: showAll }, `${count(hidden)} earlier characters`),
    renderMarkdown(text.slice(-SHOWN_LETTERS)),
  );
  return element;
}

/** A picture that is in the message itself, or else what kind of part it is. Nothing is fetched.
 * @param {Record<string, any>} part */
function attachment({ type, source }) {
  const src = imageSource(`data:${source?.mimeType};base64,${source?.value}`);
  return src
    ? h("img", { src, alt: "An attached picture" })
    : h("span", "tag", `${type} ${clip(source?.value ?? "", 60)}`);
}

/** @param {Message} message @param {(call: ToolCall) => HTMLElement} callCard */
function bubble(message, callCard) {
  const { role, content } = message;
  if (role === "activity") {
    return h("article", "card activity", h("header", "", icon("layout"), message.activityType), preview(content));
  }
  if (role === "tool") return h("article", "card call", h("header", "", icon("tool"), "Result"), payload(content));
  const text = textOf(content);
  const parts = Array.isArray(content) ? content.filter((part) => isObject(part) && part.type !== "text") : [];
  const label =
    { reasoning: [icon("spark"), "Reasoning"], system: "System", developer: "Developer" }[role] ??
    (message.subagentRunId && text ? [icon("tree"), message.name ?? "Subagent"] : message.name);
  return h(
    "article",
    { class: `message ${role}`, "aria-label": role },
    label && h("header", "", label),
    text && prose(text),
    parts.map(attachment),
    message.toolCalls?.map(callCard),
  );
}

/** @param {() => void} showEarlier Asks for more of the messages. */
export function chat(showEarlier) {
  const earlier = h("button", { class: "more", hidden: true, onclick: showEarlier });
  const list = h("div", "messages");
  const foot = h("div", "messages");
  const element = h(
    "div",
    { class: "chat", role: "log", "aria-label": "Conversation", "aria-live": "off", tabindex: "0" },
    earlier,
    list,
    foot,
  );
  /** @type {Set<string>} */
  const opened = new Set();

  /** @param {ToolCall} call @param {Message | undefined} result */
  function callCard({ id, function: { name, arguments: args } }, result) {
    const body = () => [
      section("Arguments", payload(args)),
      result && section("Result", payload(result.error ?? result.content)),
    ];
    const toggle = () => {
      opened[card.open ? "delete" : "add"](id);
      if (card.children.length === 1) card.append(h("div", "stack", body()));
    };
    const card = h(
      "details",
      { class: "card call", open: opened.has(id) },
      h(
        "summary",
        { onclick: toggle },
        icon("tool"),
        h("strong", "", name),
        h("code", "", clip(args, 200)),
        result && icon("check"),
      ),
      opened.has(id) && h("div", "stack", body()),
    );
    return card;
  }

  return {
    element,
    /** Holds what follows the messages. */
    foot,
    /** Shows the newest of `total` messages. If the end was in view, it stays so.
     * @param {Message[]} messages @param {number} total @param {() => void} [fillFoot] */
    show(messages, total, fillFoot) {
      const isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 40;
      /** @type {Map<string, Message>} */
      const callers = new Map();
      /** @type {Map<string, Message>} */
      const results = new Map();
      // Some models use one call id in every turn, so a result belongs to the nearest call before it.
      const shown = messages.filter((message) => {
        for (const call of message.toolCalls ?? []) callers.set(call.id, message);
        const caller = message.role === "tool" && callers.get(message.toolCallId ?? "");
        if (caller) results.set(`${caller.id} ${message.toolCallId}`, message);
        return !caller;
      });
      const resultOf = (/** @type {Message} */ message, /** @type {ToolCall} */ call) =>
        results.get(`${message.id} ${call.id}`);
      earlier.hidden = total <= messages.length;
      earlier.textContent = plural(total - messages.length, "earlier message");
      fillList(
        list,
        shown,
        (message) => [message, message.toolCalls?.map((call) => resultOf(message, call))],
        (message) => bubble(message, (call) => callCard(call, resultOf(message, call))),
      );
      fillFoot?.();
      if (isAtEnd) element.scrollTop = element.scrollHeight;
    },
  };
}
