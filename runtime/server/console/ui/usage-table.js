// The usage ledger's rows as a table, with every digit.
/** @import { UsageCounts, UsageKey, UsageRow } from "../app/types.js" */
/** @import { Narrowing } from "./usage-parts.js" */
import { isUnknown } from "../model/usage.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { table } from "./parts.js";
import { KEY_NAMES, keyLabel, tokenTotal } from "./usage-parts.js";

/** @type {[keyof UsageCounts, string][]} */
const PARTS = [
  ["inputTokens", "Input"],
  ["cachedInputTokens", "Cached"],
  ["outputTokens", "Output"],
  ["reasoningTokens", "Reasoning"],
];

/** @param {UsageCounts} counts */
const cells = (counts) => [
  h("td", "number", count(counts.runs)),
  h("td", "number", counts.unknownRuns ? count(counts.unknownRuns) : h("span", "faint", "–")),
  PARTS.map(([field]) => h("td", "number muted", isUnknown(counts) ? h("span", "faint", "–") : count(counts[field]))),
  h("td", "number", h("strong", "", tokenTotal(counts, count))),
];

/** @param {UsageKey[]} keys @param {UsageRow[]} rows @param {UsageCounts} total Of all rows, also those not shown. @param {Narrowing} narrowing */
export function usageTable(keys, rows, total, narrowing) {
  const line = (/** @type {UsageRow} */ row) => {
    const element = h(
      "tr",
      "",
      keys.map((key) => h("td", "name", keyLabel(row, key, narrowing))),
      cells(row),
    );
    element.querySelector("a")?.setAttribute("data-row", "");
    return element;
  };
  const columns = [
    ...keys.map((key) => KEY_NAMES[key]),
    "#Runs",
    "#Unknown runs",
    ...PARTS.map(([, name]) => `#${name}`),
    "#Tokens",
  ];
  const element = table(columns, h("tbody", "", rows.map(line)), "usage");
  if (keys.length)
    element.append(h("tfoot", "", h("tr", "", h("td", { colspan: keys.length }, "Total"), cells(total))));
  return element;
}
