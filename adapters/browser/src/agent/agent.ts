import { enforceOutgoingInput, HttpAgent } from "@ag-ui/client";
import type { AgentSubscriber, BaseEvent, HttpAgentConfig, RunAgentInput, RunAgentResult } from "@ag-ui/client";
import { defer, type Observable } from "rxjs";
import { authorization, type Token } from "../hub.js";
import { type HubConnection, mergeHeaders, type ReconnectOptions, withDefaults } from "./connection.js";
import { readRun, type StreamEnd } from "./run-reader.js";
import { copyPosition, holdThread, positionKeeper, seenHeader } from "./seen.js";
import { type FollowOptions, type Show, ThreadFollower } from "./thread-follower.js";

export interface RunbusAgentConfig extends HttpAgentConfig, ReconnectOptions {
  /** Needs the scopes `run` and `read`. A function lets a long run outlast a short-lived JWT. */
  token?: Token;
}

type RunParameters = Parameters<HttpAgent["runAgent"]>[0];

/**
 * An `HttpAgent` for an agent behind a hub, whose `url` is `HUB/` or `HUB/agents/NAME`.
 *
 * A broken stream goes on where it broke, `connectAgent` attaches to the thread, `followThread` stays
 * attached, and `abortRun` cancels the run in the hub. `detachActiveRun` leaves it running.
 */
export class RunbusAgent extends HttpAgent {
  // `clone` calls no constructor, which rules out #private fields.
  private access: Required<ReconnectOptions> & { token: Token | undefined };
  /** Whether the stream that `connect` gave last broke at a point from which it cannot be resumed. */
  private mustJoinAgain = false;
  private follower: ThreadFollower | undefined;

  constructor(config: RunbusAgentConfig) {
    super(config);
    this.access = { ...withDefaults(config), token: config.token };
    this.subscribe(positionKeeper);
    // A thread whose id the agent makes up is new.
    if (config.threadId === undefined) holdThread(this, this.threadId);
  }

  override async runAgent(parameters?: RunParameters, subscriber?: AgentSubscriber): Promise<RunAgentResult> {
    // The last events of a run that is being cancelled, or only watched, would overwrite the new run's messages.
    if (this.isRunning && (this.abortController.signal.aborted || this.follower?.isShowing)) {
      const { messages, state } = this;
      await this.detachActiveRun();
      Object.assign(this, { messages, state });
    }
    return super.runAgent(parameters, subscriber);
  }

  override run(input: RunAgentInput): Observable<BaseEvent> {
    const events = defer(() => {
      const init = this.requestInit(enforceOutgoingInput(input, { maxEntries: this.maxEnforcedEntries }));
      init.headers = mergeHeaders(seenHeader(this, input), init.headers);
      return readRun(this.connection(), input, { kind: "start", url: this.url, init }, this.abortController.signal);
    });
    return this.followerOf(input)?.ownRun(events) ?? events;
  }

  /** Takes the thread's messages, state and interrupts from the hub, and follows its live run to the end. */
  override async connectAgent(parameters?: RunParameters, subscriber?: AgentSubscriber): Promise<RunAgentResult> {
    if (this.follower?.isShowing) await this.detachActiveRun();
    this.abortController = parameters?.abortController ?? new AbortController();
    const known = new Set(this.messages.map(({ id }) => id));
    this.mustJoinAgain = false;
    // The client checks a stream's order from its start, so a second join has to be a second stream.
    for (;;) {
      const { result } = await super.connectAgent(parameters, subscriber);
      if (this.mustJoinAgain) continue;
      return { result, newMessages: structuredClone(this.messages.filter(({ id }) => !known.has(id))) };
    }
  }

  /**
   * Joins the thread, and from then on takes in every run that others start on it, until the returned
   * function is called. Subscribers see each of those runs as they see a `connectAgent`.
   */
  followThread(options: FollowOptions = {}): () => void {
    return this.followWith(() => this.connectAgent(), options);
  }

  override clone(): RunbusAgent {
    const copy = Object.assign(super.clone(), { access: this.access, mustJoinAgain: false });
    copyPosition(this, copy);
    return copy as unknown as RunbusAgent;
  }

  /** Follows the thread with a `show` that calls `connectAgent` for each passage. */
  protected followWith(show: Show, options: FollowOptions): () => void {
    this.follower?.stop();
    const follower = new ThreadFollower(this, this.connection(), show, options);
    this.follower = follower;
    return () => follower.stop();
  }

  protected override connect(input: RunAgentInput): Observable<BaseEvent> {
    const isAgain = this.mustJoinAgain;
    this.mustJoinAgain = false;
    const follower = this.followerOf(input);
    if (follower) return follower.connect(this.abortController.signal);
    const onEnd = (end: StreamEnd): void => {
      this.mustJoinAgain = end === "lost";
      if (end === "empty") holdThread(this, input.threadId);
    };
    return readRun(this.connection(), input, { kind: "join", isAgain, onEnd }, this.abortController.signal);
  }

  protected connection(): HubConnection {
    const { token, ...options } = this.access;
    return {
      ...options,
      hub: this.url.replace(/[?#].*/, "").replace(/(\/agents\/[^/]+)?\/*$/, ""),
      request: async (url, { headers = this.headers, ...init }, more) =>
        this.fetch(url, { ...init, headers: mergeHeaders(headers, await authorization(token), more) }),
      renewsToken: typeof token === "function",
    };
  }

  private followerOf({ threadId }: RunAgentInput): ThreadFollower | undefined {
    return this.follower?.threadId === threadId && !this.follower.isStopped ? this.follower : undefined;
  }
}
