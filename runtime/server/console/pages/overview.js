// The caller's runs over time, and how much of its limits it is using.
/** @import { Context } from "../app/main.js" */
/** @import { Feed } from "../app/feed.js" */
/** @import { Identity } from "../app/types.js" */
import { HUB, hasSession, read, readList } from "../app/api.js";
import { mayChat } from "../app/permissions.js";
import { link, saveInUrl } from "../app/routes.js";
import { chart } from "../ui/chart.js";
import { fill, h, fillList, showOnly } from "../ui/dom.js";
import { bytes, compact, count, duration, plural } from "../ui/format.js";
import { gauge } from "../ui/gauge.js";
import { otherTenants } from "../ui/other-tenants.js";
import { agentName, empty, linkButton, pageHeader, panel, segmented, snippet, table } from "../ui/parts.js";
import { runTable } from "../ui/run-table.js";

/**
 * @typedef {{runs: number, errors: number, inputTokens: number, outputTokens: number}} Counts
 * @typedef {Counts & {activeRuns: number, events: number}} Point
 * @typedef {Counts & {agent: string | null, findings: number, medianMilliseconds: number | null}} AgentFigures
 * @typedef {{since: string, stepSeconds: number, partial: boolean, points: Point[], agents: AgentFigures[]}} Overview
 */

/** @type {[string, string][]} */
const PERIODS = [
  ["15", "15 min"],
  ["60", "1 hour"],
  ["1440", "24 hours"],
  ["10080", "7 days"],
];
const RECENT_RUNS = 6;
/** The page also reloads on a timer, since time passes and live runs add events without a change in the feed. */
const REDRAW_MS = 5000;

/** @param {Identity} identity */
function firstSteps(identity) {
  if (identity.isVisiting) {
    const tokens = linkButton("key", "Show its tokens", "#/tokens");
    return empty(
      "pulse",
      "No runs yet",
      "This tenant's runs show up here as they happen. It needs a token to start one.",
      tokens,
    );
  }
  const authorization = hasSession() ? ' \\\n  -H "Authorization: Bearer $RUNBUS_TOKEN"' : "";
  const items = '[{"hook":"text","delta":"Hello"},{"hook":"done"}]';
  return empty(
    "pulse",
    "No runs yet",
    "Every run that passes through this hub is recorded, and shows up here as it happens.",
    mayChat(identity) && linkButton("flask", "Chat with an agent", "#/playground", "primary"),
    h(
      "p",
      "",
      "Or publish a run from anywhere",
      hasSession() && [", with a token in ", h("code", "", "RUNBUS_TOKEN")],
      ":",
    ),
    snippet(`curl ${HUB}v1/threads/hello/runs/1/events${authorization} \\\n  -d '${items}'`),
  );
}

/** @param {Feed} feed */
const gauges = ({ figures }) =>
  figures && [
    gauge("Concurrent runs", figures.activeRuns, figures.maxConcurrentRuns, count),
    figures.viewers !== null && gauge("Open streams", figures.viewers, figures.maxViewers, count),
    figures.totals && gauge("Stored", figures.totals.storedBytes, figures.maxStoredBytes, bytes),
  ];

/** @param {AgentFigures} figures */
function agentRow({ agent, runs, errors, findings, medianMilliseconds, inputTokens, outputTokens }) {
  const cell = (/** @type {string | 0} */ text, tone = "") => h("td", `number ${text ? tone : "faint"}`, text || "–");
  return h(
    "tr",
    "",
    h(
      "td",
      "main",
      agent ? h("a", { href: link(["runs"], { agent }), "data-row": true }, agentName(agent)) : agentName(agent),
    ),
    cell(count(runs)),
    cell(errors && count(errors), "bad"),
    cell(findings && count(findings), "warn"),
    cell(medianMilliseconds === null ? "" : duration(medianMilliseconds)),
    cell(inputTokens + outputTokens && compact(inputTokens + outputTokens)),
  );
}

/** @param {Context} context */
export function overviewPage({ identity, feed, query, signal, live, setTitle }) {
  setTitle("Overview");
  let minutes = query.get("minutes") ?? "15";
  /** @type {Overview | undefined} */
  let overview;
  const charts = {
    active: chart("Active runs", "run", 5),
    events: chart("Events a second", "step", 0.1),
    errors: chart("Errors", "error", 5),
    tokens: chart("Tokens", "reasoning", 100, ["in", "out"]),
  };
  const limits = h("div", "gauges");
  const agents = h("tbody");
  const recent = runTable();
  const body = h("div", "page-body");
  const elsewhere = otherTenants(identity, "runs", "#/");
  const welcome = h("div", "stack grow", elsewhere.element, firstSteps(identity));
  const partial = h(
    "p",
    { class: "note", hidden: true },
    "This period has more than 10,000 runs. Only the newest are counted.",
  );
  const quiet = h("p", "faint nothing", "No run was active in this period.");
  const board = h(
    "div",
    "board",
    partial,
    Object.values(charts).map(({ element }) => element),
    panel(
      "Agents",
      null,
      table(["Agent", "#Runs", "#Errors", "#Findings", "#Median", "#Tokens"], agents, "agents"),
      quiet,
    ),
    panel("Limits in use", null, limits),
    panel("Recent runs", h("a", { href: "#/runs" }, "All runs"), recent.element),
  );

  function draw() {
    fill(limits, gauges(feed));
    if (!overview) return;
    const { points, since, stepSeconds } = overview;
    const clock = new Intl.DateTimeFormat(undefined, {
      weekday: stepSeconds > 600 ? "short" : undefined,
      hour: "2-digit",
      minute: "2-digit",
    });
    const times = points.map((_, index) => clock.format(Date.parse(since) + index * stepSeconds * 1000));
    const sum = (/** @type {keyof Point} */ field) => points.reduce((total, point) => total + point[field], 0);
    const peak = Math.max(...points.map((point) => point.activeRuns));
    const input = sum("inputTokens");
    const output = sum("outputTokens");
    charts.active.show({
      times,
      bars: points.map((point) => [point.activeRuns]),
      figure: count(feed.figures?.activeRuns ?? 0),
      note: `now · peak ${count(peak)}`,
    });
    charts.events.show({
      times,
      bars: points.map((point) => [point.events / stepSeconds]),
      // A user is not told the tenant's totals, which the exact figure comes from.
      figure: compact(feed.figures?.totals ? feed.eventsPerSecond : points[points.length - 2].events / stepSeconds),
      note: `now · ${compact(Math.round(sum("events")))} in all`,
    });
    charts.errors.show({
      times,
      bars: points.map((point) => [point.errors]),
      figure: count(sum("errors")),
      note: `of ${plural(
        overview.agents.reduce((total, { runs }) => total + runs, 0),
        "run",
      )}`,
    });
    charts.tokens.show({
      times,
      bars: points.map((point) => [point.inputTokens, point.outputTokens]),
      figure: compact(input + output),
      note: `${compact(input)} in · ${compact(output)} out`,
    });
  }

  const refresh = live(async () => {
    const [figures, runs] = await Promise.all([
      read("v1/overview", { query: { minutes }, signal }),
      readList("runs", {}, RECENT_RUNS, signal),
    ]);
    await recent.show(runs.entries, signal);
    if (!runs.entries.length) await elsewhere.load(signal);
    overview = figures;
    partial.hidden = !figures.partial;
    quiet.hidden = figures.agents.length > 0;
    fillList(
      agents,
      figures.agents.toSorted((/** @type {Counts} */ one, /** @type {Counts} */ other) => other.runs - one.runs),
      (row) => row,
      agentRow,
    );
    showOnly(body, runs.entries.length ? board : welcome);
    draw();
  }, 500);
  const timer = setInterval(() => !feed.loss && !document.hidden && refresh(), REDRAW_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  feed.addEventListener("figures", draw, { signal });

  const choosePeriod = (/** @type {string} */ chosen) => {
    saveInUrl({ minutes: (minutes = chosen) });
    refresh();
  };
  return h("div", "page", pageHeader("Overview", segmented("Period", PERIODS, minutes, choosePeriod)), body);
}
