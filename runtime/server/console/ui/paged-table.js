// A table that shows a page of rows at first, and more on request.
import { fillList, h, showOnly } from "./dom.js";
import { count } from "./format.js";
import { table } from "./parts.js";

const PAGE = 50;
const MAX_ROWS = 1000;

/**
 * @template Item
 * @param {object} options
 * @param {string[]} options.columns
 * @param {string} options.kind
 * @param {(item: Item) => HTMLElement} options.row
 * @param {() => void} options.refresh Called when more rows are wanted.
 */
export function pagedTable({ columns, kind, row, refresh }) {
  let size = PAGE;
  const body = h("tbody");
  const filled = h("div", "panel", table(columns, body, kind));
  const result = h("div", "contents");
  const more = h("button", { class: "button", hidden: true, onclick: () => ((size += PAGE), refresh()) }, "Show more");
  const capped = h(
    "p",
    { class: "faint", hidden: true },
    `These are the first ${count(MAX_ROWS)}. Search to find the others.`,
  );
  return {
    element: h("div", "stack grow centered", result, more, capped),
    size: () => size,
    /** Goes back to one page, for a new search. */
    rewind: () => void (size = PAGE),
    /** @param {Item[]} items @param {HTMLElement} nothing What stands for no items. @param {boolean} [hasMore] */
    show(items, nothing, hasMore = items.length > size) {
      fillList(body, items.slice(0, size), (item) => item, row);
      showOnly(result, items.length ? filled : nothing);
      more.hidden = !hasMore || size >= MAX_ROWS;
      capped.hidden = !hasMore || size < MAX_ROWS;
    },
  };
}
