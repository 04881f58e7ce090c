// Every run, newest first.
/** @import { Context } from "../app/main.js" */
import { mayChat } from "../app/permissions.js";
import { h } from "../ui/dom.js";
import { filteredList } from "../ui/filtered-list.js";
import { empty, linkButton, pageHeader } from "../ui/parts.js";
import { runTable } from "../ui/run-table.js";

/** A live run's count of events grows without a change in the feed, so the list is also read this often. */
const REREAD_MS = 5000;

/** @param {Context} context */
const nothingYet = ({ identity }) =>
  empty(
    "pulse",
    "No runs yet",
    "A run is one turn of an agent: its messages, tool calls and changes of state.",
    mayChat(identity) && linkButton("flask", "Start one in the playground", "#/playground", "primary"),
  );

/** @param {Context} context */
export function runsPage(context) {
  const { feed, signal, setTitle } = context;
  setTitle("Runs");
  const { body, selects, refresh } = filteredList(context, {
    list: "runs",
    filters: ["threadId"],
    table: runTable(),
    nothingYet: nothingYet(context),
  });
  const timer = setInterval(() => !feed.loss && feed.figures?.activeRuns && !document.hidden && refresh(), REREAD_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  return h("div", "page", pageHeader("Runs"), h("div", "toolbar", selects), body);
}
