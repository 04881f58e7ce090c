// What an interrupted run asked, and what became of that.
/** @import { Answer, Input, Interrupt, Run, ToolCall, Transcript } from "../app/types.js" */
import { read, readInput, readList, readSnapshot, startRun, threadPath } from "../app/api.js";
import { isObject } from "./values.js";

/** How many of the runs that follow are searched for the answer, and how many messages for a call. */
const NEARBY = 20;

/**
 * @typedef {object} Approval
 * @property {Run} run The run that asked.
 * @property {Interrupt[]} interrupts
 * @property {ToolCall[]} calls The calls that they name.
 * @property {"pending" | "answered" | "dropped"} state It is dropped if the thread went on without an answer.
 * @property {Answer[]} answers
 * @property {Run} [resumedBy]
 * @property {Run} [failed] While it is pending: a later run that failed, perhaps with an answer that never reached the agent.
 */

/** @param {Run} run @param {AbortSignal} signal @returns {Promise<Approval>} */
export async function readApproval(run, signal) {
  const [{ interrupts, messages }, since] = await Promise.all([
    readSnapshot(run, { last: NEARBY }, signal),
    readList("runs", { threadId: run.threadId, since: run.createdAt }, 1000, signal),
  ]);
  const ids = new Set(interrupts.map(({ id }) => id));
  const calls = messages
    .flatMap((message) => message.toolCalls ?? [])
    .filter((call) => interrupts.some(({ toolCallId }) => toolCallId === call.id));
  const asked = { run, interrupts, calls, answers: [] };
  /** @type {Run[]} */
  const later = since.entries
    .slice(
      0,
      since.entries.findIndex(({ id }) => id === run.id),
    )
    .filter(({ skipped }) => !skipped)
    .reverse();
  for (const resumedBy of later.slice(0, NEARBY)) {
    const answers = (await readInput(resumedBy, signal)).resume?.filter(({ interruptId }) => ids.has(interruptId));
    if (answers?.length) return { ...asked, state: "answered", answers, resumedBy };
  }
  // Only a run that finishes replaces what a thread is waiting for.
  if (later.some(({ status }) => status !== "failed")) return { ...asked, state: "dropped" };
  return { ...asked, state: "pending", failed: since.entries[0]?.error ? since.entries[0] : undefined };
}

/** A value that changes whenever an approval's card must be drawn again. @param {Approval} approval */
export function approvalSignature({ run, state, failed }) {
  return [run.id, state, failed?.id];
}

/** What a run was given that the next on its thread should have too. @param {Input} input */
export const carriedOver = ({ tools, context, forwardedProps }) => ({ tools, context, forwardedProps });

/** Resumes the thread with an answer to each of a run's interrupts. @param {Run & {agent: string}} run @param {Answer[]} resume */
export async function answer(run, resume) {
  /** @type {[Transcript, Input]} */
  const [{ messages, state }, input] = await Promise.all([read(threadPath(run.threadId)), readInput(run)]);
  await startRun({ agent: run.agent }, { ...carriedOver(input), threadId: run.threadId, messages, state, resume });
}

/** Whether an answer lets the agent go ahead. @param {Answer} answer */
export const isYes = ({ status, payload }) =>
  status === "resolved" && (isObject(payload) ? payload.approved : payload) !== false;
