// A conversation.
/** @import { Message } from "../app/types.js" */
/** @import { ShownMessage } from "./message.js" */
import { h, fillKeyed } from "./dom.js";
import { plural } from "./format.js";
import { messageView } from "./message.js";

/** How many of the newest messages are shown at first. */
export const SHOWN_MESSAGES = 40;

/** @typedef {{message: Message, search: string}} Hit */

/** The messages to show, with each result under its call. @param {Message[]} messages @param {Hit} [hit] */
function withResults(messages, hit) {
  /** @type {ShownMessage[]} */
  const shown = [];
  /** Some models use one call id in every turn, so a result belongs to the nearest call before it.
   * @type {Map<string | undefined, [ShownMessage, ShownMessage["calls"][0]]>} */
  const callers = new Map();
  for (const message of messages) {
    const isFound = message.id === hit?.message.id;
    const [caller, answered] = (message.role === "tool" && callers.get(message.toolCallId)) || [];
    if (caller && answered) {
      answered.result = message;
      answered.isFound ||= isFound;
      if (isFound) caller.search = hit.search;
      continue;
    }
    const calls = (message.toolCalls ?? []).map((call) => ({ call, isFound }));
    const own = { message, calls, search: isFound ? hit.search : undefined };
    for (const one of calls) callers.set(one.call.id, [own, one]);
    shown.push(own);
  }
  return shown;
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
  let hasShownHit = false;
  /** Whether the end is in view. It then stays so, also as pictures load and the window changes. */
  let isAtEnd = true;
  let scrolledTo = 0;
  function keepEndInView() {
    if (isAtEnd) element.scrollTop = element.scrollHeight;
    scrolledTo = element.scrollTop;
  }
  element.addEventListener("scroll", () => {
    const isNearEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 40;
    isAtEnd = isNearEnd || (isAtEnd && element.scrollTop >= scrolledTo);
  });
  const observer = new ResizeObserver(keepEndInView);
  for (const part of [element, list, foot]) observer.observe(part);

  return {
    element,
    /** Holds what follows the messages. */
    foot,
    /**
     * Shows the newest of `total` messages.
     * @param {Message[]} messages @param {number} total
     * @param {{fillFoot: () => void, addFooters?: (shown: ShownMessage[]) => void, hit?: Hit}} options
     */
    show(messages, total, { fillFoot, addFooters, hit }) {
      const shown = withResults(messages, hit);
      addFooters?.(shown);
      earlier.hidden = total <= messages.length;
      earlier.textContent = earlier.hidden ? "" : plural(total - messages.length, "earlier message");
      const keyOf = (/** @type {ShownMessage} */ { message }) => `${message.role} ${message.id}`;
      fillKeyed(list, shown, keyOf, ({ message }) => messageView(message.role));
      fillFoot();
      const found = !hasShownHit && (list.querySelector(".found mark") ?? list.querySelector(".found"));
      if (!found) return keepEndInView();
      found.scrollIntoView({ block: "center" });
      hasShownHit = true;
      isAtEnd = false;
    },
  };
}
