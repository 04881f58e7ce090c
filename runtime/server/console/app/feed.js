// One window's end of the hub's feed: the caller's figures, and the threads and runs that it watches.
/** @import { ToWindow } from "./connection.js" */
/** @import { Figures, Target } from "./types.js" */
import { parseExactly } from "../model/json.js";
import { newId } from "../model/values.js";
import { ApiError, RETRY_MS, callerHeaders, session, visitedTenant } from "./api.js";
import { Connection } from "./connection.js";

const WORKER = new URL("feed-worker.js", import.meta.url).href;
const policy = /** @type {any} */ (globalThis).trustedTypes?.createPolicy("feed-worker", {
  createScriptURL: () => WORKER,
});

/**
 * @typedef {object} Watcher
 * @property {(message: any) => void} take
 * @property {(error?: ApiError) => void} report Told why the watch has failed, and again when it works.
 * @typedef {Watcher & {target: Target, signal: AbortSignal}} Watch
 */

/** In a browser with no shared workers, each window has a connection of its own. */
function openPort() {
  if ("SharedWorker" in globalThis) {
    const name = JSON.stringify(callerHeaders());
    return new SharedWorker(policy?.createScriptURL("") ?? WORKER, { type: "module", name }).port;
  }
  const { port1, port2 } = new MessageChannel();
  new Connection(callerHeaders()).add(port2);
  return port1;
}

/**
 * A browser has six connections to a host, and each tenant's feed takes one. So a window that looks
 * into another tenant lets go of the feed while it is hidden, and catches up when it is shown.
 */
const isResting = () => document.hidden && visitedTenant() !== undefined;

/** Fires `figures` each second and when the feed is lost, and `change` when lists should be read again. */
export class Feed extends EventTarget {
  /** @type {Figures | undefined} */
  figures;
  eventsPerSecond = 0;
  /** Why the feed is not open, while it is not. @type {ApiError | undefined} */
  loss;
  /** How far the hub's clock is ahead of the browser's. */
  #clockOffset = 0;
  #port = openPort();
  /** @type {Map<string, Watch>} */
  #watches = new Map();
  #signal;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    super();
    this.#signal = signal;
    const leave = () => this.#port.postMessage({ isLeaving: true });
    this.#port.onmessage = ({ data }) => signal.aborted || this.#take(data);
    signal.addEventListener("abort", leave);
    addEventListener("pagehide", leave, { signal });
    addEventListener("pageshow", ({ persisted }) => persisted && this.#renewWatches(), { signal });
    if (visitedTenant()) {
      document.addEventListener("visibilitychange", () => (isResting() ? leave() : this.#renewWatches()), { signal });
    }
    this.#sendWatches();
  }

  /** The time on the hub's clock. */
  now() {
    return Date.now() + this.#clockOffset;
  }

  /** Passes each message about `target` to `watcher`, exactly once. A watch that fails is tried again.
   * @param {Target} target @param {Watcher} watcher @param {AbortSignal} signal */
  watch(target, watcher, signal) {
    const watch = { ...watcher, target: { ...target }, signal };
    const remove = () => {
      for (const [key, other] of this.#watches) if (other === watch) this.#watches.delete(key);
      this.#sendWatches();
    };
    signal.addEventListener("abort", remove);
    this.#add(watch);
  }

  /** Counts as a viewer of a run until it ends, since an agent may stop when nobody watches.
   * @param {{threadId: string, id: string}} run */
  keepAlive({ threadId, id }) {
    this.watch({ threadId, runId: id, quiet: true }, { take() {}, report() {} }, this.#signal);
  }

  /** @param {Watch} watch */
  #add(watch) {
    if (watch.signal.aborted) return;
    this.#watches.set(newId(), watch);
    this.#sendWatches();
  }

  #sendWatches() {
    if (this.#signal.aborted || isResting()) return;
    this.#port.postMessage({ watches: [...this.#watches].map(([key, { target }]) => ({ ...target, key })) });
  }

  /** Under new keys, the watches go on from what this window has had, and older messages are ignored. */
  #renewWatches() {
    this.#watches = new Map([...this.#watches.values()].map((watch) => [newId(), watch]));
    this.#sendWatches();
  }

  /** @param {ToWindow} message */
  #take(message) {
    if ("key" in message) return this.#takeForWatch(message.key, message.json);
    if ("isDropped" in message) return this.#renewWatches();
    this.#sendWatches();
    if ("figures" in message) return this.#takeFigures(JSON.parse(message.figures));
    if (message.lost.status === 401) return void session.dispatchEvent(new Event("ended"));
    this.loss = new ApiError(message.lost.status, "feed_lost", message.lost.message);
    this.dispatchEvent(new Event("figures"));
  }

  /** @param {string} key @param {string} json */
  #takeForWatch(key, json) {
    const watch = this.#watches.get(key);
    if (!watch) return;
    const message = parseExactly(json);
    if (message.ended || message.error) this.#watches.delete(key);
    if (message.error) {
      const error = new ApiError(message.error.status, message.error.code, message.error.message);
      if (error.mayPass) setTimeout(() => this.#add(watch), RETRY_MS);
      return watch.report(error);
    }
    watch.target.after = message.after ?? watch.target.after;
    watch.report();
    if (!message.ended) watch.take(message);
  }

  /** @param {Figures} figures */
  #takeFigures(figures) {
    const before = this.figures;
    const wasLost = this.loss !== undefined;
    const elapsed = before ? Date.parse(figures.at) - Date.parse(before.at) : 0;
    const added = (figures.totals?.events ?? 0) - (before?.totals?.events ?? 0);
    // A feed that has just been opened again sends its figures early.
    if (elapsed > 500) this.eventsPerSecond = Math.max(0, (added * 1000) / elapsed);
    this.#clockOffset = Date.parse(figures.at) - Date.now();
    this.figures = figures;
    this.loss = undefined;
    this.dispatchEvent(new Event("figures"));
    if (figures.revision !== before?.revision || wasLost) this.dispatchEvent(new Event("change"));
  }
}
