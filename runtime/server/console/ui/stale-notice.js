// The banner that says that a page is not up to date, and why.
import { ApiError } from "../app/api.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { messageOf } from "./notices.js";

export function staleNotice() {
  /** @type {Map<object, unknown>} */
  const errors = new Map();
  const text = h("span");
  const element = h("p", { class: "banner warn stale", role: "alert", hidden: true }, icon("alert"), text);
  return {
    element,
    /** Without an `error`, the source works again. @param {object} source @param {unknown} [error] */
    report(source, error) {
      if (error) errors.set(source, error);
      else if (!errors.delete(source)) return;
      const [first] = errors.values();
      const isRetried = first instanceof ApiError && (first.mayPass || first.code === "feed_lost");
      const sentence = `This page is not up to date. ${messageOf(first)}.${isRetried ? " Trying again…" : ""}`;
      element.hidden = !first;
      if (text.textContent !== sentence) text.textContent = first ? sentence : "";
    },
  };
}
