// What a run has asked, with the controls that answer it. Only a press of a button sends anything.
/** @import { Feed } from "../app/feed.js" */
/** @import { Answer, Approval, Interrupt, ToolCall } from "../app/types.js" */
/** @import { Reply } from "../model/approvals.js" */
/** @import { Child } from "./dom.js" */
import { expiryOf } from "../model/approvals.js";
import { isObject, parseJson } from "../model/json.js";
import { answerFields } from "./answer-fields.js";
import { fill, h } from "./dom.js";
import { asText } from "./format.js";
import { icon } from "./icons.js";
import { payload } from "./json.js";
import { messageOf, problemLine } from "./notices.js";
import { button, field } from "./parts.js";
import { guarded } from "./pointer.js";

/** A timer cannot wait longer than this. */
const MAX_TIMER_MS = 2 ** 31 - 1;

/** @param {ToolCall} call */
const callCard = ({ function: call }) =>
  h("div", "card call", h("header", "", icon("tool"), h("strong", "", call.name)), payload(call.arguments));

/** What was asked. @param {Interrupt} interrupt @param {ToolCall[]} calls @param {...Child} rest */
export function question(interrupt, calls, ...rest) {
  const call = calls.findLast(({ id }) => id === interrupt.toolCallId);
  const expiry = expiryOf(interrupt);
  return h(
    "div",
    "question stack",
    h(
      "div",
      "row wrap",
      h("span", "tag", interrupt.reason),
      expiry > 0 && h("span", "faint", `expires ${new Date(expiry).toLocaleString()}`),
    ),
    h("p", "asked", interrupt.message ?? "The agent needs an answer before it goes on."),
    call && callCard(call),
    rest,
  );
}

/** What LangGraph's `on_interrupt` events ask. @param {Approval} approval @param {...Child} rest */
export function customQuestion({ customInterrupts, calls }, ...rest) {
  const asked = (/** @type {unknown} */ value) =>
    typeof value === "string" && !isObject(parseJson(value)) ? h("p", "asked", value) : payload(value);
  return h("div", "question stack", customInterrupts.map(asked), calls.map(callCard), rest);
}

/**
 * One run must answer all interrupts, so `send` is called once each has a decision.
 * @param {Approval} approval @param {Feed} feed @param {(reply: Reply) => Promise<unknown>} send
 */
export function answerForm(approval, feed, send) {
  const { thread, askedBy, interrupts, expired, calls } = approval;
  /** Fields may be edited after their decision, so each answer is made only when all are sent.
   * @type {Map<string, () => Answer>} */
  const decisions = new Map();
  const problem = problemLine();

  /** @param {Parameters<typeof button>} description @param {string} id What it is about. */
  const decisionButton = (id, ...description) =>
    guarded(asText([description[1], thread.threadId, askedBy, id]), button(...description));

  /** @param {() => Reply | undefined} reply Gives the reply once it is complete. */
  async function attempt(reply) {
    try {
      problem.textContent = "";
      const complete = reply();
      all.disabled = complete !== undefined;
      if (complete) await send(complete);
    } catch (error) {
      problem.textContent = messageOf(error);
      all.disabled = false;
    }
  }

  /** @param {Interrupt} interrupt */
  function interruptForm(interrupt) {
    const { fields, approval: approved, refusal } = answerFields(interrupt);
    const hasExpired = () => expired.includes(interrupt.id) || expiryOf(interrupt) <= feed.now();
    /** @param {boolean} isYes @returns {Answer} */
    function answer(isYes) {
      if (!hasExpired()) return isYes ? approved() : refusal;
      if (isYes) throw new Error("the request has expired, and can only be declined");
      return { interruptId: interrupt.id, status: "cancelled" };
    }
    const decide = (/** @type {boolean} */ isYes) => () =>
      attempt(() => {
        answer(isYes);
        decisions.set(interrupt.id, () => answer(isYes));
        yes.ariaPressed = String(isYes);
        no.ariaPressed = String(!isYes);
        return decisions.size < interrupts.length
          ? undefined
          : { resume: [...decisions.values()].map((make) => make()) };
      });
    const yes = decisionButton(interrupt.id, "check", "Approve", decide(true), "primary");
    const no = decisionButton(interrupt.id, "close", "Decline", decide(false));
    function expire() {
      yes.disabled = true;
      fill(yes, icon("check"), "Expired");
    }
    const timeLeft = expiryOf(interrupt) - feed.now();
    if (hasExpired()) expire();
    else if (timeLeft < MAX_TIMER_MS) setTimeout(expire, timeLeft);
    return question(interrupt, calls, fields, h("div", "row", yes, no));
  }

  /** Only the graph knows which value means yes or no, so the user writes it. */
  function customForm() {
    const text = h("textarea", { class: "mono", rows: 2, dir: "auto", spellcheck: "false" });
    function reply() {
      if (!text.value.trim()) throw new Error("write an answer first");
      const parsed = parseJson(text.value);
      if (parsed === undefined && /^\s*[{[]/.test(text.value)) throw new Error("the answer is not valid JSON");
      return { command: parsed ?? text.value };
    }
    const submit = decisionButton("", "send", "Send the answer", () => attempt(reply), "primary");
    return customQuestion(approval, field("Answer (JSON or text)", text), h("div", "row", submit));
  }

  const hint = interrupts.length > 1 && h("p", "faint", "The agent goes on once each of these has a decision.");
  const all = h("fieldset", "stack", interrupts.length ? interrupts.map(interruptForm) : customForm(), hint, problem);
  return all;
}
