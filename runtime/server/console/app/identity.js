// Who has signed in, and which tenant this window shows.
/** @import { Identity } from "./types.js" */
import { clip } from "../ui/format.js";
import { read, visitTenant } from "./api.js";
import { tenantInUrl } from "./routes.js";
import { readTenants } from "./tenants.js";

/** The URL names a tenant that the caller cannot look into. */
export class OutOfReach extends Error {
  /** @param {string} message @param {string} advice */
  constructor(message, advice) {
    super(message);
    this.advice = advice;
  }
}

/** Also makes the window's later requests those of the tenant in its URL. @returns {Promise<Identity>} */
export async function readIdentity() {
  visitTenant(undefined);
  const own = await read("v1/session");
  const tenant = tenantInUrl() ?? own.tenant;
  const isVisiting = tenant !== own.tenant;
  if (isVisiting) {
    if (!own.operator) {
      const advice = `You are signed in to ${own.tenant}, and only the operator can look into other tenants.`;
      throw new OutOfReach("This link is for another tenant", advice);
    }
    if (!(await readTenants()).some(({ name }) => name === tenant)) {
      throw new OutOfReach(
        "There is no such tenant",
        `The link names “${clip(tenant, 64)}”, which may have been erased.`,
      );
    }
    visitTenant(tenant);
  }
  const [identity, { agents }] = await Promise.all([isVisiting ? read("v1/session") : own, read("v1/agents")]);
  return { ...identity, operator: own.operator, isVisiting, agents };
}
