// What this run asked, and what it was the answer to.
/** @import { Tab, TabContext } from "../pages/run.js" */
import { runsOf } from "../app/api.js";
import { coalesced } from "../app/live.js";
import { readApproval, approvalSignature } from "../model/approvals.js";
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
export function approvalsTab({ recording, feed, signal, fail }) {
  const cards = h("div", "column stack");
  let drawnAs = "";

  const refresh = coalesced(async () => {
    const { run, input } = recording;
    const runs = input.resume?.length ? await runsOf(run.threadId, signal) : [];
    const resumed = runs
      .slice(
        0,
        runs.findIndex(({ id }) => id === run.id),
      )
      .findLast(({ status }) => status === "interrupted");
    const asking = [...(resumed ? [resumed] : []), ...(run.status === "interrupted" ? [run] : [])];
    const approvals = await Promise.all(asking.map((one) => readApproval(one, signal)));
    fillList(
      cards,
      approvals.length ? approvals : [undefined],
      (approval) => approval && approvalSignature(approval),
      (approval) => (approval ? approvalCard(approval, refresh) : nothing()),
    );
  }, fail);
  feed.addEventListener("change", refresh, { signal });

  function draw() {
    const signature = `${recording.run.status} ${recording.isLoaded}`;
    if (signature !== drawnAs) refresh();
    drawnAs = signature;
  }
  return { element: h("div", "page-body", cards), draw };
}
