// Answering what an agent has asked.
/** @import { Feed } from "../app/feed.js" */
/** @import { Answer, Approval, Input, Interrupt, Transcript } from "../app/types.js" */
import { read, readInput, startRun, threadPath } from "../app/api.js";
import { isObject } from "./json.js";

/** The answers to a run's interrupts, or the one value that answers LangGraph's `on_interrupt`.
 * @typedef {{resume: Answer[]} | {command: unknown}} Reply */

/** A value that changes whenever an approval's card must be drawn again. @param {Approval} approval */
export function approvalSignature({ thread, askedBy, status, interrupts, answeredBy, failure }) {
  return [thread.threadId, askedBy, status, interrupts.map(({ id }) => id), answeredBy, failure && thread.updatedAt];
}

/** When an interrupt expires, or `NaN`. As in the hub, a time with no zone is UTC. @param {Interrupt} interrupt */
export const expiryOf = ({ expiresAt = "" }) =>
  Date.parse(/^[\d-]+[T ][\d:.]+$/.test(expiresAt) ? `${expiresAt}Z` : expiresAt);

/** What a run was given that the next on its thread should have too. An answer is for one run alone.
 * @param {Input} input */
export function carriedOver({ tools, context, forwardedProps }) {
  const isKept = (/** @type {[string, unknown]} */ [key]) => key.toLowerCase() !== "command";
  const props = isObject(forwardedProps) ? Object.fromEntries(Object.entries(forwardedProps).filter(isKept)) : {};
  return { tools, context, forwardedProps: props };
}

/** `input`, with a reply in it. @param {Input} input @param {Reply} reply @returns {Input} */
export function withReply(input, reply) {
  if ("resume" in reply) return { ...input, ...reply };
  const props = isObject(input.forwardedProps) ? input.forwardedProps : {};
  return { ...input, forwardedProps: { ...props, command: { resume: reply.command } } };
}

/** Resumes the thread with the agent that asked, and with what the asking run was given.
 * @param {Feed} feed @param {Approval & {agent: string}} approval @param {Reply} reply */
export async function answer(feed, { thread: { threadId }, agent, askedBy }, reply) {
  /** @type {[Transcript, Input]} */
  const [{ messages, state }, asked] = await Promise.all([
    read(threadPath(threadId)),
    askedBy ? readInput({ threadId, id: askedBy }) : {},
  ]);
  feed.keepAlive(await startRun({ agent }, threadId, withReply({ ...carriedOver(asked), messages, state }, reply)));
}
