// Small parts that many views have.
/** @import { Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/** @import { Status } from "../app/types.js" */
import { URL_AGENT } from "../app/api.js";
import { fill, h } from "./dom.js";
import { ago } from "./format.js";
import { icon } from "./icons.js";
import { toast } from "./notices.js";

/** @type {Status[]} */
export const STATUSES = ["running", "queued", "finished", "interrupted", "cancelled", "failed"];

/** @param {string} status @param {string} [label] */
export const badge = (status, label = status) => h("span", `badge ${status}`, label);

/** @param {string | null} agent */
export const agentName = (agent) => (agent === URL_AGENT ? "a URL" : (agent ?? "published"));

/** Runs what a button does, and says so if that fails. @param {() => unknown} act */
const reporting = (act) => () => new Promise((resolve) => resolve(act())).catch(toast);

/** @param {IconName} picture @param {Child} label @param {() => unknown} act @param {string} [kind] */
export const button = (picture, label, act, kind = "") =>
  h("button", { class: `button ${kind}`, type: "button", onclick: reporting(act) }, icon(picture), label);

/** @param {IconName} picture @param {string} label @param {() => unknown} act */
export const iconButton = (picture, label, act) =>
  h(
    "button",
    { class: "button bare", type: "button", title: label, "aria-label": label, onclick: reporting(act) },
    icon(picture),
  );

/** @param {IconName} picture @param {string} label @param {string} href @param {string} [kind] */
export const linkButton = (picture, label, href, kind = "") =>
  h("a", { class: `button ${kind}`, href }, icon(picture), label);

/** @param {() => string} text */
export function copyButton(text) {
  const element = iconButton("copy", "Copy", async () => {
    if (!isSecureContext) throw new Error("a browser lets a page copy only over HTTPS or on localhost");
    await navigator.clipboard.writeText(text());
    fill(element, icon("check"));
    setTimeout(() => fill(element, icon("copy")), 1500);
  });
  return element;
}

/** @param {string} text */
export const snippet = (text) =>
  h(
    "div",
    "snippet",
    h("pre", { tabindex: "0" }, text),
    copyButton(() => text),
  );

/** What stands where there is nothing yet: why, and what to do next.
 * @param {IconName} picture @param {string} title @param {Child} text @param {...Child} next */
export const empty = (picture, title, text, ...next) =>
  h("div", "empty", h("div", "emblem", icon(picture)), h("h2", "", title), h("p", "", text), next);

/** @param {string} label @param {[string, string][]} options Values and their names.
 * @param {string | null} value @param {(value: string) => void} change */
export function select(label, options, value, change) {
  const all = value && !options.some(([known]) => known === value) ? [...options, [value, value]] : options;
  const element = h(
    "select",
    { "aria-label": label, onchange: () => change(element.value) },
    all.map(([option, name]) => h("option", { value: option, selected: option === value }, name)),
  );
  return element;
}

/** One choice among a few, all in view.
 * @param {string} label @param {[string, string][]} options @param {string} value @param {(value: string) => void} change */
export function segmented(label, options, value, change) {
  const buttons = options.map(([option, name]) => {
    const choose = () => {
      for (const other of buttons) other.ariaPressed = String(other === own);
      change(option);
    };
    const own = h("button", { type: "button", "aria-pressed": String(option === value), onclick: choose }, name);
    return own;
  });
  return h("div", { class: "segmented", role: "group", "aria-label": label }, buttons);
}

/** @param {string} label @param {string | null} value @param {(text: string) => void} change */
export function searchField(label, value, change) {
  const input = h("input", {
    type: "search",
    dir: "auto",
    placeholder: label,
    "aria-label": label,
    "data-search": true,
    value: value ?? "",
  });
  input.addEventListener("input", () => change(input.value));
  return h("label", "search", icon("search"), input, h("kbd", "", "/"));
}

/** @param {Child} label @param {HTMLElement} control */
export const field = (label, control) => h("label", "field", h("span", "", label), control);

/** @param {Child} label @param {HTMLInputElement} box */
export const checkField = (label, box) => h("label", "check", box, h("span", "", label));

/** @param {string} legend @param {string} kind @param {...Child} children */
export const fieldGroup = (legend, kind, ...children) =>
  h("fieldset", "group", h("legend", "", legend), h("div", kind, children));

/** Names and values, less those that have no value. @param {Record<string, Child>} values @param {string} [kind] */
export const facts = (values, kind = "facts") =>
  h(
    "dl",
    kind,
    Object.entries(values).map(
      ([name, value]) => (value || value === 0) && h("div", "", h("dt", "", name), h("dd", "", value)),
    ),
  );

/** @param {Child} title @param {...Child} children */
export const section = (title, ...children) => h("section", "section", h("h3", "", title), children);

/** Where the selected item is shown. It scrolls, so it takes the focus. */
export const detailPane = () => h("div", { class: "detail", role: "region", "aria-label": "Details", tabindex: "0" });

/** @param {Child} title @param {Child} tools @param {...Child} children */
export const panel = (title, tools, ...children) =>
  h("section", "panel", h("header", "", h("h2", "", title), tools), children);

/** @param {Child} title @param {...Child} tools */
export const pageHeader = (title, ...tools) => h("header", "page-header", h("h1", "", title), h("div", "row", tools));

/** Columns whose name begins with `#` hold numbers. On a phone, its `kind` decides which are shown.
 * @param {string[]} columns @param {HTMLElement} body @param {string} kind */
export function table(columns, body, kind) {
  const heading = (/** @type {string} */ name) =>
    h("th", { class: name.startsWith("#") ? "number" : undefined }, name.replace("#", ""));
  return h("table", kind, h("thead", "", h("tr", "", columns.map(heading))), body);
}

/** @param {string} time */
export const when = (time) => h("time", { datetime: time, title: new Date(time).toLocaleString() }, ago(time));

setInterval(() => {
  for (const time of document.querySelectorAll("time")) time.textContent = ago(time.dateTime);
}, 15_000);
