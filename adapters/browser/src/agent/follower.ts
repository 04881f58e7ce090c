// Follows one run across as many connections as it takes, and cancels it on request.
import { type BaseEvent, EventType, type RunAgentInput } from "@ag-ui/client";
import { createParser } from "eventsource-parser";
import { accepted, HubRefusal, retryDelay, runUrl, threadUrl } from "../hub.js";
import { pause } from "../waiting.js";

/** How often to try a hub that has never answered. The number is small so that a wrong URL fails soon. */
const FIRST_TRIES = 4;
const LONGEST_RETRY_MS = 5000;
/** How long an abort waits for the hub's own ending before the run ends in the page alone. */
const CANCEL_MS = 3000;
/** The longest SSE frame that is read, which is well above the hub's default limit on an event. */
const MAX_FRAME_LENGTH = 64 << 20;

/** How to reach the hub, and how long to keep trying. */
export interface HubConnection {
  hub: string;
  request(url: string, init: RequestInit, headers?: Record<string, string>): Promise<Response>;
  renewsToken: boolean;
  reconnectTimeoutMs: number;
  idleTimeoutMs: number;
  onConnectionChange: ((state: "reconnecting" | "connected") => void) | undefined;
}

/** Whether the follower starts a run, or joins a thread. */
export type FirstRequest =
  | { kind: "start"; url: string; init: RequestInit }
  | { kind: "join"; isAgain: boolean };

/** A stream that no second try would make readable. */
class Unreadable extends Error {}

export class Follower {
  readonly #connection: HubConnection;
  readonly #input: RunAgentInput;
  readonly #firstRequest: FirstRequest;
  readonly #emit: (event: BaseEvent) => void;
  readonly #leaving = new AbortController();
  #requests = 0;
  #hasAnswered = false;
  /** The hub's id for the run. */
  #hubId: string | undefined;
  /** Where to resume. It is unset during a thread's snapshots, which have no ids. */
  #lastEventId: string | undefined;
  #last: BaseEvent | undefined;
  /** The failures since the stream last brought anything. */
  #failures = 0;
  #failingSince = 0;
  #cancel: "unwanted" | "wanted" | "asked" = "unwanted";

  constructor(
    connection: HubConnection,
    input: RunAgentInput,
    firstRequest: FirstRequest,
    emit: (event: BaseEvent) => void,
  ) {
    this.#connection = connection;
    this.#input = input;
    this.#firstRequest = firstRequest;
    this.#emit = emit;
    // A second join continues the retries of the follower whose stream broke.
    if (firstRequest.kind === "join" && firstRequest.isAgain) {
      this.#hasAnswered = true;
      this.#failures = 1;
      this.#failingSince = Date.now();
    }
  }

  /** Stops reading, and leaves the run as it is. A cancel that waits for the run's id goes on waiting. */
  leave(): void {
    if (this.#cancel !== "wanted") this.#leaving.abort();
  }

  /** Emits the run's events, each once. Resolves to `lost` if the stream broke among a thread's snapshots. */
  async follow(abort: AbortSignal): Promise<"ended" | "lost"> {
    abort.throwIfAborted();
    let timer;
    const cancel = (): void => {
      this.#cancel = "wanted";
      if (this.#hubId) this.#askToCancel();
      timer = setTimeout(() => this.#leaving.abort(), CANCEL_MS);
    };
    abort.addEventListener("abort", cancel);
    try {
      return await this.#readToEnd();
    } catch (error) {
      if (!abort.aborted || (error instanceof HubRefusal && !error.isTemporary)) throw error;
      if (!this.#isAtTerminal) this.#emit({ type: EventType.RUN_ERROR, code: "abort", message: "Request aborted" });
      // The request may have started a run whose id never came back.
      if (this.#cancel === "wanted") this.#askToCancel();
      return "ended";
    } finally {
      clearTimeout(timer);
      abort.removeEventListener("abort", cancel);
    }
  }

  get #isAtTerminal(): boolean {
    return this.#last?.type === EventType.RUN_FINISHED || this.#last?.type === EventType.RUN_ERROR;
  }

  async #readToEnd(): Promise<"ended" | "lost"> {
    for (;;) {
      try {
        await this.#readOnce();
        return "ended";
      } catch (error) {
        this.#leaving.signal.throwIfAborted();
        if (error instanceof Unreadable) throw error;
        if (this.#last?.type === EventType.RUN_FINISHED && this.#last.runId === this.#input.runId) return "ended";
        // A thread that nothing has run on yet is simply empty.
        if (!this.#last && this.#firstRequest.kind === "join" && (error as HubRefusal).code === "unknown_thread")
          return "ended";
        await this.#waitToRetry(error);
        if (this.#last && this.#lastEventId === undefined) return "lost";
      }
    }
  }

  async #waitToRetry(error: unknown): Promise<void> {
    if (this.#failures++ === 0) this.#failingSince = Date.now();
    const isWorthRetrying = this.#hasAnswered
      ? this.#isTransient(error) && Date.now() - this.#failingSince < this.#connection.reconnectTimeoutMs
      : !(error instanceof HubRefusal && error.status < 502) &&
        this.#failures < FIRST_TRIES &&
        this.#cancel === "unwanted";
    if (!isWorthRetrying) throw error;
    if (this.#failures === 1) this.#connection.onConnectionChange?.("reconnecting");
    await pause(this.#leaving.signal, retryDelay(this.#failures, error, LONGEST_RETRY_MS));
  }

  #isTransient(error: unknown): boolean {
    if (!(error instanceof HubRefusal)) return true;
    return error.isTemporary || (error.code === "expired" && this.#connection.renewsToken);
  }

  /** Reads one response to the run's end, or throws. */
  async #readOnce(): Promise<void> {
    const silence = new AbortController();
    const giveUp = (): void => silence.abort(new Error("the hub's stream has gone silent"));
    let timer = setTimeout(giveUp, this.#connection.idleTimeoutMs);
    try {
      const response = await accepted(await this.#request(AbortSignal.any([this.#leaving.signal, silence.signal])));
      // The hub has nothing after the last event that was seen.
      if (response.status === 204) return;
      const reader = this.#open(response);
      const parser = createParser({
        maxBufferSize: MAX_FRAME_LENGTH,
        onEvent: ({ id, data }) => this.#receive(id, data),
        onError: (cause) => {
          if (cause.type === "max-buffer-size-exceeded") throw new Unreadable("an event is larger than 64 MiB");
        },
      });
      for (let read; !(read = await reader.read()).done;) {
        clearTimeout(timer);
        timer = setTimeout(giveUp, this.#connection.idleTimeoutMs);
        if (this.#failures > 0) this.#connection.onConnectionChange?.("connected");
        this.#failures = 0;
        parser.feed(read.value);
      }
      // A proxy may end a body cleanly when the hub has broken it off.
      if (!this.#isAtTerminal) throw new Error("the hub's stream ended before its run did");
    } finally {
      clearTimeout(timer);
      silence.abort();
    }
  }

  #request(signal: AbortSignal): Promise<Response> {
    const { hub, request } = this.#connection;
    const { threadId } = this.#input;
    const isRepeat = this.#requests++ > 0;
    const headers = { Accept: "text/event-stream" };
    const resuming = { ...headers, "Last-Event-ID": this.#lastEventId ?? "0" };
    if (this.#hubId && this.#lastEventId)
      return request(`${runUrl(hub, threadId, this.#hubId)}/events`, { signal }, resuming);
    if (this.#firstRequest.kind === "join") return request(`${threadUrl(hub, threadId)}/events`, { signal }, headers);
    // With that header, the same request joins the run that it started before, even one that has ended.
    return request(this.#firstRequest.url, { ...this.#firstRequest.init, signal }, isRepeat ? resuming : headers);
  }

  #open({ headers, body }: Response): ReadableStreamDefaultReader<string> {
    const location = headers.get("Content-Location");
    const isStream = headers.get("Content-Type")?.startsWith("text/event-stream");
    if (!body || !isStream || (this.#firstRequest.kind === "start" && !location && !this.#hubId)) {
      throw new Unreadable("the answer is not a runbus hub's, or a proxy has removed its Content-Location");
    }
    this.#hasAnswered = true;
    // Only the id is taken from the location, because a proxy may serve the hub under another path.
    this.#hubId = location?.split("/").at(-1) ?? this.#hubId;
    if (this.#cancel === "wanted" && this.#hubId) this.#askToCancel();
    return body.pipeThrough(new TextDecoderStream()).getReader();
  }

  #receive(id: string | undefined, data: string): void {
    let event: BaseEvent;
    try {
      event = JSON.parse(data);
    } catch (cause) {
      throw new Unreadable("an event is not JSON", { cause });
    }
    this.#lastEventId = id ?? this.#lastEventId;
    this.#last = event;
    this.#emit(event);
  }

  /** Keeps trying even after the run has ended in the page. A refusal fails the run if it is still being read. */
  #askToCancel(): void {
    this.#cancel = "asked";
    const runId = this.#hubId ?? (this.#firstRequest.kind === "start" ? this.#input.runId : undefined);
    if (runId === undefined) return;
    this.#cancelInHub(runId).catch((error) => {
      if (error instanceof HubRefusal && error.status === 404) return;
      if (this.#leaving.signal.aborted) console.warn("[runbus] the run could not be cancelled:", error);
      this.#leaving.abort(error);
    });
  }

  async #cancelInHub(runId: string): Promise<void> {
    const { hub, request, idleTimeoutMs, reconnectTimeoutMs } = this.#connection;
    const url = `${runUrl(hub, this.#input.threadId, runId)}/cancel`;
    const deadline = Date.now() + reconnectTimeoutMs;
    for (let failures = 1; ; failures++) {
      try {
        await accepted(
          await request(url, { method: "POST", keepalive: true, signal: AbortSignal.timeout(idleTimeoutMs) }),
        );
        return;
      } catch (error) {
        if (!this.#isTransient(error) || Date.now() >= deadline) throw error;
        await new Promise((resolve) => setTimeout(resolve, retryDelay(failures, error, LONGEST_RETRY_MS)));
      }
    }
  }
}
