// How pages learn that something has changed: the hub's feed, and a live run's stream.
/** @import { Figures, Run } from "./types.js" */
import { request, runPath } from "./api.js";

const RETRY_MS = 1000;

/** @param {number} milliseconds */
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Calls `attempt` until it says that it is done. A browser has six connections to a host, so a tab
 * that is hidden gives its streams up.
 * @param {AbortSignal} signal @param {(signal: AbortSignal) => Promise<boolean>} attempt
 */
async function keepOpen(signal, attempt) {
  while (!signal.aborted) {
    const turn = new AbortController();
    const either = AbortSignal.any([signal, turn.signal]);
    document.addEventListener("visibilitychange", () => turn.abort(), { signal: either });
    const isDone = !document.hidden && (await attempt(either).catch(() => false));
    turn.abort();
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
    const [before, wasConnected] = [this.figures, this.isConnected];
    const added = (figures.totals?.events ?? 0) - (before?.totals?.events ?? 0);
    this.eventsPerSecond = before && added > 0 ? (added * 1000) / (Date.parse(figures.at) - Date.parse(before.at)) : 0;
    [this.figures, this.isConnected] = [figures, true];
    this.dispatchEvent(new Event("figures"));
    if (figures.revision !== before?.revision || !wasConnected) this.dispatchEvent(new Event("change"));
  }
}

/**
 * Calls `notice` whenever `run` has events after `reached()`, and once more at its end. What they
 * are is read from the log, which has their times.
 * @param {Run} run @param {() => number} reached @param {() => void} notice @param {AbortSignal} signal
 */
export function followRun(run, reached, notice, signal) {
  keepOpen(signal, async (signal) => {
    await readText(await request(`${runPath(run)}/events`, { query: { after: reached() }, signal }), notice);
    notice();
    return true;
  });
}

/**
 * A function that runs `work`, one at a time and `gap` milliseconds apart. Calls that come meanwhile
 * make one more run, so the last call is never lost.
 * @param {() => Promise<void>} work @param {(error: unknown) => void} onError @param {number} [gap]
 */
export function coalesced(work, onError, gap = 0) {
  let [isRunning, isDue] = [false, false];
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
