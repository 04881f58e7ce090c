// A tenant's users, by name, with what they have stored and used today.
/** @import { Context } from "../app/main.js" */
/** @import { Identity, User } from "../app/types.js" */
import { saveInUrl, userLink } from "../app/routes.js";
import { readUsers } from "../app/tenants.js";
import { readUsage } from "../app/usage.js";
import { dayOf } from "../model/days.js";
import { h } from "../ui/dom.js";
import { bytes, clip, count } from "../ui/format.js";
import { gauge } from "../ui/gauge.js";
import { otherTenants } from "../ui/other-tenants.js";
import { pagedTable } from "../ui/paged-table.js";
import { empty, iconButton, linkButton, pageHeader, searchField } from "../ui/parts.js";
import { released } from "../ui/pointer.js";
import { tokenCell } from "../ui/usage-parts.js";
import { userActions } from "../ui/user-actions.js";

/** A user's record does not say how many of today's runs reported no tokens. The ledger does, at more cost. */
const LEDGER_GAP_MS = 10_000;
const MAX_LEDGER_ROWS = 100_000;

/** @typedef {User & {unknownRuns: number}} Listed */

/** @param {Identity} identity @param {Listed} entry @param {() => void} changed */
function row(identity, entry, changed) {
  const { user, blocked, limits, effectiveLimits, threads, storedBytes, tokensToday, unknownRuns } = entry;
  const { maxStoredBytes = null, maxTokensPerDay } = effectiveLimits;
  return h(
    "tr",
    "",
    h(
      "td",
      "main",
      h("a", { href: userLink(user), "data-row": true }, clip(user, 60)),
      blocked && h("span", "tag warn", "blocked"),
      Object.values(limits).some((limit) => limit !== null) && h("span", "tag", "own limits"),
    ),
    h("td", "number", count(threads)),
    h("td", "number", maxStoredBytes === null ? bytes(storedBytes) : gauge("", storedBytes, maxStoredBytes, bytes)),
    tokenCell({ totalTokens: tokensToday, unknownRuns }, maxTokensPerDay),
    h("td", "actions", userActions(identity, entry, iconButton, { changed, erased: changed })),
  );
}

/** @param {string} prefix */
const noMatch = (prefix) =>
  empty(
    "search",
    "No user's name begins so",
    "Letter case matters. A user can be limited or blocked before their first run.",
    linkButton("user", `Open “${clip(prefix, 24)}”`, userLink(prefix)),
  );

/** @param {Context} context */
export function usersPage({ identity, feed, query, signal, polled, setTitle }) {
  setTitle("Users");
  let prefix = query.get("name") ?? "";
  /** @type {{asked: string, users: User[], hasMore: boolean} | undefined} */
  let found;
  /** @type {Map<unknown, number> | undefined} */
  let unknownRuns;
  const elsewhere = otherTenants(identity, "runs", "#/users");
  const nothingYet = h(
    "div",
    "stack grow",
    elsewhere.element,
    empty("user", "No users yet", [
      "A user is the subject of a JWT, or is named in the header ",
      h("code", "", "X-Runbus-User"),
      ".",
    ]),
  );
  const list = pagedTable({
    columns: ["User", "#Threads", "#Stored", "#Tokens today", "#Actions"],
    kind: "users",
    row: (/** @type {Listed} */ entry) => row(identity, entry, () => refresh()),
    refresh: () => refresh(),
  });
  async function draw() {
    await released();
    if (!found || !unknownRuns) return;
    const listed = found.users.map((entry) => ({ ...entry, unknownRuns: unknownRuns?.get(entry.user) ?? 0 }));
    list.show(listed, found.asked ? noMatch(found.asked) : nothingYet, found.hasMore);
  }
  /** @type {() => void} */
  const refresh = polled(async () => {
    found = { asked: prefix, ...(await readUsers(prefix, list.size(), signal)) };
    if (!found.users.length && !found.asked) await elsewhere.load(signal);
    await draw();
  });
  polled(async () => {
    const today = { ofAll: false, filters: { since: dayOf(feed.now()) } };
    const rows = await readUsage(today, ["user"], { limit: MAX_LEDGER_ROWS }, signal);
    unknownRuns = new Map(rows.map((row) => [row.user, row.unknownRuns]));
    await draw();
  }, LEDGER_GAP_MS);
  const search = searchField("Find by the start of a name", prefix, (typed) => {
    saveInUrl({ name: (prefix = typed) });
    list.rewind();
    refresh();
  });
  return h("div", "page", pageHeader("Users"), h("div", "toolbar", search), h("div", "page-body", list.element));
}
