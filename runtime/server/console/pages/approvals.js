// What agents are waiting to have answered, and what has been.
/** @import { Context } from "../app/main.js" */
/** @import { Run } from "../app/types.js" */
/** @import { Approval } from "../model/approvals.js" */
import { readList } from "../app/api.js";
import { readApproval, approvalSignature } from "../model/approvals.js";
import { approvalCard } from "../ui/approval-card.js";
import { h, fillList } from "../ui/dom.js";
import { empty, linkButton, pageHeader, section } from "../ui/parts.js";

const PAGE = 20;
const MAX_SHOWN = 1000;

const nothingPending = () =>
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
    linkButton("flask", "Open the playground", "#/playground?agent=human_in_the_loop"),
  );

/** @param {Context} context */
export function approvalsPage({ live, signal, setTitle }) {
  setTitle("Approvals");
  let size = PAGE;
  /** Approvals by run. A pending one is reused while its thread is unchanged, and any other always.
   * @type {Map<string, {approval: Approval, asOf: string | undefined}>} */
  const known = new Map();
  const pending = h("div", "stack");
  const answered = h("div", "stack");
  const ofPending = section("Pending", pending);
  const ofAnswered = section("Answered", answered);
  const nothing = nothingPending();
  const column = h("div", "column");
  const more = h("button", { class: "button", hidden: true, onclick: () => ((size += PAGE), refresh()) }, "Show older");
  column.append(nothing, ofPending, ofAnswered, more);
  nothing.hidden = ofPending.hidden = ofAnswered.hidden = true;

  const refresh = live(async () => {
    const [recent, waiting] = await Promise.all([
      readList("runs", { status: "interrupted" }, size, signal),
      readList("threads", { status: "interrupted" }, size, signal),
    ]);
    /** @type {Run[]} */
    const runs = recent.entries;
    // A question that has waited long is no longer among the recent runs.
    for (const { threadId } of waiting.entries.filter(
      (thread) => !runs.some((run) => run.threadId === thread.threadId),
    )) {
      const held = [...known.values()].find(
        ({ approval }) => approval.run.threadId === threadId && approval.state === "pending",
      );
      runs.push(
        ...(held
          ? [held.approval.run]
          : (await readList("runs", { threadId, status: "interrupted" }, 1, signal)).entries),
      );
    }
    const approvals = await Promise.all(
      runs.map(async (run) => {
        const held = known.get(run.id);
        const asOf = waiting.entries.find(({ threadId }) => threadId === run.threadId)?.updatedAt;
        const isCurrent =
          held &&
          (held.approval.state === "pending" ? asOf && asOf === held.asOf : held.approval.resumedBy?.endedAt !== null);
        const approval = isCurrent ? held.approval : await readApproval(run, signal);
        known.set(run.id, { approval, asOf });
        return approval;
      }),
    );
    const [open, closed] = [true, false].map((isPending) =>
      approvals.filter(({ state }) => (state === "pending") === isPending),
    );
    fillList(pending, open, approvalSignature, (approval) => approvalCard(approval, refresh));
    fillList(answered, closed, approvalSignature, (approval) => approvalCard(approval, refresh));
    nothing.hidden = open.length > 0;
    ofPending.hidden = !open.length;
    ofAnswered.hidden = !closed.length;
    more.hidden = size >= MAX_SHOWN || !(recent.hasMore || waiting.hasMore);
  }, 200);

  return h("div", "page", pageHeader("Approvals"), h("div", "page-body", column));
}
