// Every run, newest first.
/** @import { Context } from "../app/main.js" */
import { h } from "../ui/dom.js";
import { filteredList } from "../ui/filtered-list.js";
import { empty, linkButton, pageHeader } from "../ui/parts.js";
import { runTable } from "../ui/run-table.js";

const nothingYet = () =>
  empty(
    "pulse",
    "No runs yet",
    "A run is one turn of an agent: its messages, tool calls and changes of state.",
    linkButton("flask", "Start one in the playground", "#/playground", "primary"),
  );

/** @param {Context} context */
export function runsPage(context) {
  const { feed, signal, setTitle } = context;
  setTitle("Runs");
  const { body, selects, refresh } = filteredList(context, {
    list: "runs",
    filters: ["threadId", "user"],
    table: runTable(),
    nothingYet: nothingYet(),
  });
  // A live run's count of events grows without any other change.
  feed.addEventListener("figures", () => feed.isConnected && feed.figures?.activeRuns && refresh(), { signal });
  return h("div", "page", pageHeader("Runs"), h("div", "toolbar", selects), body);
}
