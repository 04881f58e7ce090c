// Sums of the usage ledger's rows.
/** @import { UsageCounts, UsageKey, UsageRow } from "../app/types.js" */

/** @typedef {Pick<UsageCounts, "totalTokens" | "unknownRuns">} TokenTotal */

/** @type {UsageCounts} */
export const NO_USAGE = {
  runs: 0,
  unknownRuns: 0,
  inputTokens: 0,
  outputTokens: 0,
  totalTokens: 0,
  cachedInputTokens: 0,
  cacheWriteInputTokens: 0,
  reasoningTokens: 0,
};

const FIELDS = /** @type {(keyof UsageCounts)[]} */ (Object.keys(NO_USAGE));

/** @param {UsageCounts[]} rows */
export function sumOf(rows) {
  const sum = { ...NO_USAGE };
  for (const row of rows) for (const field of FIELDS) sum[field] += row[field];
  return sum;
}

/** One row for each value of `key`, with the most tokens first. @param {UsageRow[]} rows @param {UsageKey} key @returns {UsageRow[]} */
export function sumBy(rows, key) {
  /** @type {Map<string | null | undefined, UsageCounts>} */
  const sums = new Map();
  for (const row of rows) sums.set(row[key], sumOf([sums.get(row[key]) ?? NO_USAGE, row]));
  const summed = [...sums].map(([value, sum]) => ({ ...sum, [key]: value }));
  return summed.sort((one, other) => other.totalTokens - one.totalTokens || other.runs - one.runs);
}

/** Whether there were runs, and all that is known of their tokens is that some were not reported. @param {TokenTotal} counts */
export const isUnknown = ({ unknownRuns, totalTokens }) => unknownRuns > 0 && totalTokens === 0;
