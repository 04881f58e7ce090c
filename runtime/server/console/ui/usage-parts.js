// The names and the numbers of the usage ledger's rows.
/** @import { UsageKey, UsageRow } from "../app/types.js" */
/** @import { TokenTotal } from "../model/usage.js" */
import { isUnknown } from "../model/usage.js";
import { h } from "./dom.js";
import { compactDown, plural } from "./format.js";
import { gauge } from "./gauge.js";
import { agentName } from "./parts.js";

/** @type {Record<UsageKey, string>} */
export const KEY_NAMES = { tenant: "Tenant", user: "User", agent: "Agent", model: "Model", day: "Day" };

/** @type {Partial<Record<UsageKey, string>>} */
const NAMELESS = { user: "no user, or erased", agent: agentName(null), model: "not named" };

/** @typedef {(row: UsageRow, key: UsageKey) => string | undefined} Narrowing Gives the link to one value's usage, if it has one. */

/** @param {UsageRow} row @param {UsageKey} key @param {Narrowing} narrowing */
export function keyLabel(row, key, narrowing) {
  const value = row[key];
  if (!value) return h("em", "faint", NAMELESS[key]);
  const href = narrowing(row, key);
  return h(href ? "a" : "bdi", { href, title: value }, key === "agent" ? agentName(value) : value);
}

/** A total of tokens. Runs that reported none make it unknown, or a lower bound.
 * @param {TokenTotal} counts @param {(number: number) => string} format */
export const tokenText = (counts, format) =>
  isUnknown(counts) ? "unknown" : `${counts.unknownRuns ? "≥ " : ""}${format(counts.totalTokens)}`;

/** @param {TokenTotal} counts @param {(number: number) => string} format */
export const tokenTotal = (counts, format) =>
  h(
    "span",
    {
      class: isUnknown(counts) && "faint",
      title: counts.unknownRuns > 0 && `${plural(counts.unknownRuns, "run")} reported no tokens`,
    },
    tokenText(counts, format),
  );

/** A day's tokens, against their limit if there is one.
 * @param {string} name @param {TokenTotal} today @param {number | null | undefined} limit @param {(number: number) => string} format */
export const tokenGauge = (name, today, limit, format) =>
  gauge(name, today.totalTokens, limit ?? null, format, tokenTotal(today, format));

/** The same in a table's cell, which has no gauge without a limit. @param {TokenTotal} today @param {number | null | undefined} limit */
export const tokenCell = (today, limit) =>
  h(
    "td",
    "number",
    typeof limit === "number" ? tokenGauge("", today, limit, compactDown) : tokenTotal(today, compactDown),
  );
