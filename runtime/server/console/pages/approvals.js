// What agents are waiting to have answered, and what has been.
/** @import { Context } from "../app/main.js" */
/** @import { Approval } from "../app/types.js" */
import { readList } from "../app/api.js";
import { mayChat } from "../app/permissions.js";
import { approvalSignature } from "../model/approvals.js";
import { approvalCard } from "../ui/approval-card.js";
import { h, fillList } from "../ui/dom.js";
import { empty, linkButton, pageHeader, section } from "../ui/parts.js";
import { released } from "../ui/pointer.js";

const MAX_SHOWN = 1000;
/** Past answers are costly to read. Unless what is pending changes, they are read at most this often. */
const PAST_GAP_MS = 10_000;

/** @param {Context} context */
const nothingPending = ({ identity }) =>
  empty(
    "shield",
    "Nothing is waiting for you",
    [
      "When a run ends with an interrupt, answer it here. With ",
      h("code", "", "runbus serve --demo"),
      ", try the agent ",
      h("code", "", "human_in_the_loop"),
      ".",
    ],
    mayChat(identity) && linkButton("flask", "Open the playground", "#/playground?agent=human_in_the_loop"),
  );

/** @param {Context} context @param {string} title @param {number} pageSize @param {() => void} refresh */
function approvalList(context, title, pageSize, refresh) {
  let size = pageSize;
  const cards = h("div", "stack");
  const more = h("button", { class: "button", onclick: () => ((size += pageSize), refresh()) }, "Show older");
  const element = section(title, cards, more);
  element.hidden = true;
  return {
    element,
    /** @param {boolean} past @returns {Promise<{entries: Approval[], hasMore: boolean}>} */
    read: (past) => readList("approvals", { past: String(past) }, size, context.signal),
    /** @param {Approval[]} approvals @param {boolean} hasMore */
    show(approvals, hasMore) {
      fillList(cards, approvals, approvalSignature, (approval) => approvalCard(context, approval, refresh));
      more.hidden = !hasMore || size >= MAX_SHOWN;
      element.hidden = !approvals.length && more.hidden;
    },
  };
}

/** @param {Context} context */
export function approvalsPage(context) {
  context.setTitle("Approvals");
  const nothing = nothingPending(context);
  const pending = approvalList(context, "Pending", 50, () => readPending());
  const answered = approvalList(context, "Answered", 10, () => readAnswered());
  /** @type {string | undefined} */
  let pendingSignature;
  nothing.hidden = true;

  const readAnswered = context.loader(async () => {
    const { entries, hasMore } = await answered.read(true);
    await released();
    answered.show(entries, hasMore);
  }, 1000);
  const readPending = context.live(async () => {
    const { entries, hasMore } = await pending.read(false);
    await released();
    // The oldest comes first, so that a new request moves none of the others.
    pending.show(
      entries.toSorted((one, other) => Date.parse(one.askedAt) - Date.parse(other.askedAt)),
      hasMore,
    );
    nothing.hidden = entries.length > 0 || hasMore;
    const signature = JSON.stringify(entries.map(approvalSignature));
    if (signature !== (pendingSignature ?? signature)) readAnswered();
    pendingSignature = signature;
  }, 200);
  context.live(readAnswered, PAST_GAP_MS);

  const column = h("div", "column", nothing, pending.element, answered.element);
  return h("div", "page", pageHeader("Approvals"), h("div", { class: "page-body", tabindex: "0" }, column));
}
