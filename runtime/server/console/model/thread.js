// A thread and its runs, kept up to date word by word.
/** @import { Context } from "../app/main.js" */
/** @import { Run, Thread, Transcript } from "../app/types.js" */
import { read, runsOf, threadPath } from "../app/api.js";
import { followRun } from "../app/live.js";
import { textOf } from "./values.js";

const GAP_MS = 60;

/** @typedef {{thread: Thread & Transcript, runs: Run[]}} ThreadState */

/** What to call a thread. @param {Thread & Partial<Transcript>} thread */
export function titleOf({ name, excerpt, messages, threadId }) {
  const opening = (/** @type {string} */ speaker) =>
    textOf(messages?.find(({ role, content }) => role === speaker && content)?.content).slice(0, 200);
  return [name, excerpt, opening("user"), opening("assistant")].find((title) => title?.trim()) ?? threadId;
}

/**
 * Calls `show` with the thread now, and whenever it changes. Gives a function that reads it again.
 * @param {Context} context @param {string} threadId @param {(state: ThreadState) => void} show
 */
export function watchThread({ live, signal }, threadId, show) {
  let followed = "";
  const refresh = live(async () => {
    // Runs first: the messages are then at least as new as a status that says they are complete.
    const runs = await runsOf(threadId, signal);
    const thread = await read(threadPath(threadId), { signal });
    if (runs.length) show({ runs, thread });
    const active = runs.find((run) => !run.endedAt);
    if (!active || active.id === followed) return;
    followed = active.id;
    followRun(active, () => active.lastSeq, refresh, signal);
  }, GAP_MS);
  return refresh;
}
