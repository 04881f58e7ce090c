// The pages that the console offers, and to whom.
/** @import { Identity } from "./types.js" */
/** @import { IconName } from "../ui/icons.js" */
import { mayAdminister, mayChat, maySeeUsers } from "./permissions.js";

/** Each is reached by `g` and its `key`.
 * @type {{path: string, picture: IconName, name: string, key: string, isFor?: (identity: Identity) => boolean}[]} */
const PAGES = [
  { path: "", picture: "chart", name: "Overview", key: "o" },
  { path: "threads", picture: "chat", name: "Threads", key: "t" },
  { path: "runs", picture: "pulse", name: "Runs", key: "r" },
  { path: "approvals", picture: "shield", name: "Approvals", key: "a" },
  { path: "playground", picture: "flask", name: "Playground", key: "p", isFor: mayChat },
  { path: "usage", picture: "coins", name: "Usage", key: "u" },
  { path: "users", picture: "user", name: "Users", key: "s", isFor: maySeeUsers },
  { path: "tokens", picture: "key", name: "Tokens", key: "k", isFor: mayAdminister },
  { path: "tenants", picture: "building", name: "Tenants", key: "n", isFor: ({ operator }) => operator },
];

/** @param {Identity} identity */
export const pagesFor = (identity) => PAGES.filter(({ isFor }) => isFor?.(identity) ?? true);

/** The playground says itself what it needs, and an end user has a page of their own.
 * @param {Identity} identity @param {string[]} segments */
export function mayOpen(identity, [first = "", id]) {
  if (first === "playground" || (first === "users" && id === identity.user)) return true;
  return PAGES.find(({ path }) => path === first)?.isFor?.(identity) ?? true;
}
