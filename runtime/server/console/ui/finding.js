// A finding: what the agent sent, what the hub made of it, and what to fix.
/** @import { Finding } from "../app/types.js" */
/** @import { Recording } from "../model/recording.js" */
import { runLink } from "../app/routes.js";
import { h } from "./dom.js";
import { eventType } from "./events.js";
import { icon } from "./icons.js";
import { section } from "./parts.js";

/** @param {Recording} recording @param {Finding} finding @param {number} seq */
function madeEvent(recording, { added }, seq) {
  const entry = recording.entryAt(seq);
  const link =
    entry && h("a", { href: runLink(recording.run, "events", { seq }) }, h("span", "seq", seq), eventType(entry.event));
  return link && h("li", "", link, added?.includes(seq) && h("span", "tag", "added"));
}

/** @param {Recording} recording @param {Finding} finding */
export function findingNote(recording, finding) {
  const { action, code, message, advice, sent, made } = finding;
  const events = made?.map((seq) => madeEvent(recording, finding, seq));
  return h(
    "div",
    `finding stack ${action === "refused" ? "bad" : "warn"}`,
    h("header", "row", icon("alert"), h("span", "", h("strong", "", `${action}: `), h("code", "", code))),
    message !== advice && h("p", "", message),
    sent !== undefined && section("The agent sent", h("pre", "", sent)),
    events &&
      section("The hub made of it", events.length ? h("ul", "", events) : h("p", "", "Nothing. It was dropped.")),
    section("What to fix", h("p", "", advice)),
  );
}
