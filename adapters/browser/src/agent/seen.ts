// Which message of the hub's thread an agent has been shown last, for the header `X-Runbus-Seen`.
//
// The header makes the hub take an input as the whole path that the page means. So it is sent only
// for an agent that has held the thread from its first message.
import type { AgentSubscriber, Message, RunAgentInput } from "@ag-ui/client";

/** Stands for a thread that was empty. If another tab has begun it since, the hub then catches this one up. */
const NO_MESSAGE = "none";

interface Position {
  threadId: string;
  messageId?: string;
}

/** The agents are keys, and not owners of a field, because CopilotKit's agents are not ours. */
const positions = new WeakMap<object, Position>();

/** Notes that `agent` holds all that the hub has of the thread, which may be nothing. */
export function holdThread(agent: object, threadId: string): void {
  positions.set(agent, { threadId });
}

export function copyPosition(from: object, to: object): void {
  const position = positions.get(from);
  if (position) positions.set(to, position);
}

function advance({
  agent,
  input,
  messages,
}: {
  agent: object;
  input?: RunAgentInput;
  messages: readonly Message[];
}): void {
  // A change that comes with no input is the page's own, and the hub knows nothing of it.
  if (input && positions.get(agent)?.threadId === input.threadId)
    positions.set(agent, { threadId: input.threadId, messageId: messages.at(-1)?.id });
}

/** Keeps the position of each agent that it subscribes to. */
export const positionKeeper: AgentSubscriber = {
  onRunStartedEvent: advance,
  onMessagesSnapshotEvent: ({ agent, input }) => holdThread(agent, input.threadId),
  onMessagesChanged: advance,
};

/** The header for a run, or nothing if `input` is only a part of what the agent holds. */
export function seenHeader(agent: { messages: readonly Message[] }, input: RunAgentInput): Record<string, string> {
  const position = positions.get(agent);
  if (position?.threadId !== input.threadId) return {};
  const sent = new Set(input.messages.map(({ id }) => id));
  const isWhole = agent.messages.every(({ id, role }) => role === "activity" || sent.has(id));
  return isWhole ? { "X-Runbus-Seen": encodeURIComponent(position.messageId ?? NO_MESSAGE) } : {};
}
