// The layout of most tabs: a list, and beside it the item at the run's cursor.
/** @import { TabContext } from "../pages/run.js" */
/** @import { Child } from "./dom.js" */
import { lastIndexWhere } from "../model/values.js";
import { h, showOnly } from "./dom.js";
import { VirtualList } from "./list.js";
import { detailPane } from "./parts.js";

/**
 * @template Item
 * @param {TabContext} context
 * @param {object} options
 * @param {string} options.label
 * @param {number} options.rowHeight
 * @param {(item: Item) => Child} options.row
 * @param {(item: Item) => number} options.seqOf The event at which an item begins. Items come in that order.
 * @param {HTMLElement} options.nothing What stands in for an empty list.
 * @param {string} [options.kind]
 * @param {() => Item | undefined} [options.atCursor] The item that the cursor's event belongs to, if there is one.
 * @param {(item: Item) => number} [options.cursorFor] Where picking an item moves the cursor, if not to its beginning.
 * @param {(item: Item) => void} [options.onPick]
 */
export function listAndDetail({ recording, signal }, options) {
  const { label, rowHeight, row, seqOf, nothing, kind = "", atCursor, cursorFor = seqOf, onPick } = options;
  function onSelect(/** @type {Item} */ item) {
    onPick?.(item);
    recording.moveTo(cursorFor(item));
  }
  const list = new VirtualList({ label, rowHeight, row, signal, onSelect });
  const detail = detailPane();
  const split = h("div", `split ${kind}`, h("div", "pane", list.element), detail);
  const element = h("div", "contents");
  return {
    element,
    detail,
    /**
     * Gives the cursor's own item, or else the last that has begun there, or else the first.
     * @param {Item[]} items @param {"first" | "last"} [opensAt] Where an ended run is shown while it has no cursor.
     * @returns {Item | undefined}
     */
    show(items, opensAt = "first") {
      showOnly(element, items.length ? split : nothing);
      const isAtStart =
        opensAt === "first" && recording.cursor === undefined && !recording.isLive && list.selected <= 0;
      const { seq } = recording;
      const lastBegun = lastIndexWhere(items, (item) => seqOf(item) <= seq);
      const own = recording.cursor === undefined ? undefined : atCursor?.();
      const ofOwn = own === undefined || lastBegun < 0 ? -1 : items.lastIndexOf(own, lastBegun);
      const index = isAtStart ? 0 : Math.max(0, ofOwn < 0 ? lastBegun : ofOwn);
      const follows = recording.cursor === undefined && recording.isLive;
      list.setItems(items, follows);
      list.select(index, !follows);
      return items[index];
    },
  };
}
