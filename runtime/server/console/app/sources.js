// How a view gets its data. Whatever fails says so, and is tried again.
/** @import { Feed } from "./feed.js" */
/** @import { Target } from "./types.js" */
import { ApiError, RETRY_MS } from "./api.js";

/**
 * @typedef {(source: object, error?: unknown) => void} Report Says that a source has failed, or works again.
 * @typedef {ReturnType<typeof sources>} Sources
 */

const POLL_MS = 10_000;
const POLL_GAP_MS = 2000;

/** @param {number} milliseconds */
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** @param {Feed} feed @param {Report} report @param {AbortSignal} signal Aborted when the view is left. */
export function sources(feed, report, signal) {
  /** A function that reports on one source, for as long as the view is there. */
  function reporter() {
    const source = {};
    signal.addEventListener("abort", () => report(source));
    return (/** @type {unknown} */ error = undefined) => signal.aborted || report(source, error);
  }

  /**
   * A function that runs `load`, one at a time and `gap` milliseconds apart. Calls that come meanwhile
   * make one more run, so the last call is never lost.
   * @param {() => Promise<unknown>} load @param {number} [gap]
   */
  function loader(load, gap = 0) {
    const tell = reporter();
    let isRunning = false;
    let isDue = false;
    async function attempt() {
      try {
        await load();
        tell();
        return gap;
      } catch (error) {
        if (signal.aborted) return 0;
        tell(error);
        if (!(error instanceof ApiError)) reportError(error);
        else if (error.mayPass) isDue = true;
        return isDue ? RETRY_MS : 0;
      }
    }
    return async () => {
      isDue = true;
      if (isRunning) return;
      for (isRunning = true; isDue && !signal.aborted;) {
        isDue = false;
        const wait = await attempt();
        if (wait) await pause(wait);
      }
      isRunning = false;
    };
  }

  /** Runs `load` now, and whenever the feed reports a change. A hidden window waits until it is shown.
   * @param {() => Promise<unknown>} load @param {number} [gap] */
  function live(load, gap) {
    const refresh = loader(load, gap);
    const refreshIfShown = () => document.hidden || refresh();
    feed.addEventListener("change", refreshIfShown, { signal });
    document.addEventListener("visibilitychange", refreshIfShown, { signal });
    refresh();
    return refresh;
  }

  /** Like `live`, and also on a timer. It is for what the feed does not report, such as settings and other tenants.
   * The function that it gives is for what the user does, and does not wait for the `gap`.
   * @param {() => Promise<unknown>} load @param {number} [gap] */
  function polled(load, gap = POLL_GAP_MS) {
    const refresh = loader(load);
    const refreshSoon = live(refresh, gap);
    const timer = setInterval(() => !feed.loss && !document.hidden && refreshSoon(), POLL_MS);
    signal.addEventListener("abort", () => clearInterval(timer));
    return refresh;
  }

  return {
    signal,
    loader,
    live,
    polled,
    /** Runs `load` until it has worked once. @param {() => Promise<unknown>} load */
    once: (load) => void loader(load)(),
    /** @param {Target} target @param {(message: any) => void} take @param {AbortSignal} [until] */
    watch(target, take, until = signal) {
      feed.watch(target, { take, report: reporter() }, AbortSignal.any([signal, until]));
    },
  };
}
