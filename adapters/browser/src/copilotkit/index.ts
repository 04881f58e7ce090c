// The entry point `/copilotkit`. It imports nothing of CopilotKit, and names only what it uses of it.
import type { BaseEvent, HttpAgent, RunAgentInput } from "@ag-ui/client";
import type { Observable } from "rxjs";
import { type HubConnection, mergeHeaders, type ReconnectOptions, withDefaults } from "../agent/connection.js";
import { readRun } from "../agent/run-reader.js";
import { positionKeeper, seenHeader } from "../agent/seen.js";
import { type FollowOptions, ThreadFollower } from "../agent/thread-follower.js";
import { ExecutingCalls, type ToolExecutor } from "./executing-calls.js";

export type KeepLiveOptions = ReconnectOptions & FollowOptions;

/** What `useCopilotKit` gives as `copilotkit`. */
export interface CopilotKit<Agent> extends ToolExecutor<Agent> {
  readonly runtimeUrl: string | undefined;
  readonly credentials?: RequestCredentials | undefined;
  resolveHeaders(): Readonly<Record<string, string>> | Promise<Readonly<Record<string, string>>>;
  connectAgent(parameters: { agent: Agent }): Promise<unknown>;
}

/** The agent that CopilotKit makes for each agent of its runtime. */
interface RuntimeAgent extends Pick<
  HttpAgent,
  "agentId" | "threadId" | "messages" | "isRunning" | "subscribe" | "run" | "abortRun"
> {
  runtimeAgentId?: string;
  messageFilter?: unknown;
  connect(input: RunAgentInput): Observable<BaseEvent>;
}

/**
 * Keeps a CopilotKit chat in step with its thread, until the returned function is called: the chat shows
 * the runs of other tabs, its streams outlast broken connections, and its runs say what it has seen.
 */
export function keepLive<Agent extends { threadId: string }>(
  copilotkit: CopilotKit<Agent>,
  agent: Agent,
  threadId: string,
  options: KeepLiveOptions = {},
): () => void {
  const runtimeUrl = copilotkit.runtimeUrl?.replace(/\/+$/, "");
  // The provider may not have passed on its `runtimeUrl` yet. It replaces the agent when it does.
  if (runtimeUrl === undefined) return () => {};
  if (!runtimeUrl.endsWith("/copilotkit")) throw new TypeError(`runtimeUrl must be HUB/copilotkit, not ${runtimeUrl}`);
  const connection = connectionOf(copilotkit, runtimeUrl, options);
  const target = agent as Agent & RuntimeAgent;
  const { run, connect } = target;
  const calls = new ExecutingCalls<Agent>(copilotkit, target);

  function start(input: RunAgentInput): Observable<BaseEvent> {
    // Only CopilotKit can apply its filter, and what is left of the messages is no whole path.
    if (target.messageFilter) return run.call(target, input);
    const url = `${runtimeUrl}/agent/${encodeURIComponent(target.runtimeAgentId ?? target.agentId ?? "default")}/run`;
    const headers = { "Content-Type": "application/json", ...seenHeader(target, input) };
    const init = { method: "POST", headers, body: JSON.stringify(input) };
    // CopilotKit cancels a run with a request of its own.
    const neverAborted = new AbortController().signal;
    return readRun(connection, input, { kind: "start", url, init }, neverAborted);
  }

  async function show(): Promise<void> {
    await copilotkit.connectAgent({ agent });
    if (!calls.hasOutdated) return;
    calls.abandon();
    // CopilotKit reports an abandoned call as failed unless it connects at once. It then asks again
    // about any call that is still open.
    await copilotkit.connectAgent({ agent });
  }

  target.threadId = threadId;
  const { unsubscribe } = target.subscribe({ ...positionKeeper });
  const follower = new ThreadFollower(target, connection, show, options);
  const isFollowed = (input: RunAgentInput): boolean => input.threadId === threadId && !follower.isStopped;
  target.run = (input) => (isFollowed(input) ? follower.ownRun(start(input)) : start(input));
  target.connect = (input) => (isFollowed(input) ? follower.connect() : connect.call(target, input));

  return () => {
    follower.stop();
    unsubscribe();
    calls.stopWatching();
    Object.assign(target, { run, connect });
  };
}

function connectionOf<Agent>(
  copilotkit: CopilotKit<Agent>,
  runtimeUrl: string,
  options: ReconnectOptions,
): HubConnection {
  return {
    ...withDefaults(options),
    hub: runtimeUrl.slice(0, -"/copilotkit".length),
    async request(url, init, more) {
      const headers = mergeHeaders(await copilotkit.resolveHeaders(), init.headers, more);
      return fetch(url, { ...init, headers, credentials: copilotkit.credentials });
    },
    renewsToken: true,
  };
}
