// What this run asked, and what it was the answer to.
/** @import { Approval } from "../app/types.js" */
/** @import { Tab, TabContext } from "../pages/run.js" */
import { read, runPath } from "../app/api.js";
import { approvalSignature } from "../model/approvals.js";
import { approvalCard } from "../ui/approval-card.js";
import { h, fillList } from "../ui/dom.js";
import { empty, linkButton } from "../ui/parts.js";

const nothing = () =>
  empty(
    "shield",
    "This run asked for no approval",
    "A run that ends with an interrupt shows its question here, for you to answer.",
    linkButton("shield", "All approvals", "#/approvals"),
  );

/** @param {TabContext} context @returns {Tab} */
export function approvalsTab(context) {
  const { recording, live, signal } = context;
  const cards = h("div", "column stack");
  const refresh = live(async () => {
    /** @type {{approvals: Approval[]}} */
    const { approvals } = await read(`${runPath(recording.run)}/approvals`, { signal });
    fillList(
      cards,
      approvals.length ? approvals : [undefined],
      (approval) => approval && approvalSignature(approval),
      (approval) => (approval ? approvalCard(context, approval, refresh) : nothing()),
    );
  }, 500);
  return { element: h("div", "page-body", cards), draw() {} };
}
