// Runs and tokens over a period: as charts, as a table, and as a file to bill from.
/** @import { Query } from "../app/api.js" */
/** @import { Context } from "../app/main.js" */
/** @import { Narrowing } from "../ui/usage-parts.js" */
import { maySeeUsers } from "../app/permissions.js";
import { currentRoute, link, linkInto, saveInUrl, userLink } from "../app/routes.js";
import { keysOf, readUsage, readUsageAsCsv } from "../app/usage.js";
import { sumBy, sumOf } from "../model/usage.js";
import { download, fillIfChanged, h, showOnly } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { button, empty, linkButton, pageHeader, panel } from "../ui/parts.js";
import { released } from "../ui/pointer.js";
import { RANKS, dailyCharts, ranking } from "../ui/usage-charts.js";
import { readSettings, usageControls } from "../ui/usage-settings.js";
import { usageTable } from "../ui/usage-table.js";

const PAGE = 50;
const MAX_ROWS = 1000;
/** Sums are costly, so a busy tenant's are read at most this often. A change of the settings does not wait. */
const LIVE_GAP_MS = 5000;

/** This page with some other settings. @param {Query} changes */
const linkWith = (changes) => link(["usage"], { ...Object.fromEntries(currentRoute().query), ...changes });

/** A user's name means something only in their tenant, so its link leads there. @type {Narrowing} */
function narrowing(row, key) {
  if (key === "day") return linkWith({ from: row.day, to: row.day, period: undefined });
  if (key === "agent" || key === "model" || !row.tenant) return linkWith({ [key]: row[key] });
  return linkInto(row.tenant, linkWith({ tenants: "own", ...(key === "user" && { user: row.user }) }));
}

/** @param {Context} context */
export function usagePage(context) {
  const { identity, signal } = context;
  context.setTitle("Usage");
  let size = PAGE;
  const daily = dailyCharts();
  const ranks = {
    tenant: ranking("tenant", narrowing),
    user: ranking("user", narrowing),
    agent: ranking("agent", narrowing),
    model: ranking("model", narrowing),
  };
  const controls = usageControls(context, change);
  const rows = h("div", { class: "sideways", role: "region", "aria-label": "Usage in numbers", tabindex: "0" });
  const more = h("button", { class: "button", onclick: () => ((size += PAGE), refresh()) }, "Show more");
  const capped = h("p", "faint", `These are the first ${count(MAX_ROWS)} rows. The CSV file has them all.`);
  const board = h(
    "div",
    "stack centered",
    h("div", "tiles", daily.elements),
    h(
      "div",
      "tiles small",
      Object.values(ranks).map(({ element }) => element),
    ),
    panel("In numbers", controls.grouping, rows),
    more,
    capped,
    h(
      "p",
      "faint",
      "A run counts on the day that it ended, in UTC. If its agent reported no tokens, they are unknown, and in no sum.",
    ),
  );
  const nothing = empty(
    "coins",
    "No usage in this period",
    "A run counts once it has ended. Try another period, or fewer filters.",
  );
  const result = h("div", "stack grow");
  ranks.user.element.hidden = !maySeeUsers(identity);

  async function load() {
    const place = location.hash;
    const settings = readSettings(context);
    const { selection, period, groups, order } = settings;
    const [days, users, agents, models, lines] = await Promise.all([
      readUsage(selection, ["day"], {}, signal),
      readUsage(selection, ["user"], { orderBy: "tokens", limit: RANKS }, signal),
      readUsage(selection, ["agent"], {}, signal),
      readUsage(selection, ["model"], {}, signal),
      readUsage(selection, groups, { ...order, limit: size + 1 }, signal),
    ]);
    await released();
    if (place !== location.hash) return;
    const total = sumOf(days);
    controls.show(settings);
    daily.show(days, period);
    ranks.tenant.element.hidden = !selection.ofAll;
    ranks.tenant.show(sumBy(days, "tenant"), place);
    ranks.user.show(users, place);
    ranks.agent.show(sumBy(agents, "agent"), place);
    ranks.model.show(sumBy(models, "model"), place);
    fillIfChanged(rows, [lines, size, total, place], () =>
      usageTable(keysOf(selection, groups), lines.slice(0, size), total, narrowing),
    );
    more.hidden = lines.length <= size || size >= MAX_ROWS;
    capped.hidden = lines.length <= size || size < MAX_ROWS;
    showOnly(result, days.length ? board : nothing);
    result.ariaBusy = null;
  }
  const refresh = context.polled(load, LIVE_GAP_MS);

  /** @param {Query} changes */
  function change(changes) {
    saveInUrl(changes);
    controls.show(readSettings(context));
    size = PAGE;
    // The figures of another period or user must not pass for these. Another grouping has its own headings.
    if (!("by" in changes)) result.ariaBusy = "true";
    refresh();
  }

  async function saveCsv() {
    const { selection, period, groups, order } = readSettings(context);
    const name = `usage-${selection.ofAll ? "all-tenants" : identity.tenant}-${period.from}-to-${period.to}.csv`;
    download(name, await readUsageAsCsv(selection, groups, order));
  }

  controls.show(readSettings(context));
  const ownLimits = identity.user && linkButton("sliders", "Your limits", userLink(identity.user));
  const header = pageHeader("Usage", ownLimits, button("download", "Download CSV", saveCsv));
  return h("div", "page", header, controls.toolbar, h("div", "page-body", result));
}
