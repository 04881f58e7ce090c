// Requests to the hub's documented API, as the signed-in caller.
/** @import { Input, Run, Snapshot, StoredEvent } from "./types.js" */
import { parseExactly } from "../model/json.js";

/** Where the hub's routes are, under whatever prefix. */
export const HUB = new URL("../../", import.meta.url);

/** How long to wait before something that has failed is tried again. */
export const RETRY_MS = 2000;

/** How many pages of a list are read at least, if they are short. */
const MIN_PAGES = 5;

/** Where the session's key is stored, which only this origin can read. Its other part is an HttpOnly cookie. */
const KEY = `runbus.session ${HUB.pathname}`;

/** The key with which this window signed in. It never acts with one that another window has stored since. */
let key = localStorage.getItem(KEY);

// Reloading leaves nothing of the earlier session on screen or in memory.
addEventListener("storage", () => localStorage.getItem(KEY) !== key && location.reload());

/** The tenant that the operator is looking into, if it is not their own. @type {string | undefined} */
let visited;

export const visitedTenant = () => visited;

/** Makes this window's requests those of another tenant, or with none the caller's own. @param {string} [tenant] */
export const visitTenant = (tenant) => void (visited = tenant);

/** Fires `ended` when the hub no longer takes the session. */
export const session = new EventTarget();

/** A refusal, or a hub that cannot be reached, which has the status 0. */
export class ApiError extends Error {
  /** @param {number} status @param {string} code @param {string} message */
  constructor(status, code, message) {
    super(message);
    this.status = status;
    this.code = code;
  }

  /** Whether the same request may work later. */
  get mayPass() {
    return [0, 408, 429].includes(this.status) || this.status >= 500;
  }

  /** Whether what was asked for does not exist, or no longer does. */
  get isGone() {
    return this.status === 404 || this.code === "unknown_position";
  }
}

/**
 * @typedef {Record<string, string | number | null | undefined>} Query
 * @typedef {{method?: string, query?: Query, json?: unknown, body?: BodyInit,
 *   headers?: Record<string, string>, signal?: AbortSignal, atHome?: boolean}} Options
 *   With `atHome`, a request is the caller's own even while they look into another tenant.
 */

/** @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {AbortSignal} [signal] @returns {never} */
function failAsUnreachable(signal) {
  signal?.throwIfAborted();
  throw new ApiError(0, "unreachable", "the hub cannot be reached");
}

/** @param {string} path @param {Options} [options] */
export async function request(path, { method, query = {}, json, body, headers, signal, atHome } = {}) {
  const sent = new Request(new URL(path + queryString(query), HUB), {
    method,
    signal,
    body: json === undefined ? body : JSON.stringify(json),
    cache: "no-store",
    headers: { ...callerHeaders(atHome), ...headers },
  });
  const response = await fetch(sent).catch(() => failAsUnreachable(signal));
  if (response.ok) return response;
  const isBySession = !path.startsWith("v1/session") && !headers?.Authorization;
  if (response.status === 401 && isBySession) session.dispatchEvent(new Event("ended"));
  const { error } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, error?.code, error?.message ?? `the hub answered ${response.status}`);
}

/** @param {string} path @param {Options} [options] */
export async function readText(path, options) {
  const response = await request(path, options);
  return response.text().catch(() => failAsUnreachable(options?.signal));
}

/** @param {string} path @param {Options} [options] @returns {Promise<any>} */
export const read = async (path, options) => parseExactly(await readText(path, options));

/** A token as it was pasted, without what may have come along. @param {string} pasted */
export function bareToken(pasted) {
  const token = pasted.trim().replace(/^bearer\s+/i, "");
  if (/[^ -~]/.test(token)) throw new Error("a token has only plain letters, digits and signs");
  return token;
}

/** @param {{token: string} | {code: string}} proof */
export async function signIn(proof) {
  const begun = await ("code" in proof
    ? read("v1/session/link", { method: "POST", json: proof, atHome: true })
    : read("v1/session", {
        method: "POST",
        headers: { Authorization: `Bearer ${bareToken(proof.token)}` },
        atHome: true,
      }));
  key = begun.key;
  localStorage.setItem(KEY, begun.key);
}

export const hasSession = () => key !== null;

/** Who makes a request, and for which tenant. @param {boolean} [atHome] @returns {Record<string, string>} */
export const callerHeaders = (atHome) => ({
  "X-Runbus-Session": key ?? "",
  ...(visited && !atHome && { "X-Runbus-As-Tenant": visited }),
});

/** The browser forgets the session whatever the hub answers. If that has not ended it, `ended` says so. */
export async function signOut() {
  const problem = await request("v1/session", { method: "DELETE", atHome: true }).then(
    () => undefined,
    (error) =>
      error.status === 401 ? undefined : `Signed out here, but the hub has not ended the session: ${error.message}`,
  );
  key = null;
  localStorage.removeItem(KEY);
  session.dispatchEvent(new CustomEvent("ended", { detail: problem }));
}

/** @param {string} threadId */
export const threadPath = (threadId) => `v1/threads/${encodeURIComponent(threadId)}`;

/** @param {{threadId: string, id: string}} run */
export const runPath = (run) => `${threadPath(run.threadId)}/runs/${encodeURIComponent(run.id)}`;

/**
 * Up to `count` entries of a list. Its pages can be short, so it may take several, and stop early.
 * @param {"threads" | "runs" | "approvals"} list @param {Query} query @param {number} count @param {AbortSignal} [signal]
 * @returns {Promise<{entries: any[], hasMore: boolean}>}
 */
export async function readList(list, query, count, signal) {
  const entries = [];
  let cursor = undefined;
  let pagesLeft = Math.max(MIN_PAGES, Math.ceil(count / 5));
  do {
    const page = await read(`v1/${list}`, { query: { ...query, cursor, limit: count - entries.length }, signal });
    entries.push(...page[list]);
    cursor = page.nextCursor;
  } while (cursor && entries.length < count && --pagesLeft);
  return { entries, hasMore: Boolean(cursor) };
}

/** A thread's newest thousand runs, oldest first. @param {string} threadId @param {AbortSignal} [signal] @returns {Promise<Run[]>} */
export const runsOf = async (threadId, signal) =>
  (await readList("runs", { threadId }, 1000, signal)).entries.reverse();

/** @param {{threadId: string, id: string}} run @param {number} after @param {number} limit @param {AbortSignal} [signal]
 * @returns {Promise<{events: StoredEvent[], nextAfter: number | null}>} */
export const readLog = (run, after, limit, signal) => read(`${runPath(run)}/log`, { query: { after, limit }, signal });

/** @param {Run} run @param {{seq?: number, last?: number, messageId?: string}} query @param {AbortSignal} [signal]
 * @returns {Promise<Snapshot>} */
export const readSnapshot = (run, query, signal) => read(`${runPath(run)}/snapshot`, { query, signal });

/** What a run was asked. A recorded run has that in its first event.
 * @param {{threadId: string, id: string}} run @param {AbortSignal} [signal] @returns {Promise<Input>} */
export async function readInput(run, signal) {
  const input = await read(`${runPath(run)}/input`, { signal });
  return input ?? (await readLog(run, 0, 1, signal)).events[0]?.event.input ?? {};
}

/** The agent in the record of a run that the operator made against a URL. */
export const URL_AGENT = "(url)";

/**
 * Starts a run, and gives its ids. `target` is a configured agent, or any endpoint.
 * @param {{agent: string} | {url: string, key: string}} target @param {string} threadId @param {Input} input
 */
export async function startRun(target, threadId, input) {
  const messages = input.messages?.filter((message) => message.role !== "activity");
  const json = { ...input, threadId, messages, protocolVersion: "1.0" };
  const response = await ("agent" in target
    ? request(`agents/${encodeURIComponent(target.agent)}`, { method: "POST", json })
    : request("v1/relay", {
        method: "POST",
        json,
        headers: { "X-Runbus-Upstream": target.url, "X-Runbus-Upstream-Key": target.key },
      }));
  // Pages show the run from the feed, so its own stream would only hold a connection.
  await response.body?.cancel();
  return { threadId, id: response.headers.get("Content-Location")?.split("/").at(-1) ?? "" };
}
