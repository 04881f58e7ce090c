// Every tenant, the busiest first.
/** @import { Context } from "../app/main.js" */
/** @import { Tenant, UsageCounts } from "../app/types.js" */
import { linkInto, saveInUrl, tenantLink } from "../app/routes.js";
import { readTenants } from "../app/tenants.js";
import { readUsageByTenant } from "../app/usage.js";
import { dayOf, namedPeriod } from "../model/days.js";
import { NO_USAGE } from "../model/usage.js";
import { h } from "../ui/dom.js";
import { compactDown, count } from "../ui/format.js";
import { pagedTable } from "../ui/paged-table.js";
import { button, empty, linkButton, pageHeader, searchField } from "../ui/parts.js";
import { released } from "../ui/pointer.js";
import { addTenant } from "../ui/tenant-actions.js";
import { tokenCell, tokenTotal } from "../ui/usage-parts.js";

/** @typedef {Tenant & {lately: UsageCounts, today: UsageCounts}} Listed */

/** @param {Listed} tenant */
function row({ name, suspended, configured, maxTokensPerDay, lately, today }) {
  return h(
    "tr",
    "",
    h(
      "td",
      "main",
      h("a", { href: tenantLink(name), "data-row": true }, name),
      suspended && h("span", "tag warn", "suspended"),
      configured && h("span", "tag", "config file"),
    ),
    h("td", "number", count(lately.runs)),
    h("td", "number", tokenTotal(lately, compactDown)),
    tokenCell(today, maxTokensPerDay),
    h("td", "actions", linkButton("eye", "Look into", linkInto(name), "small")),
  );
}

/** @param {Context} context */
export function tenantsPage({ feed, query, signal, polled, setTitle }) {
  setTitle("Tenants");
  let words = query.get("search") ?? "";
  /** @type {Listed[] | undefined} */
  let tenants;
  const noMatch = empty("search", "No tenants match", "Try another part of the name.");
  const list = pagedTable({
    columns: ["Tenant", "#Runs, 30 days", "#Tokens, 30 days", "#Tokens today", "#Actions"],
    kind: "tenants",
    row,
    refresh: draw,
  });
  function draw() {
    if (tenants)
      list.show(
        tenants.filter(({ name }) => name.toLowerCase().includes(words.trim().toLowerCase())),
        noMatch,
      );
  }
  polled(async () => {
    const { from, to } = namedPeriod("30", dayOf(feed.now()));
    const [all, lately, today] = await Promise.all([
      readTenants(signal),
      readUsageByTenant({ since: from }, signal),
      readUsageByTenant({ since: to }, signal),
    ]);
    await released();
    tenants = all
      .map((tenant) => ({
        ...tenant,
        lately: lately.get(tenant.name) ?? NO_USAGE,
        today: today.get(tenant.name) ?? NO_USAGE,
      }))
      .sort((one, other) => other.lately.runs - one.lately.runs);
    draw();
  });
  const search = searchField("Search tenants", words, (typed) => {
    saveInUrl({ search: (words = typed) });
    list.rewind();
    draw();
  });
  return h(
    "div",
    "page",
    pageHeader("Tenants", button("plus", "Add a tenant", addTenant, "primary")),
    h("div", "toolbar", search),
    h("div", "page-body", list.element),
  );
}
