// How pages learn that something has changed: the hub's feed, and a live run's stream.
/** @import { Figures, Run } from "./types.js" */
import { request, runPath } from "./api.js";

const RETRY_MS = 1000;

/** @param {number} milliseconds */
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Calls `attempt` until it says that it is done. A browser has six connections to a host, so a tab
 * that is hidden closes its streams.
 * @param {AbortSignal} signal @param {(signal: AbortSignal) => Promise<boolean>} attempt
 */
async function keepOpen(signal, attempt) {
  while (!signal.aborted) {
    const visibility = new AbortController();
    const either = AbortSignal.any([signal, visibility.signal]);
    document.addEventListener("visibilitychange", () => visibility.abort(), { signal: either });
    const isDone = !document.hidden && (await attempt(either).catch(() => false));
    visibility.abort();
    if (isDone) return;
    await pause(RETRY_MS);
  }
}

/** @param {Response} response @param {(text: string) => void} take */
async function readText(response, take) {
  await response.body?.pipeThrough(new TextDecoderStream()).pipeTo(new WritableStream({ write: take }));
}

/** The caller's figures. Fires `figures` each second, and `change` when lists should be read again. */
export class Feed extends EventTarget {
  /** @type {Figures | undefined} */
  figures;
  eventsPerSecond = 0;
  isConnected = true;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    super();
    keepOpen(signal, async (signal) => {
      let unread = "";
      const take = (/** @type {string} */ text) => {
        const frames = (unread + text).split("\n\n");
        unread = frames.pop() ?? "";
        for (const frame of frames) this.#take(JSON.parse(frame.slice("data: ".length)));
      };
      await request("v1/feed", { signal })
        .then((response) => readText(response, take))
        .catch(() => {});
      this.isConnected &&= signal.aborted;
      this.dispatchEvent(new Event("figures"));
      return false;
    });
  }

  /** @param {Figures} figures */
  #take(figures) {
    const before = this.figures;
    const wasConnected = this.isConnected;
    const added = (figures.totals?.events ?? 0) - (before?.totals?.events ?? 0);
    this.eventsPerSecond = before && added > 0 ? (added * 1000) / (Date.parse(figures.at) - Date.parse(before.at)) : 0;
    this.figures = figures;
    this.isConnected = true;
    this.dispatchEvent(new Event("figures"));
    if (figures.revision !== before?.revision || !wasConnected) this.dispatchEvent(new Event("change"));
  }
}

/**
 * Calls `onEvents` whenever `run` has events after `reached()`, and once more at its end. The caller
 * reads the events from the log, which also has their times.
 * @param {Run} run @param {() => number} reached @param {() => void} onEvents @param {AbortSignal} signal
 */
export function followRun(run, reached, onEvents, signal) {
  keepOpen(signal, async (signal) => {
    await readText(await request(`${runPath(run)}/events`, { query: { after: reached() }, signal }), onEvents);
    onEvents();
    return true;
  });
}

/**
 * A function that runs `work`, one at a time and `gap` milliseconds apart. Calls that come meanwhile
 * make one more run, so the last call is never lost.
 * @param {() => Promise<void>} work @param {(error: unknown) => void} onError @param {number} [gap]
 */
export function coalesced(work, onError, gap = 0) {
  let isRunning = false;
  let isDue = false;
  return async () => {
    isDue = true;
    if (isRunning) return;
    for (isRunning = true; isDue;) {
      isDue = false;
      await work().catch(onError);
      if (gap) await pause(gap);
    }
    isRunning = false;
  };
}
