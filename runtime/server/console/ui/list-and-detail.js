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
 */
export function listAndDetail({ recording, signal }, { label, rowHeight, row, seqOf, nothing, kind = "" }) {
  const list = new VirtualList({ label, rowHeight, row, signal, onSelect: (item) => recording.moveTo(seqOf(item)) });
  const detail = detailPane();
  const split = h("div", `split ${kind}`, h("div", "pane", list.element), detail);
  const element = h("div", "contents");
  return {
    element,
    detail,
    /**
     * Gives the last item that has begun at the cursor, or else the first.
     * @param {Item[]} items @param {"first" | "last"} [opensAt] Where an ended run is shown while it has no cursor.
     * @returns {Item | undefined}
     */
    show(items, opensAt = "first") {
      showOnly(element, items.length ? split : nothing);
      const isAtStart =
        opensAt === "first" && recording.cursor === undefined && !recording.isLive && list.selected <= 0;
      const { seq } = recording;
      const index = isAtStart
        ? 0
        : Math.max(
            0,
            lastIndexWhere(items, (item) => seqOf(item) <= seq),
          );
      const follows = recording.cursor === undefined && recording.isLive;
      list.setItems(items, follows);
      list.select(index, !follows);
      return items[index];
    },
  };
}
