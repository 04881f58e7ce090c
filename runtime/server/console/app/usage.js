// Requests to the usage ledger.
/** @import { Query } from "./api.js" */
/** @import { UsageKey, UsageRow } from "./types.js" */
import { read, request } from "./api.js";

/**
 * Which runs to add up. With `ofAll`, the operator gets those of all tenants, in rows for each.
 * @typedef {{ofAll: boolean, filters: Query}} Selection
 */

/** The keys that the rows of a selection have. @param {Selection} selection @param {UsageKey[]} keys @returns {UsageKey[]} */
export const keysOf = ({ ofAll }, keys) => [...new Set(ofAll ? [/** @type {const} */ ("tenant"), ...keys] : keys)];

/** @param {Selection} selection @param {UsageKey[]} keys @param {Query} more */
const optionsFor = (selection, keys, more) => ({
  query: { ...selection.filters, groupBy: keysOf(selection, keys).join(), ...more },
  atHome: selection.ofAll,
});

/** @param {Selection} selection @param {UsageKey[]} keys @param {Query} more @param {AbortSignal} signal @returns {Promise<UsageRow[]>} */
export const readUsage = async (selection, keys, more, signal) =>
  (await read("v1/usage", { ...optionsFor(selection, keys, more), signal })).rows;

/** @param {Selection} selection @param {UsageKey[]} keys @param {Query} more */
export const readUsageAsCsv = async (selection, keys, more) =>
  (await request("v1/usage", optionsFor(selection, keys, { ...more, format: "csv" }))).blob();

/** What each tenant has used, by its name. @param {Query} filters @param {AbortSignal} signal */
export async function readUsageByTenant(filters, signal) {
  const rows = await readUsage({ ofAll: true, filters }, [], {}, signal);
  return new Map(rows.map((row) => [row.tenant, row]));
}
