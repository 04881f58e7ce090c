// A thread as it stood at any event of a run.
/** @import { Snapshot } from "../app/types.js" */
/** @import { Recording } from "./recording.js" */
import { readSnapshot } from "../app/api.js";
import { Conversation } from "./conversation.js";

/** To go further ahead than this, it is quicker to ask the hub. */
const MAX_EVENTS = 2000;
/** These events concern messages that a part of the thread may lack. */
const OF_WHOLE_THREAD = ["RUN_STARTED", "MESSAGES_SNAPSHOT"];

/**
 * Gives a function that reads the thread at an event. Playing or following a run costs no request,
 * since it applies the next events to what it has.
 * @param {Recording} recording @param {AbortSignal} signal
 */
export function rewinder(recording, signal) {
  /** @type {{seq: number, part: string, conversation: Conversation, leftOut: number} | undefined} */
  let held;

  /** @param {number} seq @param {{last?: number, messageId?: string}} part The messages that are wanted at least.
   * @returns {Promise<Snapshot>} */
  return async function at(seq, part) {
    const isNear = held && held.part === JSON.stringify(part) && seq >= held.seq && seq - held.seq <= MAX_EVENTS;
    const ahead = held && isNear ? recording.entriesBetween(held.seq, seq) : undefined;
    if (held && ahead?.every(({ event }) => !OF_WHOLE_THREAD.includes(event.type))) {
      for (const { event } of ahead) held.conversation.apply(event);
      held.seq = seq;
    } else {
      const snapshot = await readSnapshot(recording.run, { seq, ...part }, signal);
      const leftOut = snapshot.messageCount - snapshot.messages.length;
      held = { seq, part: JSON.stringify(part), conversation: new Conversation(snapshot), leftOut };
    }
    const { messages, state, interrupts } = held.conversation;
    return { seq, messages, state, interrupts, messageCount: held.leftOut + messages.length };
  };
}
