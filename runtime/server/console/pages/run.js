// One run: its figures, and a tab for each way of looking at it. The tabs share one cursor.
/** @import { Context } from "../app/main.js" */
/** @import { Finding, Identity, Run } from "../app/types.js" */
/** @import { IconName } from "../ui/icons.js" */
import { read, request, runPath, runsOf, threadPath } from "../app/api.js";
import { onKey } from "../app/keys.js";
import { maySeeUsers, mayStop } from "../app/permissions.js";
import { currentRoute, saveInUrl, runLink, threadLink, userLink } from "../app/routes.js";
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
import { clip, compact, count, duration, shortId, tokensInAndOut } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { agentName, badge, button, copyButton, facts, iconButton, pageHeader, when } from "../ui/parts.js";
import { released } from "../ui/pointer.js";

/**
 * What a tab is given. Its `signal` is aborted when the tab is left.
 * @typedef {Context & {recording: Recording}} TabContext
 * @typedef {{element: HTMLElement, draw: () => void}} Tab `draw` is called at first, when there are events, the cursor moves or the window is resized, and each second while the run is live.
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
  { id: "tools", name: "Tools", picture: "tool", make: toolsTab, count: ({ trace }) => trace.calls.length },
  { id: "approvals", name: "Approvals", picture: "shield", make: approvalsTab },
  { id: "ui", name: "Generative UI", picture: "layout", make: generativeTab },
  { id: "mcp", name: "MCP", picture: "plug", make: mcpTab, count: ({ trace }) => trace.exchanges.length },
  {
    id: "screens",
    name: "Screens",
    picture: "camera",
    make: screensTab,
    count: ({ outline }) => outline.screenshots.length + outline.doms.length,
  },
  { id: "export", name: "Export", picture: "code", make: exportTab },
];

/** The view Events has all of an error. */
const SHOWN_ERROR_LETTERS = 400;
/** Browsers refuse a page that rewrites its URL too often. */
const SAVE_IN_URL_MS = 250;

const currentTab = () => TABS.find(({ id }) => id === currentRoute().segments[4]) ?? TABS[0];

/** An id by which the run is found in another system. @param {string | null} id */
const foreignId = (id) =>
  id &&
  h(
    "span",
    "foreign-id",
    h("span", { class: "mono", title: id }, id),
    copyButton(() => id),
  );

/** @param {Identity} identity @param {Recording} recording */
function summary(identity, recording) {
  const { run, trace, isCut, isLoaded } = recording;
  return [
    facts(
      {
        Status: badge(run.status),
        Agent: agentName(run.agent),
        User: run.user && maySeeUsers(identity) && h("a", { href: userLink(run.user) }, clip(run.user, 28)),
        Started: when(run.createdAt),
        Duration: isLoaded && duration(trace.duration),
        "First token": trace.firstToken !== null && duration(trace.firstToken),
        Events: count(run.lastSeq),
        Tokens: tokensInAndOut(run),
        Findings:
          run.findingCount > 0 &&
          h("a", { class: "warn", href: runLink(run, "events", { show: "findings" }) }, count(run.findingCount)),
        "Trace id": foreignId(run.traceId),
        "Agent's thread id": foreignId(run.agentThreadId),
      },
      "figures",
    ),
    run.error &&
      h(
        "p",
        "banner bad",
        icon("alert"),
        h(
          "span",
          "",
          clip(run.error.message, SHOWN_ERROR_LETTERS),
          run.error.code && [" ", h("code", "bad", clip(run.error.code, 60))],
        ),
      ),
    trace.isPartial &&
      !isCut &&
      h(
        "p",
        "banner warn",
        icon("alert"),
        h("span", "", `Only this run's first ${count(trace.spans.length)} spans are shown.`),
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
function showHeader({ identity, live, signal, setTitle }, recording, header) {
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
      title || read(threadPath(threadId), { signal }).then((thread) => titleOf(thread, thread.messages)),
    ]);
    // A run that is not in the list is either very old, or has been deleted, in which case this fails.
    if (!runs.some((run) => run.id === id)) await read(runPath(recording.run), { signal });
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
        isLive &&
          mayStop(identity, recording.run) &&
          button("stop", "Stop", () => request(`${runPath(recording.run)}/cancel`, { method: "POST" })),
        arrow("left", "Previous run", -1),
        arrow("right", "Next run", 1),
      ),
    );
  }, 500);
}

/** @param {Context} context @param {Run & {findings: Finding[]}} run @param {Record<"header" | "figures" | "tabs" | "body", HTMLElement>} parts */
function showRun(context, run, { header, figures, tabs, body }) {
  const { signal } = context;
  const recording = new Recording(run, context);
  const counts = TABS.map(() => h("span", "count"));
  const links = TABS.map(({ name, picture }, index) => h("a", "", icon(picture), name, counts[index]));
  let tabLifetime = new AbortController();
  let saveTimer = 0;
  /** @type {Tab | undefined} */
  let tab;

  function draw() {
    for (const [index, { id }] of TABS.entries()) links[index].href = runLink(run, id, { seq: recording.cursor });
    // The list of events is of use before the rest has been read.
    if (recording.isLoaded || (recording.entries.length && currentTab().make === eventsTab)) tab?.draw();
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
    tab = shown.make({ ...context, ...context.sourcesUntil(tabLifetime.signal), query, recording });
    for (const [index, anchor] of links.entries()) anchor.ariaCurrent = TABS[index] === shown ? "page" : null;
    const current = links[TABS.indexOf(shown)];
    tabs.scrollLeft +=
      current.getBoundingClientRect().left +
      (current.offsetWidth - tabs.clientWidth) / 2 -
      tabs.getBoundingClientRect().left;
    if (hadFocus) body.focus();
    body.replaceChildren(tab.element);
    draw();
  }

  async function showProgress() {
    await released();
    if (signal.aborted) return;
    const { run, trace, isLoaded } = recording;
    fillIfChanged(figures, [run, duration(trace.duration), isLoaded], () => summary(context.identity, recording));
    for (const [index, tab] of TABS.entries()) {
      const total = tab.count?.(recording);
      counts[index].textContent = total ? compact(total) : "";
    }
    draw();
  }

  recording.addEventListener("change", showProgress);
  context.feed.addEventListener("figures", () => recording.isLive && !context.feed.loss && showProgress(), { signal });
  recording.addEventListener("move", () => {
    clearTimeout(saveTimer);
    saveTimer = setTimeout(() => signal.aborted || saveInUrl({ seq: recording.cursor }), SAVE_IN_URL_MS);
    draw();
  });
  addEventListener("hashchange", showTab, { signal });
  addEventListener("resize", draw, { signal });
  onKey((key) => {
    const step = Number(key === "]") - Number(key === "[");
    if (step) links.at((TABS.indexOf(currentTab()) + step) % TABS.length)?.click();
    return step;
  }, signal);

  tabs.append(...links);
  showTab();
  showHeader(context, recording, header);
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
  context.once(async () => showRun(context, await read(runPath({ threadId, id }), { signal: context.signal }), parts));
  return h("div", "page", Object.values(parts));
}
