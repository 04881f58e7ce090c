// Usage as charts: over the days of a period, and as a ranking by one key.
/** @import { UsageCounts, UsageKey, UsageRow } from "../app/types.js" */
/** @import { Period } from "../model/days.js" */
/** @import { Narrowing } from "./usage-parts.js" */
import { divide } from "../model/days.js";
import { isUnknown, sumBy, sumOf } from "../model/usage.js";
import { chart } from "./chart.js";
import { fillIfChanged, h } from "./dom.js";
import { compactDown, count, plural } from "./format.js";
import { keyLabel, tokenText, tokenTotal } from "./usage-parts.js";

/** In a longer period, a bar stands for several days. */
const MAX_BARS = 100;
export const RANKS = 6;

/** @param {UsageCounts} counts */
const inAndOut = (counts) =>
  isUnknown(counts)
    ? "no agent reported any"
    : `${compactDown(counts.inputTokens)} in · ${compactDown(counts.outputTokens)} out`;

/** @param {UsageCounts} counts */
const unreported = ({ unknownRuns }) => (unknownRuns ? `${count(unknownRuns)} with unknown tokens` : "");

export function dailyCharts() {
  const tokens = chart("Tokens by day", "reasoning", 100, ["in", "out"]);
  const runs = chart("Runs by day", "run", 5);
  return {
    elements: [tokens.element, runs.element],
    /** @param {UsageRow[]} rows @param {Period} period */
    show(rows, period) {
      const year = period.from.slice(0, 4) === period.to.slice(0, 4) ? undefined : "numeric";
      const calendar = new Intl.DateTimeFormat(undefined, { timeZone: "UTC", year, month: "short", day: "numeric" });
      const parts = divide(period, MAX_BARS);
      const days = sumBy(rows, "day");
      const sums = parts.map(({ from, to }) => sumOf(days.filter(({ day }) => day && from <= day && day <= to)));
      const total = sumOf(sums);
      const axis = {
        times: parts.map(({ from }) => calendar.format(Date.parse(from))),
        end: calendar.format(Date.parse(period.to)),
      };
      /** @param {number} index @param {string} note */
      const dated = (index, note) =>
        [calendar.formatRange(Date.parse(parts[index].from), Date.parse(parts[index].to)), note]
          .filter(Boolean)
          .join(" · ");
      tokens.show({
        ...axis,
        bars: sums.map((sum) => [sum.inputTokens, sum.totalTokens - sum.inputTokens]),
        readings: sums.map((sum, index) => [tokenText(sum, compactDown), dated(index, inAndOut(sum))]),
        figure: tokenText(total, compactDown),
        note: inAndOut(total),
      });
      runs.show({
        ...axis,
        bars: sums.map((sum) => [sum.runs - sum.unknownRuns, sum.unknownRuns]),
        readings: sums.map((sum, index) => [count(sum.runs), dated(index, unreported(sum))]),
        figure: count(total.runs),
        note: unreported(total),
      });
    },
  };
}

/** The few values of `key` that have used the most tokens. @param {UsageKey} key @param {Narrowing} narrowing */
export function ranking(key, narrowing) {
  const title = `Most tokens by ${key}`;
  const list = h("div");
  /** @param {UsageRow} row @param {number} most */
  const rank = (row, most) =>
    h(
      "li",
      "gauge",
      h(
        "span",
        "name",
        keyLabel(row, key, narrowing),
        key === "user" && row.tenant && h("span", "faint", ` · ${row.tenant}`),
      ),
      h("strong", { title: plural(row.runs, "run") }, tokenTotal(row, compactDown)),
      h("div", "track", h("i", { style: { width: `${(100 * row.totalTokens) / (most || 1)}%` } })),
    );
  return {
    element: h("section", { class: "panel chart ranking", "aria-label": title }, h("h2", "", title), list),
    /** @param {UsageRow[]} rows With the most tokens first. @param {unknown} selection What its links depend on. */
    show(rows, selection) {
      const top = rows.slice(0, RANKS);
      fillIfChanged(list, [top, selection], () =>
        h(
          "ol",
          "",
          top.map((row) => rank(row, top[0].totalTokens)),
        ),
      );
    },
  };
}
