import { enforceOutgoingInput, HttpAgent } from "@ag-ui/client";
import type { AgentSubscriber, BaseEvent, HttpAgentConfig, RunAgentInput, RunAgentResult } from "@ag-ui/client";
import { Observable } from "rxjs";
import { authorization, type Token } from "../hub.js";
import { Follower, type HubConnection, type FirstRequest } from "./follower.js";

export interface RunbusAgentConfig extends HttpAgentConfig {
  /** Needs the scopes `run` and `read`. A function lets a long run outlast a short-lived JWT. */
  token?: Token;
  /** How long to try to get a broken stream back. Five minutes by default. */
  reconnectTimeoutMs?: number;
  /** A stream that is silent for this long is broken. 45 s by default: three of the hub's keep-alives. */
  idleTimeoutMs?: number;
  /** Called when a stream breaks, and again when it is back. */
  onConnectionChange?: (state: "reconnecting" | "connected") => void;
}

type RunParameters = Parameters<HttpAgent["runAgent"]>[0];

/**
 * An `HttpAgent` for an agent behind a hub, whose `url` is `HUB/` or `HUB/agents/NAME`.
 *
 * A broken stream goes on where it broke, `connectAgent` attaches to the thread, and `abortRun`
 * cancels the run in the hub. `detachActiveRun` leaves it running.
 */
export class RunbusAgent extends HttpAgent {
  // `clone` calls no constructor, which rules out #private fields.
  private resuming: Pick<RunbusAgentConfig, "token" | "reconnectTimeoutMs" | "idleTimeoutMs" | "onConnectionChange">;
  /** Whether the stream that `connect` gave last broke at a point from which it cannot be resumed. */
  private mustJoinAgain = false;

  constructor(config: RunbusAgentConfig) {
    super(config);
    const { token, reconnectTimeoutMs, idleTimeoutMs, onConnectionChange } = config;
    this.resuming = { token, reconnectTimeoutMs, idleTimeoutMs, onConnectionChange };
  }

  override async runAgent(parameters?: RunParameters, subscriber?: AgentSubscriber): Promise<RunAgentResult> {
    // The last events of a run that is being cancelled would overwrite the new run's messages.
    if (this.isRunning && this.abortController.signal.aborted) await this.detachActiveRun();
    return super.runAgent(parameters, subscriber);
  }

  override run(input: RunAgentInput): Observable<BaseEvent> {
    return this.follow(input, () => {
      const init = this.requestInit(enforceOutgoingInput(input, { maxEntries: this.maxEnforcedEntries }));
      return { kind: "start", url: this.url, init };
    });
  }

  /** Takes the thread's messages, state and interrupts from the hub, and follows its live run to the end. */
  override async connectAgent(parameters?: RunParameters, subscriber?: AgentSubscriber): Promise<RunAgentResult> {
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

  override clone(): RunbusAgent {
    return Object.assign(super.clone(), { resuming: this.resuming, mustJoinAgain: false }) as unknown as RunbusAgent;
  }

  protected override connect(input: RunAgentInput): Observable<BaseEvent> {
    const isAgain = this.mustJoinAgain;
    this.mustJoinAgain = false;
    return this.follow(input, () => ({ kind: "join", isAgain }));
  }

  private follow(input: RunAgentInput, firstRequest: () => FirstRequest): Observable<BaseEvent> {
    return new Observable((subscriber) => {
      const follower = new Follower(this.connection(), input, firstRequest(), (event) => subscriber.next(event));
      follower.follow(this.abortController.signal).then(
        (end) => {
          this.mustJoinAgain = end === "lost";
          subscriber.complete();
        },
        (error) => subscriber.error(error),
      );
      return () => follower.leave();
    });
  }

  private connection(): HubConnection {
    const { token, reconnectTimeoutMs = 300_000, idleTimeoutMs = 45_000, onConnectionChange } = this.resuming;
    return {
      hub: this.url.replace(/[?#].*/, "").replace(/(\/agents\/[^/]+)?\/*$/, ""),
      request: async (url, { headers = this.headers, ...init }, more = {}) => {
        const merged = new Headers(headers);
        for (const [name, value] of Object.entries({ ...(await authorization(token)), ...more }))
          merged.set(name, value);
        return this.fetch(url, { ...init, headers: Object.fromEntries(merged) });
      },
      renewsToken: typeof token === "function",
      reconnectTimeoutMs,
      idleTimeoutMs,
      onConnectionChange,
    };
  }
}
