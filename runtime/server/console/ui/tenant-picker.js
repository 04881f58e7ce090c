// How the operator goes from one tenant into another, and sees which one they are in.
/** @import { Identity, Tenant } from "../app/types.js" */
import { currentRoute, link, linkInto, tenantLink } from "../app/routes.js";
import { readTenants } from "../app/tenants.js";
import { showDialog } from "./dialog.js";
import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { icon } from "./icons.js";
import { messageOf, problemLine } from "./notices.js";

const MAX_SHOWN = 100;

/** The page that is open, less what belongs to this tenant: its ids and its filters. */
function samePage() {
  const [page] = currentRoute().segments;
  return link(page && !["playground", "tenants"].includes(page) ? [page] : []);
}

/** @param {Identity} identity */
export function pickTenant(identity) {
  /** @type {Tenant[] | undefined} */
  let tenants;
  const search = h("input", { type: "search", placeholder: "Find a tenant", "aria-label": "Find a tenant" });
  const list = h("nav", { class: "choices", "aria-label": "Tenants" });
  const problem = problemLine();
  const choice = (/** @type {Tenant} */ { name, suspended }) =>
    h(
      "a",
      {
        href: linkInto(name, samePage()),
        "aria-current": name === identity.tenant && "true",
        onclick: () => dialog.close(),
      },
      h("span", "name", name),
      suspended && h("span", "tag warn", "suspended"),
      name === identity.tenant && icon("check"),
    );
  function draw() {
    if (!tenants) return;
    const typed = search.value.trim().toLowerCase();
    const isExact = (/** @type {Tenant} */ { name }) => Number(name.toLowerCase() === typed);
    const found = tenants.filter(({ name }) => name.toLowerCase().includes(typed));
    found.sort((one, other) => isExact(other) - isExact(one));
    fill(
      list,
      found.slice(0, MAX_SHOWN).map(choice),
      found.length > MAX_SHOWN && h("p", "faint", `Type to find the other ${count(found.length - MAX_SHOWN)}.`),
      !found.length && h("p", "faint", "No tenant has such a name."),
    );
  }
  /** @param {KeyboardEvent} event */
  async function takeKey(event) {
    const step = Number(event.key === "ArrowDown") - Number(event.key === "ArrowUp");
    if (!step && !(event.key === "Enter" && event.target === search)) return;
    event.preventDefault();
    await loading;
    const stops = [search, ...list.querySelectorAll("a")];
    if (step) stops[stops.findIndex((stop) => stop === event.target) + step]?.focus();
    else stops[1]?.click();
  }
  const dialog = showDialog("Look into a tenant", [search, list, problem]);
  const loading = readTenants().then(
    (all) => ((tenants = all), draw()),
    (error) => (problem.textContent = messageOf(error)),
  );
  search.addEventListener("input", draw);
  dialog.addEventListener("keydown", takeKey);
}

/** @param {Identity} identity */
export function tenantPicker(identity) {
  const label = `Tenant: ${identity.tenant}`;
  return h(
    "button",
    {
      class: "button picker",
      title: label,
      "aria-label": label,
      "aria-haspopup": "dialog",
      onclick: () => pickTenant(identity),
    },
    icon("eye"),
    h("span", "name", identity.tenant),
    icon("down"),
  );
}

/** @param {Identity} identity */
export const visitNotice = ({ tenant }) =>
  h(
    "p",
    "banner visit",
    icon("eye"),
    h("span", "", "You are looking into ", h("a", { href: tenantLink(tenant) }, tenant), "."),
    h("a", { href: linkInto(undefined, "#/tenants") }, "Leave"),
  );
