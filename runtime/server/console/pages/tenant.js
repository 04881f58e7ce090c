// One tenant: what it holds, its limits, and its secrets.
/** @import { Context } from "../app/main.js" */
/** @import { Tenant, Totals, UsageCounts } from "../app/types.js" */
import { OPERATORS_TENANT, link, linkInto } from "../app/routes.js";
import { readTenant } from "../app/tenants.js";
import { readUsageByTenant } from "../app/usage.js";
import { dayOf } from "../model/days.js";
import { NO_USAGE } from "../model/usage.js";
import { fillIfChanged, h } from "../ui/dom.js";
import { bytes, count, plural } from "../ui/format.js";
import { gauge } from "../ui/gauge.js";
import { icon } from "../ui/icons.js";
import { TENANT_LIMITS, USER_LIMITS, limitFacts } from "../ui/limits.js";
import { button, facts, linkButton, pageHeader, panel } from "../ui/parts.js";
import { released } from "../ui/pointer.js";
import { editSecrets, tenantActions } from "../ui/tenant-actions.js";
import { tokenGauge } from "../ui/usage-parts.js";

/** @param {Tenant} tenant */
const notices = ({ suspended, configured }) => [
  suspended &&
    h("p", "banner warn", icon("alert"), h("span", "", "This tenant is suspended, so the hub refuses its requests.")),
  configured &&
    h(
      "p",
      "banner other",
      icon("file"),
      h(
        "span",
        "",
        "The config file defines this tenant, so change its settings there. Its users and tokens can be managed here.",
      ),
    ),
];

/** @param {Tenant & {totals: Totals}} tenant @param {UsageCounts} today */
const inUse = ({ totals, maxTokensPerDay, maxStoredBytes }, today) =>
  h(
    "div",
    "gauges",
    tokenGauge("Tokens today", today, maxTokensPerDay, count),
    today.unknownRuns > 0 &&
      h("p", "faint", `The tokens of ${plural(today.unknownRuns, "run")} today are unknown, and do not count.`),
    gauge("Stored", totals.storedBytes, maxStoredBytes ?? null, bytes),
    facts({ Threads: count(totals.threads), Runs: count(totals.runs), Events: count(totals.events) }, "figures"),
  );

/** @param {Tenant} tenant @param {() => void} changed */
function access(tenant, changed) {
  const { agents, jwt, webhook, configured } = tenant;
  /** @param {"jwt" | "webhook"} setting @param {string} label */
  function secrets(setting, label) {
    const held = [tenant[setting]?.secret ?? []].flat().length;
    return h(
      "span",
      "row wrap",
      held ? plural(held, "secret") : h("span", "faint", "Not accepted"),
      !configured && button("key", label, () => editSecrets(tenant, setting, changed), "small"),
    );
  }
  return facts(
    {
      Agents: agents ? agents.join(", ") || "None" : "All",
      JWTs: jwt?.jwksUrl ?? secrets("jwt", jwt ? "Rotate JWT secrets" : "Set a JWT secret"),
      Webhook: webhook ? secrets("webhook", "Rotate webhook secrets") : h("span", "faint", "Not set"),
    },
    "facts settings",
  );
}

/** @param {Context} context */
export function tenantPage({ feed, segments: [, name], signal, polled, setTitle }) {
  setTitle(name);
  const header = h("div");
  const body = h("div", { class: "page-body spaced", tabindex: "0" });
  const title = () => [h("a", { href: "#/tenants" }, "Tenants"), icon("right"), h("span", "", name)];
  /** @type {() => void} */
  const refresh = polled(async () => {
    const [tenant, usage] = await Promise.all([
      readTenant(name, signal),
      readUsageByTenant({ tenant: name, since: dayOf(feed.now()) }, signal),
    ]);
    const today = usage.get(name) ?? NO_USAGE;
    await released();
    fillIfChanged(header, { ...tenant, totals: undefined }, () => pageHeader(title(), tenantActions(tenant, refresh)));
    fillIfChanged(body, [tenant, today], () => [
      notices(tenant),
      h(
        "div",
        "tiles",
        panel("In use", null, inUse(tenant, today)),
        panel("Access", null, access(tenant, refresh)),
        panel("Limits of the whole tenant", null, limitFacts(TENANT_LIMITS, tenant)),
        panel("Limits of each user", null, limitFacts(USER_LIMITS, tenant.eachUser)),
      ),
    ]);
  });
  const isOwn = name === OPERATORS_TENANT;
  const links = h(
    "nav",
    { class: "toolbar", "aria-label": "In this tenant" },
    linkButton("chart", "Overview", linkInto(name)),
    linkButton("pulse", "Runs", linkInto(name, "#/runs")),
    linkButton("coins", "Usage", linkInto(name, link(["usage"], { tenants: isOwn ? "own" : undefined }))),
    linkButton("user", "Users", linkInto(name, "#/users")),
    linkButton("key", "Tokens", linkInto(name, "#/tokens")),
  );
  return h("div", "page", header, links, body);
}
