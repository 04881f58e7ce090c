// The console's URLs. They are in the fragment, so ids never reach a server's log by being opened.
/** @import { Query } from "./api.js" */
import { queryString } from "./api.js";

/** @param {string[]} segments @param {Query} [query] */
export const link = (segments, query = {}) => `#/${segments.map(encodeURIComponent).join("/")}${queryString(query)}`;

/** @param {string} threadId @param {Query} [query] */
export const threadLink = (threadId, query) => link(["threads", threadId], query);

/** @param {{threadId: string, id: string}} run @param {string} [tab] @param {Query} [query] */
export const runLink = (run, tab = "timeline", query) => link(["threads", run.threadId, "runs", run.id, tab], query);

export function currentRoute() {
  const [path, query] = location.hash.slice(1).split(/\?(.*)/s);
  const decoded = (/** @type {string} */ segment) =>
    new URLSearchParams(`s=${segment.replaceAll("+", "%2B")}`).get("s") ?? "";
  return { segments: path.split("/").filter(Boolean).map(decoded), query: new URLSearchParams(query) };
}

/** Writes a view's settings into its URL, without a step in the history. Empty ones are left out.
 * @param {Query} changes */
export function saveInUrl(changes) {
  const { segments, query } = currentRoute();
  const kept = Object.entries({ ...Object.fromEntries(query), ...changes }).filter(([, value]) => value !== "");
  history.replaceState(history.state, "", link(segments, Object.fromEntries(kept)));
}
