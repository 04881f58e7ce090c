// The console's URLs. They are in the fragment, so ids never reach a server's log by being opened.
//
// The tenant that the operator looks into is in the query, before the fragment. So every link keeps
// it, and going to another tenant loads the console anew, with nothing left of the one before.
/** @import { Query } from "./api.js" */
import { queryString } from "./api.js";

export const OPERATORS_TENANT = "default";

/** @param {string[]} segments @param {Query} [query] */
export const link = (segments, query = {}) => `#/${segments.map(encodeURIComponent).join("/")}${queryString(query)}`;

/** @param {string} threadId @param {Query} [query] */
export const threadLink = (threadId, query) => link(["threads", threadId], query);

/** @param {{threadId: string, id: string}} run @param {string} [tab] @param {Query} [query] */
export const runLink = (run, tab = "timeline", query) => link(["threads", run.threadId, "runs", run.id, tab], query);

/** @param {string} user */
export const userLink = (user) => link(["users", user]);

/** @param {string} tenant */
export const tenantLink = (tenant) => link(["tenants", tenant]);

/** A link into a tenant, or with `undefined` into the caller's own. @param {string | undefined} tenant @param {string} [place] */
export const linkInto = (tenant, place = "#/") =>
  `${location.pathname}${queryString({ tenant: tenant === OPERATORS_TENANT ? undefined : tenant })}${place}`;

export const tenantInUrl = () => new URLSearchParams(location.search).get("tenant")?.trim() || undefined;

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
