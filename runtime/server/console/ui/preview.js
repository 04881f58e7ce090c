// A payload laid out as a plain interface might show it: fields, lists and cards.
/** @import { Child } from "./dom.js" */
import { isObject } from "../model/json.js";
import { h } from "./dom.js";
import { asText, clip, count } from "./format.js";

const MAX_VALUES = 300;
const TITLES = ["title", "name", "label", "description", "text"];

/** @param {string} key */
const words = (key) =>
  key
    .replace(/([a-z])([A-Z])/g, "$1 $2")
    .replaceAll("_", " ")
    .toLowerCase();

/** @param {string} status */
function toneOf(status) {
  if (/^(done|complete|success|finished)/i.test(status)) return "finished";
  if (/^(fail|error)/i.test(status)) return "failed";
  return /progress|running|active/i.test(status) ? "running" : "queued";
}

/** @param {unknown} root */
export function preview(root) {
  let budget = MAX_VALUES;

  /** @template T @param {T[]} items @param {(item: T) => Child} render */
  function some(items, render) {
    const shown = [];
    while (shown.length < items.length && budget-- > 0) shown.push(render(items[shown.length]));
    return [shown, shown.length < items.length && h("p", "faint", `and ${count(items.length - shown.length)} more`)];
  }

  /** @param {unknown} value @returns {Child} */
  function layout(value) {
    if (Array.isArray(value))
      return h(
        "ul",
        "",
        some(value, (item) => h("li", "", layout(item))),
      );
    if (!isObject(value)) return clip(asText(value), 2000);
    const title = TITLES.find((key) => typeof value[key] === "string");
    const status = typeof value.status === "string" && clip(value.status, 40);
    const rest = Object.entries(value).filter(([key]) => key !== title && !(status && key === "status"));
    return [
      (title || status) &&
        h(
          "div",
          "title",
          h("span", "", title && layout(value[title])),
          status && h("span", `badge ${toneOf(status)}`, words(status)),
        ),
      rest.length > 0 &&
        h(
          "dl",
          "",
          some(rest, ([key, inner]) =>
            h("div", isObject(inner) ? "wide" : "", h("dt", "", words(key)), h("dd", "", layout(inner))),
          ),
        ),
    ];
  }
  return h("div", "preview", layout(root));
}
