// Keys that work on every page, and the list of all keys.
/** @import { Identity } from "./types.js" */
import { showDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { pickTenant } from "../ui/tenant-picker.js";
import { pagesFor } from "./navigation.js";

const HELP = [
  ["/", "Search, filter or write"],
  ["j k", "Next or previous row; also the arrow keys"],
  ["[ ]", "Previous or next view of a run"],
  [", .", "Previous or next run of the thread"],
  ["Space", "Play or pause a replay"],
  ["← →", "Step through a replay, a timeline or a chart"],
  ["+ − 0", "Zoom the timeline in, out, or to fit"],
  ["Esc", "Leave a field, or close a dialog"],
];

/**
 * Calls `act` for each key that is not being typed into a field. `act` returns whether it handled the key.
 * @param {(key: string, event: KeyboardEvent) => unknown} act @param {AbortSignal} signal
 */
export function onKey(act, signal) {
  const listener = (/** @type {KeyboardEvent} */ event) => {
    const target = /** @type {Element} */ (event.target);
    const isTyping = target.closest("textarea, select, dialog, input:not([type=range], [type=checkbox])");
    // Some layouts need Alt or AltGr for brackets. Alt with an arrow is the browser's.
    const isCommand = event.metaKey || (event.altKey ? event.key.length > 1 : event.ctrlKey);
    if (!isTyping && !isCommand && !event.defaultPrevented && act(event.key, event)) event.preventDefault();
  };
  addEventListener("keydown", listener, { signal });
}

/** @param {Identity} identity */
export function showKeys(identity) {
  const row = (/** @type {string[]} */ [keys, meaning]) => [
    h(
      "dt",
      "",
      keys.split(" ").map((key) => h("kbd", "", key)),
    ),
    h("dd", "", meaning),
  ];
  const places = pagesFor(identity).map(({ key, name }) => [`g ${key}`, name]);
  if (identity.operator) places.push(["g i", "Look into a tenant"]);
  showDialog("Keyboard", h("dl", "keys", [...places, ...HELP].map(row)));
}

/** Moves through the page's rows. A long list has its own keys, once it has the focus. @param {number} step */
function moveRow(step) {
  const rows = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("main [data-row]")]);
  const at = rows.findIndex((row) => (row.closest("tr") ?? row).contains(document.activeElement));
  rows[Math.max(0, Math.min(rows.length - 1, at + step))]?.focus();
  return rows.length > 0;
}

/** @param {Identity} identity @param {AbortSignal} signal */
export function bindKeys(identity, signal) {
  let previous = "";
  onKey((key, event) => {
    const isGoing = previous === "g";
    const page = isGoing && pagesFor(identity).find((one) => one.key === key);
    const isInTable = /** @type {Element} */ (event.target).closest("tbody");
    previous = key;
    if (page) location.hash = `#/${page.path}`;
    else if (isGoing && key === "i" && identity.operator) pickTenant(identity);
    else if (key === "?") showKeys(identity);
    else if (key === "/") /** @type {HTMLElement | null} */ (document.querySelector("[data-search]"))?.focus();
    else if (key === "j" || (key === "ArrowDown" && isInTable)) return moveRow(1);
    else if (key === "k" || (key === "ArrowUp" && isInTable)) return moveRow(-1);
    else return false;
    return true;
  }, signal);
  const leaveField = (/** @type {KeyboardEvent} */ { key, target }) => {
    const field = /** @type {HTMLElement} */ (target);
    if (key === "Escape" && field.matches("main :is(input, textarea)")) field.blur();
  };
  addEventListener("keydown", leaveField, { signal });
}
