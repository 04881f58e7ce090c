// One run: its figures, and a tab for each way of looking at it. The tabs share one cursor.
/** @import { Context } from "../app/main.js" */
/** @import { Run } from "../app/types.js" */
/** @import { IconName } from "../ui/icons.js" */
import { read, request, runPath, runsOf, threadPath } from "../app/api.js";
import { onKey } from "../app/keys.js";
import { currentRoute, saveInUrl, runLink, threadLink } from "../app/routes.js";
import { Recording } from "../model/recording.js";
import { titleOf } from "../model/thread.js";
import { approvalsTab } from "../tabs/approvals.js";
import { eventsTab } from "../tabs/events.js";
import { exportTab } from "../tabs/export.js";
import { generativeTab } from "../tabs/generative.js";
import { mcpTab } from "../tabs/mcp.js";
import { replayTab } from "../tabs/replay.js";
import { screensTab } from "../tabs/screens.js";
import { stateTab } from "../tabs/state.js";
import { timelineTab } from "../tabs/timeline.js";
import { toolsTab } from "../tabs/tools.js";
import { tracesTab } from "../tabs/traces.js";
import { h, fillIfChanged } from "../ui/dom.js";
import { compact, count, duration, shortId, tokensOf } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { agentName, badge, button, facts, iconButton, pageHeader, when } from "../ui/parts.js";

/**
 * What a tab is given. Its `signal` is aborted when the tab is left.
 * @typedef {Context & {recording: Recording}} TabContext
 * @typedef {{element: HTMLElement, draw: () => void}} Tab `draw` is called at first, and when there are events or the cursor moves.
 */

/** @type {{id: string, name: string, picture: IconName, make: (context: TabContext) => Tab, count?: (recording: Recording) => number}[]} */
const TABS = [
  { id: "timeline", name: "Timeline", picture: "lanes", make: timelineTab },
  { id: "replay", name: "Replay", picture: "play", make: replayTab },
  { id: "traces", name: "Traces", picture: "tree", make: tracesTab },
  { id: "events", name: "Events", picture: "list", make: eventsTab },
  {
    id: "state",
    name: "State",
    picture: "braces",
    make: stateTab,
    count: ({ outline }) => outline.stateChanges.length,
  },
  { id: "tools", name: "Tools", picture: "tool", make: toolsTab, count: ({ outline }) => outline.calls.length },
  { id: "approvals", name: "Approvals", picture: "shield", make: approvalsTab },
  { id: "ui", name: "Generative UI", picture: "layout", make: generativeTab },
  { id: "mcp", name: "MCP", picture: "plug", make: mcpTab, count: ({ outline }) => outline.exchanges.length },
  {
    id: "screens",
    name: "Screens",
    picture: "camera",
    make: screensTab,
    count: ({ outline }) => outline.screenshots.length + outline.doms.length,
  },
  { id: "export", name: "Export", picture: "code", make: exportTab },
];

const UPDATE_GAP_MS = 60;
/** Browsers refuse a page that rewrites its URL too often. */
const SAVE_IN_URL_MS = 250;

const currentTab = () => TABS.find(({ id }) => id === currentRoute().segments[4]) ?? TABS[0];

/** @param {Recording} recording */
function summary(recording) {
  const { run, outline, start, isCut } = recording;
  const { input, output } = tokensOf(run);
  return [
    facts(
      {
        Status: badge(run.status),
        Agent: agentName(run.agent),
        Started: when(run.createdAt),
        Duration: duration(recording.length),
        "First token": outline.firstToken && duration(outline.firstToken.time - start),
        Events: count(run.lastSeq),
        Tokens: input + output > 0 && `${compact(input)} in · ${compact(output)} out`,
        Findings:
          run.findingCount > 0 &&
          h("a", { class: "warn", href: runLink(run, "events", { show: "findings" }) }, count(run.findingCount)),
      },
      "figures",
    ),
    run.error &&
      h(
        "p",
        "banner bad",
        icon("alert"),
        h("span", "", run.error.message),
        run.error.code && h("code", "", run.error.code),
      ),
    isCut &&
      h(
        "p",
        "banner warn",
        icon("alert"),
        h(
          "span",
          "",
          `This run is too large for a page, so these are its first ${count(recording.entries.length)} events. The thread's export has them all.`,
        ),
      ),
  ];
}

/** @param {Context} context @param {Recording} recording @param {HTMLElement} header */
function showHeader({ live, signal, setTitle }, recording, header) {
  const { id, threadId } = recording.run;
  /** @type {Run[]} */
  let runs = [];
  let title = "";
  const neighbour = (/** @type {number} */ step) => runs[runs.findIndex((run) => run.id === id) + step];
  const go = (/** @type {number} */ step) =>
    neighbour(step) && (location.hash = runLink(neighbour(step), currentTab().id));
  const arrow = (/** @type {IconName} */ picture, /** @type {string} */ label, /** @type {number} */ step) =>
    Object.assign(
      iconButton(picture, label, () => go(step)),
      { disabled: !neighbour(step) },
    );
  onKey((key) => (key === "," ? go(-1) : key === "." && go(1)), signal);
  live(async () => {
    [runs, title] = await Promise.all([
      runsOf(threadId, signal),
      title || read(threadPath(threadId), { signal }).then(titleOf),
    ]);
    const number = runs.findIndex((run) => run.id === id) + 1;
    const name = number ? `Run ${number} of ${runs.length}` : `Run ${shortId(recording.run.runId)}`;
    const isLive = runs[number - 1]?.endedAt === null;
    setTitle(`${name} · ${title}`);
    fillIfChanged(header, [title, name, isLive], () =>
      pageHeader(
        [
          h("a", { href: "#/threads" }, "Threads"),
          icon("right"),
          h("a", { class: "shrinks", href: threadLink(threadId) }, title),
          icon("right"),
          h("span", "whole", name),
        ],
        isLive && button("stop", "Stop", () => request(`${runPath(recording.run)}/cancel`, { method: "POST" })),
        arrow("left", "Previous run", -1),
        arrow("right", "Next run", 1),
      ),
    );
  }, 500);
}

/** @param {Context} context @param {Run} run @param {Record<"header" | "figures" | "tabs" | "body", HTMLElement>} parts */
function showRun(context, run, { header, figures, tabs, body }) {
  const { signal } = context;
  const recording = new Recording(run, signal);
  const counts = TABS.map(() => h("span", "count"));
  const links = TABS.map(({ name, picture }, index) => h("a", "", icon(picture), name, counts[index]));
  let tabLifetime = new AbortController();
  let saveTimer = 0;
  /** @type {Tab | undefined} */
  let tab;

  function draw() {
    for (const [index, { id }] of TABS.entries()) links[index].href = runLink(run, id, { seq: recording.cursor });
    if (recording.isLoaded || recording.entries.length) tab?.draw();
  }
  function showTab() {
    if (signal.aborted) return;
    const { query } = currentRoute();
    const shown = currentTab();
    const hadFocus = body.contains(document.activeElement);
    clearTimeout(saveTimer);
    tabLifetime.abort();
    tabLifetime = new AbortController();
    recording.cursor = /^\d+$/.test(query.get("seq") ?? "") ? Number(query.get("seq")) : undefined;
    const tabSignal = AbortSignal.any([signal, tabLifetime.signal]);
    tab = shown.make({
      ...context,
      query,
      recording,
      signal: tabSignal,
      fail: (error) => tabSignal.aborted || context.fail(error),
    });
    for (const [index, anchor] of links.entries()) anchor.ariaCurrent = TABS[index] === shown ? "page" : null;
    if (hadFocus) body.focus();
    body.replaceChildren(tab.element);
    draw();
  }

  recording.addEventListener("change", () => {
    const { run, length, outline } = recording;
    fillIfChanged(figures, [run, length, outline.firstToken?.seq], () => summary(recording));
    for (const [index, tab] of TABS.entries()) {
      const total = tab.count?.(recording);
      counts[index].textContent = total ? compact(total) : "";
    }
    draw();
  });
  recording.addEventListener("move", () => {
    clearTimeout(saveTimer);
    saveTimer = setTimeout(() => signal.aborted || saveInUrl({ seq: recording.cursor }), SAVE_IN_URL_MS);
    draw();
  });
  addEventListener("hashchange", showTab, { signal });
  onKey((key) => {
    const step = Number(key === "]") - Number(key === "[");
    if (step) links.at((TABS.indexOf(currentTab()) + step) % TABS.length)?.click();
    return step;
  }, signal);

  tabs.append(...links);
  showTab();
  showHeader(context, recording, header);
  recording.follow(
    context.live(async () => (recording.isLoaded && !recording.isLive ? undefined : recording.update()), UPDATE_GAP_MS),
  );
}

/** @param {Context} context */
export function runPage(context) {
  const [, threadId, , id] = context.segments;
  const parts = {
    header: h("div", "run-header"),
    figures: h("div", "run-summary"),
    tabs: h("nav", { class: "tabs", "aria-label": "Views of the run" }),
    body: h("div", { class: "tab", tabindex: "-1" }),
  };
  read(runPath({ threadId, id }), { signal: context.signal }).then((run) => showRun(context, run, parts), context.fail);
  return h("div", "page", Object.values(parts));
}
