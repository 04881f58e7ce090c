// One user: their limits, how much of those they use, and their newest runs.
/** @import { Context } from "../app/main.js" */
/** @import { LimitName, User } from "../app/types.js" */
import { readList } from "../app/api.js";
import { maySeeAllTenants, maySeeUsers } from "../app/permissions.js";
import { link } from "../app/routes.js";
import { readUser } from "../app/tenants.js";
import { readUsage } from "../app/usage.js";
import { dayOf } from "../model/days.js";
import { sumOf } from "../model/usage.js";
import { fillIfChanged, h, showOnly } from "../ui/dom.js";
import { bytes, count, plural } from "../ui/format.js";
import { gauge } from "../ui/gauge.js";
import { icon } from "../ui/icons.js";
import { USER_LIMITS, limitFacts } from "../ui/limits.js";
import { button, facts, linkButton, pageHeader, panel } from "../ui/parts.js";
import { released } from "../ui/pointer.js";
import { runTable } from "../ui/run-table.js";
import { tokenGauge } from "../ui/usage-parts.js";
import { userActions } from "../ui/user-actions.js";

const RECENT_RUNS = 10;

/** Why the hub refuses the user's new runs, if it does. A refused run leaves no record to say so. @param {User} user */
function refusal({ blocked, tokensToday, storedBytes, effectiveLimits: { maxTokensPerDay, maxStoredBytes } }) {
  if (blocked) return "This user is blocked, so the hub refuses their requests.";
  if (storedBytes >= (maxStoredBytes ?? Infinity)) return "The storage limit is reached, so the hub refuses new runs.";
  if (tokensToday >= (maxTokensPerDay ?? Infinity))
    return "Today's tokens are used up, so the hub refuses new runs until midnight UTC.";
  return undefined;
}

/** @param {User} user @param {number} unknownRuns */
function standing(user, unknownRuns) {
  const { limits, effectiveLimits, tokensToday, storedBytes, threads } = user;
  const refused = refusal(user);
  const sourceOf = (/** @type {LimitName} */ name) =>
    typeof limits[name] === "number" ? "their own" : "as for each user";
  const inUse = [
    tokenGauge("Tokens today", { totalTokens: tokensToday, unknownRuns }, effectiveLimits.maxTokensPerDay, count),
    unknownRuns > 0 &&
      h("p", "faint", `The tokens of ${plural(unknownRuns, "run")} today are unknown, and do not count.`),
    gauge("Stored", storedBytes, effectiveLimits.maxStoredBytes ?? null, bytes),
    facts({ Threads: count(threads) }, "figures"),
  ];
  return [
    refused && h("p", "banner warn", icon("alert"), h("span", "", refused)),
    h(
      "div",
      "tiles",
      panel("In use", null, h("div", "gauges", inUse)),
      panel("Limits", null, limitFacts(USER_LIMITS, effectiveLimits, sourceOf)),
    ),
  ];
}

/** @param {Context} context */
export function userPage({ identity, feed, segments: [, name], signal, polled, setTitle }) {
  setTitle(name);
  const header = h("div");
  const figures = h("div", "stack");
  const recent = runTable();
  const runs = h("div", "sideways");
  const noRuns = h("p", "faint nothing", "This user has no runs.");
  const body = h("div", "page-body");
  const board = h("div", "stack", figures, panel("Recent runs", null, runs));
  const title = () => [
    maySeeUsers(identity) && [h("a", { href: "#/users" }, "Users"), icon("right")],
    h("span", "", name),
  ];
  const erased = () => (location.hash = "#/users");

  /** @type {() => void} */
  const refresh = polled(async () => {
    const [user, today, { entries }] = await Promise.all([
      readUser(name, signal),
      readUsage({ ofAll: false, filters: { user: name, since: dayOf(feed.now()) } }, [], {}, signal),
      readList("runs", { user: name }, RECENT_RUNS, signal),
    ]);
    await recent.show(entries, signal);
    await released();
    const { unknownRuns } = sumOf(today);
    fillIfChanged(header, [user.blocked, user.limits], () =>
      pageHeader(title(), userActions(identity, user, button, { changed: refresh, erased })),
    );
    fillIfChanged(figures, [user, unknownRuns], () => standing(user, unknownRuns));
    showOnly(runs, entries.length ? recent.element : noRuns);
    showOnly(body, board);
  });

  const ofUser = { user: maySeeUsers(identity) ? name : undefined };
  const links = h(
    "nav",
    { class: "toolbar", "aria-label": "Of this user" },
    linkButton("chat", "Threads", link(["threads"], ofUser)),
    linkButton("pulse", "Runs", link(["runs"], ofUser)),
    linkButton("alert", "Failed runs", link(["runs"], { ...ofUser, status: "failed" })),
    linkButton(
      "coins",
      "Usage",
      link(["usage"], { ...ofUser, tenants: maySeeAllTenants(identity) ? "own" : undefined }),
    ),
  );
  return h("div", "page", header, links, body);
}
