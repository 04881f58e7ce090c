// Requests about tenants, which only the operator may make, and about a tenant's users.
/** @import { Options } from "./api.js" */
/** @import { Tenant, Totals, User } from "./types.js" */
import { ApiError, readText, request } from "./api.js";

/** Limits are calculated with, so one that is too long for a number is rounded.
 * @param {string} path @param {Options} options */
const readRounded = async (path, options) => JSON.parse(await readText(path, options));

/** @param {"tenants" | "users"} list @param {string} name */
function pathOf(list, name) {
  // A browser would take these for steps in the path, however they are spelt, and ask for another route.
  if (name === "." || name === "..")
    throw new ApiError(400, "invalid", `a browser cannot put the name “${name}” into a URL`);
  return `v1/${list}/${encodeURIComponent(name)}`;
}

/** @param {AbortSignal} [signal] @returns {Promise<Tenant[]>} */
export async function readTenants(signal) {
  /** @type {{tenants: Tenant[]}} */
  const { tenants } = await readRounded("v1/tenants", { signal, atHome: true });
  return tenants.sort((one, other) => one.name.localeCompare(other.name));
}

/** @param {string} name @param {AbortSignal} [signal] @returns {Promise<Tenant & {totals: Totals}>} */
export const readTenant = (name, signal) => readRounded(pathOf("tenants", name), { signal, atHome: true });

/** @param {"PUT" | "PATCH" | "DELETE"} method @param {string} name @param {object} [json] */
export const changeTenant = (method, name, json) => request(pathOf("tenants", name), { method, json, atHome: true });

/** @param {string} name @param {AbortSignal} signal @returns {Promise<User>} */
export const readUser = (name, signal) => readRounded(pathOf("users", name), { signal });

/** @param {string} name @param {object} json */
export const changeUser = (name, json) => request(pathOf("users", name), { method: "PATCH", json });

/** @param {string} name @returns {Promise<{threads: number, agentThreads: {agent: string, threadId: string}[]}>} */
export const eraseUser = (name) => readRounded(pathOf("users", name), { method: "DELETE" });

/** A text that sorts just before `text`. @param {string} text */
function justBefore(text) {
  const points = [...text].map((letter) => letter.codePointAt(0) ?? 0);
  const last = points.pop();
  return String.fromCodePoint(...points, ...(last ? [last - 1, 0x10ffff] : []));
}

/** The first `limit` users whose names begin with `prefix`. @param {string} prefix @param {number} limit @param {AbortSignal} signal */
export async function readUsers(prefix, limit, signal) {
  const page = await readRounded("v1/users", { query: { cursor: justBefore(prefix), limit }, signal });
  const users = /** @type {User[]} */ (page.users).filter(({ user }) => user.startsWith(prefix));
  return { users, hasMore: Boolean(page.nextCursor?.startsWith(prefix)) };
}
