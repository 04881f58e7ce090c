// How much of a limit is in use.
/** @import { Child } from "./dom.js" */
import { h } from "./dom.js";

/** @param {string} name @param {number} used @param {number | null} limit @param {(number: number) => string} format
 * @param {Child} [shown] What stands for `used`. */
export function gauge(name, used, limit, format, shown = format(used)) {
  const share = limit === null ? 0 : used >= limit ? 1 : used / limit;
  return h(
    "div",
    `gauge ${share >= 0.9 ? "full" : ""}`,
    h("span", "", name),
    h("span", "", h("strong", "", shown), h("span", "faint", limit === null ? " · no limit" : ` of ${format(limit)}`)),
    h("div", "track", h("i", { style: { width: `${100 * share}%` } })),
  );
}
