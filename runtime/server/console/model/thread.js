// A thread and its runs, kept up to date word by word.
/** @import { Sources } from "../app/sources.js" */
/** @import { AgUiEvent, Approval, Message, Run, SpanRecord, Thread } from "../app/types.js" */
import { read, runPath, runsOf } from "../app/api.js";
import { Conversation } from "./conversation.js";
import { textOf } from "./values.js";

/** Of a thread's runs that were stopped or failed, this many of the newest have their answers marked. */
const MAX_CUT_OFF = 50;

/**
 * @typedef {object} ThreadState
 * @property {Thread} thread
 * @property {Message[]} messages
 * @property {unknown} state
 * @property {Run[]} runs Oldest first. This is a new list whenever the thread's record has changed.
 * @property {Approval[]} approvals What it waits for, while no run is live.
 * @property {Map<string, Run>} cutOff The run that was stopped or failed, by the id of each of its messages and calls.
 */

/** What to call a thread. @param {Thread} thread @param {Message[]} [messages] */
export function titleOf({ name, excerpt, threadId }, messages = []) {
  const opening = (/** @type {string} */ speaker) =>
    textOf(messages.find(({ role, content }) => role === speaker && content)?.content).slice(0, 200);
  return [name, excerpt, opening("user"), opening("assistant")].find((title) => title?.trim()) ?? threadId;
}

/** @param {Run} run */
export const isActive = ({ status }) => status === "running" || status === "queued";

/** Calls `show` with the thread once it has been read, and whenever it changes.
 * @param {Sources} sources @param {string} threadId @param {(state: ThreadState) => void} show */
export function watchThread({ loader, watch, signal }, threadId, show) {
  const conversation = new Conversation();
  let hasSnapshot = false;
  /** @type {Thread | undefined} */
  let thread;
  /** @type {Pick<ThreadState, "runs" | "approvals">} */
  let lists = { runs: [], approvals: [] };
  /** @type {ThreadState["cutOff"]} */
  const cutOff = new Map();
  const traced = new Set();

  function showAll() {
    const { messages, state } = conversation;
    if (thread && hasSnapshot && lists.runs.length) show({ thread, messages, state, ...lists, cutOff });
  }

  const markCutOffAnswers = loader(async () => {
    const isCutOff = (/** @type {Run} */ { status }) => status === "cancelled" || status === "failed";
    for (const run of lists.runs.filter(isCutOff).slice(-MAX_CUT_OFF).reverse()) {
      if (traced.has(run.id) || run.skipped) continue;
      /** @type {{spans: SpanRecord[]}} */
      const { spans } = await read(`${runPath(run)}/trace`, { signal });
      traced.add(run.id);
      for (const { kind, id } of spans) if (["message", "reasoning", "tool"].includes(kind)) cutOff.set(id, run);
      showAll();
    }
  });

  const readRuns = loader(async () => {
    const runs = await runsOf(threadId, signal);
    const { approvals } = runs.some(isActive)
      ? { approvals: [] }
      : await read("v1/approvals", { query: { threadId }, signal });
    lists = { runs, approvals };
    showAll();
    markCutOffAnswers();
  });

  watch({ threadId }, (/** @type {{thread?: Thread, events?: AgUiEvent[]}} */ message) => {
    for (const event of message.events ?? []) conversation.apply(event);
    hasSnapshot ||= message.events !== undefined;
    thread = message.thread ?? thread;
    if (message.thread) readRuns();
    showAll();
  });
}
