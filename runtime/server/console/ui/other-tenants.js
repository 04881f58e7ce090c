// Tells an operator whose own tenant is empty which other tenants are not.
/** @import { Identity } from "../app/types.js" */
import { ApiError } from "../app/api.js";
import { maySeeAllTenants } from "../app/permissions.js";
import { linkInto } from "../app/routes.js";
import { readTenant, readTenants } from "../app/tenants.js";
import { readUsageByTenant } from "../app/usage.js";
import { fillIfChanged, h } from "./dom.js";
import { plural } from "./format.js";

/** What a tenant holds takes a request for each, so only those with the most runs in the ledger are asked. */
const MAX_ASKED = 8;
/** A ledger that has runs is costly to add up, so it is not read again for this long. */
const REST_MS = 60_000;

/** @param {Identity} identity @param {AbortSignal} signal */
async function readBusiest(identity, signal) {
  const [tenants, usage] = await Promise.all([readTenants(signal), readUsageByTenant({}, signal)]);
  const runsOf = (/** @type {string} */ name) => usage.get(name)?.runs ?? 0;
  const names = tenants.map(({ name }) => name).filter((name) => name !== identity.tenant);
  names.sort((one, other) => runsOf(other) - runsOf(one));
  /** One that has just been erased, or that a URL cannot name, is left out. @param {unknown} error */
  const skip = (error) => (error instanceof ApiError && !error.mayPass ? [] : Promise.reject(error));
  const asked = names.slice(0, MAX_ASKED).map(async (name) => readTenant(name, signal));
  return (await Promise.all(asked.map((reading) => reading.catch(skip)))).flat();
}

/** @param {Identity} identity @param {"runs" | "threads"} counted @param {string} place Where its links lead in each tenant. */
export function otherTenants(identity, counted, place) {
  const element = h("section", { class: "elsewhere", "aria-label": "Other tenants", hidden: true });
  let restsUntil = 0;
  /** @param {{name: string, held: number}} tenant */
  const choice = ({ name, held }) =>
    h(
      "a",
      { class: "button", href: linkInto(name, place), "data-row": true },
      h("span", "name", name),
      " ",
      h("span", "faint", plural(held, counted.slice(0, -1))),
    );
  return {
    element,
    /** @param {AbortSignal} signal */
    async load(signal) {
      if (!maySeeAllTenants(identity) || Date.now() < restsUntil) return;
      const tenants = (await readBusiest(identity, signal)).map(({ name, totals }) => ({
        name,
        held: totals[counted],
      }));
      const used = tenants.filter(({ held }) => held > 0);
      if (used.length) restsUntil = Date.now() + REST_MS;
      element.hidden = !used.length;
      fillIfChanged(element, used, () => [
        h(
          "p",
          "",
          h("strong", "", `Other tenants have ${counted}.`),
          ` This page shows only your own tenant, ${identity.tenant}.`,
        ),
        h("div", "row wrap", used.map(choice), h("a", { href: "#/tenants" }, "All tenants")),
      ]);
    },
  };
}
