// What the page of usage shows. The settings are kept in its URL, and changed through these controls.
/** @import { Query } from "../app/api.js" */
/** @import { Context } from "../app/main.js" */
/** @import { UsageKey } from "../app/types.js" */
import { maySeeAllTenants, maySeeUsers } from "../app/permissions.js";
import { currentRoute } from "../app/routes.js";
import { addDays, dayOf, isDay, namedPeriod } from "../model/days.js";
import { fillIfChanged, h } from "./dom.js";
import { clip } from "./format.js";
import { button, checkField, select } from "./parts.js";
import { KEY_NAMES } from "./usage-parts.js";
import { userFilter } from "./user-filter.js";

/** @type {[string, string][]} */
const PERIODS = [
  ["1", "Today"],
  ["7", "Last 7 days"],
  ["30", "Last 30 days"],
  ["90", "Last 90 days"],
  ["month", "This month"],
  ["last-month", "Last month"],
];
/** @type {UsageKey[]} */
const FILTERS = ["user", "agent", "model"];
/** @type {UsageKey[]} */
const GROUPS = [...FILTERS, "day"];

/** @param {Context} context */
export function readSettings({ identity, feed }) {
  const { query } = currentRoute();
  const dates = [query.get("from"), query.get("to")].filter(isDay).sort();
  const named = PERIODS.find(([name]) => name === query.get("period"))?.[0] ?? "30";
  const period = dates.length === 2 ? { from: dates[0], to: dates[1] } : namedPeriod(named, dayOf(feed.now()));
  const ofAll = maySeeAllTenants(identity) && query.get("tenants") !== "own";
  const chosen = Object.fromEntries(FILTERS.map((key) => [key, query.get(key) || undefined]));
  const by = query.get("by")?.split(",") ?? (ofAll ? [] : [maySeeUsers(identity) && !chosen.user ? "user" : "agent"]);
  const groups = GROUPS.filter((key) => by.includes(key));
  return {
    periodName: dates.length === 2 ? "dates" : named,
    period,
    chosen,
    groups,
    order: groups.includes("day") ? {} : { orderBy: "tokens" },
    selection: { ofAll, filters: { ...chosen, since: period.from, until: addDays(period.to, 1) } },
  };
}

/** @param {Context} context @param {(changes: Query) => void} change */
export function usageControls(context, change) {
  const { identity, query } = context;
  const periods = select("Period", [...PERIODS, ["dates", "These dates"]], null, (period) =>
    period === "dates" ? chooseDates() : change({ period, from: "", to: "" }),
  );
  const [from, to] = ["First day", "Last day"].map((label) =>
    h("input", { type: "date", "aria-label": label, onchange: chooseDates }),
  );
  const boxes = GROUPS.map((value) => h("input", { type: "checkbox", value, onchange: chooseGroups }));
  const chips = h("div", "contents");
  function chooseDates() {
    if (isDay(from.value) && isDay(to.value)) change({ period: "", from: from.value, to: to.value });
  }
  function chooseGroups() {
    change({ by: boxes.flatMap(({ checked, value }) => (checked ? value : [])).join() || "none" });
  }
  const scope = select(
    "Tenants",
    [
      ["", "All tenants"],
      ["own", `Only ${identity.tenant}`],
    ],
    query.get("tenants") === "own" ? "own" : "",
    (tenants) => change({ tenants }),
  );
  const offered = boxes.filter(({ value }) => value !== "user" || maySeeUsers(identity));
  return {
    toolbar: h(
      "div",
      "toolbar",
      periods,
      h("div", "row", from, h("span", "faint", "to"), to),
      maySeeAllTenants(identity) && scope,
      maySeeUsers(identity) && userFilter(context, query.get("user"), (user) => change({ user })),
      chips,
    ),
    grouping: h(
      "div",
      { class: "row wrap grouping", role: "group", "aria-label": "Group by" },
      h("span", "faint", "Group by"),
      offered.map((box) => checkField(KEY_NAMES[/** @type {UsageKey} */ (box.value)], box)),
    ),
    /** @param {ReturnType<typeof readSettings>} settings */
    show({ periodName, period, groups, chosen }) {
      periods.value = periodName;
      if (![from, to].some((field) => field === document.activeElement))
        [from.value, to.value] = [period.from, period.to];
      for (const [index, box] of boxes.entries()) box.checked = groups.includes(GROUPS[index]);
      const chip = (/** @type {"agent" | "model"} */ key) =>
        chosen[key] && button("close", `${KEY_NAMES[key]}: ${clip(chosen[key], 30)}`, () => change({ [key]: "" }));
      fillIfChanged(chips, [chosen.agent, chosen.model], () => [chip("agent"), chip("model")]);
    },
  };
}
