// The tool calls that a page is executing, so that it can give up those that the thread has gone past.
//
// CopilotKit sends no new message while one of its tools is waiting for a person. If that person
// answers in another tab, the wait would never end, and whatever they typed here would vanish.
import type { AbstractAgent, Message } from "@ag-ui/client";

interface Execution {
  agentId: string;
  toolCallId: string;
}

/** The part of CopilotKit that executes the page's tools. */
export interface ToolExecutor<Agent> {
  subscribe(subscriber: {
    onToolExecutionStart(execution: Execution): void;
    onToolExecutionEnd(execution: Execution): void;
  }): { unsubscribe(): void };
  stopAgent(parameters: { agent: Agent }): void;
}

type CallingAgent = Pick<AbstractAgent, "agentId" | "messages" | "abortRun">;

export class ExecutingCalls<Agent> {
  readonly #copilotkit: ToolExecutor<Agent>;
  readonly #agent: Agent & CallingAgent;
  readonly #ids = new Set<string>();
  readonly #subscription: { unsubscribe(): void };

  constructor(copilotkit: ToolExecutor<Agent>, agent: Agent & CallingAgent) {
    this.#copilotkit = copilotkit;
    this.#agent = agent;
    this.#subscription = copilotkit.subscribe({
      onToolExecutionStart: ({ agentId, toolCallId }) => {
        if (agentId === agent.agentId) this.#ids.add(toolCallId);
      },
      onToolExecutionEnd: ({ toolCallId }) => void this.#ids.delete(toolCallId),
    });
  }

  get hasOutdated(): boolean {
    return [...this.#ids].some((id) => !isOpen(id, this.#agent.messages));
  }

  /** Aborts the execution of every call, and leaves the hub's run alone. */
  abandon(): void {
    const agent = this.#agent;
    const { abortRun } = agent;
    this.#ids.clear();
    // `stopAgent` is the only way to do so, and its `abortRun` would stop another tab's run.
    agent.abortRun = () => {};
    this.#copilotkit.stopAgent({ agent });
    agent.abortRun = abortRun;
  }

  stopWatching(): void {
    this.#subscription.unsubscribe();
  }
}

/** Whether the call belongs to the newest turn, and has no result. */
function isOpen(callId: string, messages: readonly Message[]): boolean {
  const turn = messages.slice(messages.findLastIndex(({ role }) => role === "user") + 1);
  const calls = turn.flatMap((message) => (message.role === "assistant" ? (message.toolCalls ?? []) : []));
  const hasResult = turn.some((message) => message.role === "tool" && message.toolCallId === callId);
  return calls.some(({ id }) => id === callId) && !hasResult;
}
