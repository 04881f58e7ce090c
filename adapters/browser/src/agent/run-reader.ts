// Reads one run across as many connections as it takes, and cancels it on request.
import { type BaseEvent, EventType, type RunAgentInput } from "@ag-ui/client";
import { Observable } from "rxjs";
import { HubRefusal, retryDelay, runUrl, threadUrl } from "../hub.js";
import { pause } from "../waiting.js";
import { CANCEL_MS, cancelRun, type HubConnection, isTransient, LONGEST_RETRY_MS } from "./connection.js";
import { isTerminal, readEvents, type StreamListener, Unreadable } from "./event-stream.js";

/** How often to try a hub that has never answered. The number is small so that a wrong URL fails soon. */
const FIRST_TRIES = 4;

/** Whether the reader starts a run, or joins a thread. */
export type FirstRequest =
  | { kind: "start"; url: string; init: RequestInit }
  | { kind: "join"; isAgain: boolean; onEnd: (end: StreamEnd) => void };

/** A join is `lost` if it broke among the thread's snapshots, and `empty` if nothing has run on the thread yet. */
export type StreamEnd = "ended" | "lost" | "empty";

/** The run's events, each once. `abort` cancels the run in the hub, while unsubscribing leaves it running. */
export function readRun(
  connection: HubConnection,
  input: RunAgentInput,
  firstRequest: FirstRequest,
  abort: AbortSignal,
): Observable<BaseEvent> {
  return new Observable((subscriber) => {
    const reader = new RunReader(connection, input, firstRequest, (event) => subscriber.next(event));
    reader.read(abort).then(
      (end) => {
        if (firstRequest.kind === "join") firstRequest.onEnd(end);
        subscriber.complete();
      },
      (error) => subscriber.error(error),
    );
    return () => reader.leave();
  });
}

class RunReader {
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
    // A second join continues the retries of the reader whose stream broke.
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

  async read(abort: AbortSignal): Promise<StreamEnd> {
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
      if (!isTerminal(this.#last)) this.#emit({ type: EventType.RUN_ERROR, code: "abort", message: "Request aborted" });
      // The request may have started a run whose id never came back.
      if (this.#cancel === "wanted") this.#askToCancel();
      return "ended";
    } finally {
      clearTimeout(timer);
      abort.removeEventListener("abort", cancel);
    }
  }

  async #readToEnd(): Promise<StreamEnd> {
    for (;;) {
      try {
        await this.#readOnce();
        return "ended";
      } catch (error) {
        this.#leaving.signal.throwIfAborted();
        if (error instanceof Unreadable) throw error;
        if (this.#last?.type === EventType.RUN_FINISHED && this.#last.runId === this.#input.runId) return "ended";
        if (!this.#last && this.#firstRequest.kind === "join" && (error as HubRefusal).code === "unknown_thread")
          return "empty";
        await this.#waitToRetry(error);
        if (this.#last && this.#lastEventId === undefined) return "lost";
      }
    }
  }

  async #waitToRetry(error: unknown): Promise<void> {
    if (this.#failures++ === 0) this.#failingSince = Date.now();
    const isWorthRetrying = this.#hasAnswered
      ? isTransient(error, this.#connection) && Date.now() - this.#failingSince < this.#connection.reconnectTimeoutMs
      : !(error instanceof HubRefusal && error.status < 502) &&
        this.#failures < FIRST_TRIES &&
        this.#cancel === "unwanted";
    if (!isWorthRetrying) throw error;
    if (this.#failures === 1) this.#connection.onConnectionChange("reconnecting");
    await pause(this.#leaving.signal, retryDelay(this.#failures, error, LONGEST_RETRY_MS));
  }

  /** Reads one response to the run's end, or throws. */
  async #readOnce(): Promise<void> {
    const listener: StreamListener = {
      request: (signal) => this.#request(signal),
      onOpen: (headers) => this.#open(headers),
      onBytes: () => {
        if (this.#failures > 0) this.#connection.onConnectionChange("connected");
        this.#failures = 0;
      },
      onEvent: (event, id) => {
        this.#lastEventId = id ?? this.#lastEventId;
        this.#last = event;
        this.#emit(event);
      },
    };
    const body = await readEvents(listener, this.#leaving.signal, this.#connection.idleTimeoutMs);
    // A proxy may end a body cleanly when the hub has broken it off.
    if (body === "read" && !isTerminal(this.#last)) throw new Error("the hub's stream ended before its run did");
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

  #open(headers: Headers): void {
    const location = headers.get("Content-Location");
    if (this.#firstRequest.kind === "start" && !location && !this.#hubId)
      throw new Unreadable("the answer is not a runbus hub's, or a proxy has removed its Content-Location");
    this.#hasAnswered = true;
    // Only the id is taken from the location, because a proxy may serve the hub under another path.
    this.#hubId = location?.split("/").at(-1) ?? this.#hubId;
    if (this.#cancel === "wanted" && this.#hubId) this.#askToCancel();
  }

  /** Keeps trying even after the run has ended in the page. A refusal fails the run if it is still being read. */
  #askToCancel(): void {
    this.#cancel = "asked";
    const runId = this.#hubId ?? (this.#firstRequest.kind === "start" ? this.#input.runId : undefined);
    if (runId === undefined) return;
    cancelRun(this.#connection, this.#input.threadId, runId).catch((error) => {
      if (this.#leaving.signal.aborted) console.warn("[runbus] the run could not be cancelled:", error);
      this.#leaving.abort(error);
    });
  }
}
