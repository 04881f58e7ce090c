// JSON as a tree. What is closed is not built, so a value of any size opens at once.
/** @import { Child } from "./dom.js" */
import { isObject, parseJson } from "../model/json.js";
import { h } from "./dom.js";
import { count, plural } from "./format.js";

/** About how many lines are open at first. */
const OPEN_LINES = 150;
const PAGE_ENTRIES = 100;
const SHOWN_LETTERS = 3000;

/** Text, of which a long one shows only its start until asked. @param {string} text @param {string} kind */
export function longText(text, kind) {
  const element = h("span", kind, text.slice(0, SHOWN_LETTERS));
  const showAll = () => element.replaceChildren(text);
  if (text.length > SHOWN_LETTERS)
    element.append(h("button", { class: "more", onclick: showAll }, `all ${count(text.length)} characters`));
  return element;
}

/**
 * @param {unknown} root
 * @param {Map<string, boolean>} [choices] What the user has opened and closed, to share between trees.
 */
export function jsonTree(root, choices = new Map()) {
  let budget = OPEN_LINES;

  /** @param {string | undefined} key @param {unknown} value @param {string} path @returns {HTMLElement} */
  function node(key, value, path) {
    const name = key !== undefined && h("span", "key", h("bdi", "", key), ": ");
    if (typeof value === "string") return h("div", "", name, longText(`"${value}"`, "string"));
    if (!isObject(value)) return h("div", "", name, h("span", "literal", JSON.stringify(value)));
    const keys = Object.keys(value);
    const isList = Array.isArray(value);
    if (!keys.length) return h("div", "", name, h("span", "faint", isList ? "[]" : "{}"));

    const page = (/** @type {number} */ from) => {
      /** @type {HTMLElement[]} */
      const lines = keys.slice(from, from + PAGE_ENTRIES).map((inner) => node(inner, value[inner], `${path}/${inner}`));
      const rest = keys.length - from - PAGE_ENTRIES;
      const more = h(
        "button",
        { class: "more", onclick: () => more.replaceWith(...page(from + PAGE_ENTRIES)) },
        `${count(rest)} more`,
      );
      return rest > 0 ? [...lines, more] : lines;
    };
    const isOpen = key === undefined || (choices.get(path) ?? keys.length <= budget);
    budget -= isOpen ? keys.length : 0;
    const body = h("div", "nested", isOpen && page(0));
    if (key === undefined) return body;
    const toggle = () => {
      choices.set(path, !details.open);
      budget = OPEN_LINES;
      if (!body.firstChild) body.append(...page(0));
    };
    const size = h("span", "faint", isList ? `[${plural(keys.length, "item")}]` : `{${plural(keys.length, "key")}}`);
    const details = h("details", { open: isOpen }, h("summary", { onclick: toggle }, name, size), body);
    return details;
  }
  return h("div", "json", node(undefined, root, ""));
}

/** Arguments or a result: a tree if they are JSON, and otherwise their text. @param {unknown} value */
export function payload(value) {
  const parsed = typeof value === "string" ? parseJson(value) : value;
  return typeof value === "string" && !isObject(parsed) ? h("div", "json", longText(value, "plain")) : jsonTree(parsed);
}
