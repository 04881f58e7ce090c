// What the person who has signed in may do. The console offers nothing else.
/** @import { Identity, Run } from "./types.js" */
import { URL_AGENT } from "./api.js";

/** @param {Identity} identity @param {...string} scopes */
const hasAny = (identity, ...scopes) => scopes.some((scope) => identity.scopes.includes(scope));

/** @param {Identity} identity */
export const mayChat = (identity) => hasAny(identity, "run");

/** @param {Identity} identity @param {string | null} agent */
export const mayRun = (identity, agent) =>
  mayChat(identity) && (agent === URL_AGENT ? identity.operator : identity.agents.some(({ name }) => name === agent));

/** @param {Identity} identity @param {Run} run */
export const mayStop = (identity, run) => hasAny(identity, "run") || (!run.agent && hasAny(identity, "publish"));

/** Renaming, archiving and deleting a thread, and switching its branch. @param {Identity} identity */
export const mayChangeThreads = (identity) => hasAny(identity, "run", "admin");

/** @param {Identity} identity */
export const mayImport = (identity) => hasAny(identity, "publish");

/** @param {Identity} identity */
export const mayDeleteProjects = (identity) => hasAny(identity, "admin");

/** Blocking, limiting and erasing users, and making and revoking tokens. @param {Identity} identity */
export const mayAdminister = (identity) => hasAny(identity, "admin");

/** An end user reaches only what is their own. @param {Identity} identity */
export const maySeeUsers = (identity) => identity.user === null;

/** Tokens and usage, which the operator sees across tenants unless they look into one. @param {Identity} identity */
export const maySeeAllTenants = (identity) => identity.operator && !identity.isVisiting;
