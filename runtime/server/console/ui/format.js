// Numbers, times and values as short text.
/** @import { Run } from "../app/types.js" */

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const shortDown = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumSignificantDigits: 3,
  roundingMode: "floor",
});

/** @param {number} number */
export const count = (number) => whole.format(number);

/** @param {number} number */
export const compact = (number) => short.format(Math.round(number * 100) / 100);

/** Like `compact`, but never more than the number. @param {number} number */
export const compactDown = (number) => shortDown.format(number);

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = milliseconds / 1000;
  if (seconds < 0.9995) return `${Math.round(milliseconds)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  const [total, units] =
    seconds < 3600 ? [Math.round(seconds), ["min", "s"]] : [Math.round(seconds / 60), ["h", "min"]];
  return `${Math.floor(total / 60)} ${units[0]} ${total % 60} ${units[1]}`;
}

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(size || 1) / 10));
  return `${Number((size / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {string} time */
export function ago(time) {
  const minutes = (Date.now() - Date.parse(time)) / 60_000;
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${Math.floor(minutes)} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
}

/** @param {string} text @param {number} length */
export const clip = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);

/** Text as it is, and any other value as JSON. @param {unknown} value */
export const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

/** An id that is a UUID by its end, which is the part that differs. @param {string} id */
export const shortId = (id) => (/^[0-9a-f-]{36}$/i.test(id) ? id.slice(-8) : id);

/** A name that any file system takes. @param {string} text */
export const fileName = (text) =>
  text
    .replace(/[^\p{L}\p{N}_-]+/gu, "-")
    .replace(/^-|-$/g, "")
    .slice(0, 60) || "thread";

/** @param {Run} run */
export function tokensOf(run) {
  const sum = (/** @type {"inputTokens" | "outputTokens"} */ field) =>
    run.usage.reduce((total, usage) => total + (usage[field] ?? 0), 0);
  return { input: sum("inputTokens"), output: sum("outputTokens") };
}

/** @param {Run} run */
export const runDuration = (run) => (run.endedAt ? duration(Date.parse(run.endedAt) - Date.parse(run.createdAt)) : "");

/** A run's tokens in words, or `false` if it reported none. @param {Run} run */
export function tokensInAndOut(run) {
  const { input, output } = tokensOf(run);
  return input + output > 0 && `${compact(input)} in · ${compact(output)} out`;
}

/** @param {string} time */
export const dateAndTime = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
