// Runs as a table.
/** @import { Run } from "../app/types.js" */
import { readList } from "../app/api.js";
import { runLink } from "../app/routes.js";
import { titleOf } from "../model/thread.js";
import { h, fillList } from "./dom.js";
import { clip, compact, count, plural, runDuration, shortId, tokensOf } from "./format.js";
import { agentName, badge, table, when } from "./parts.js";

const TITLES = 20;

/** @param {Run} run @param {string} title */
function row(run, title) {
  const { input, output } = tokensOf(run);
  return h(
    "tr",
    "",
    h("td", "", badge(run.status)),
    h(
      "td",
      "main",
      h("a", { href: runLink(run), "data-row": true }, clip(title, 56)),
      h("span", "mono faint aside", clip(shortId(run.runId), 16)),
      run.findingCount > 0 && h("span", "tag warn", plural(run.findingCount, "finding")),
      run.error && h("span", "bad aside", run.error.message),
    ),
    h("td", "name user", run.user),
    h("td", "name", agentName(run.agent)),
    h("td", "number", count(run.lastSeq)),
    h("td", "number", input + output ? compact(input + output) : h("span", "faint", "–")),
    h("td", "number", runDuration(run)),
    h("td", "number muted", when(run.createdAt)),
  );
}

export function runTable() {
  const body = h("tbody");
  return {
    element: table(
      ["Status", "Thread and run", "User", "Agent", "#Events", "#Tokens", "#Duration", "#Started"],
      body,
      "runs",
    ),
    /** Runs of the newest threads show those threads' titles, and the others their ids.
     * @param {Run[]} runs @param {AbortSignal} signal */
    async show(runs, signal) {
      const threads = new Set(runs.map(({ threadId }) => threadId));
      const users = new Set(runs.map(({ user }) => user));
      const { entries } = await readList(
        "threads",
        { search: "", archived: "all", user: users.size === 1 ? runs[0].user : undefined },
        Math.max(TITLES, threads.size),
        signal,
      );
      const titles = new Map(entries.map((thread) => [thread.threadId, titleOf(thread)]));
      fillList(
        body,
        runs,
        (run) => [run, titles.get(run.threadId)],
        (run) => row(run, titles.get(run.threadId) ?? run.threadId),
      );
    },
  };
}
