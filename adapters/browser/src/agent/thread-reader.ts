// Reads a thread's endless stream across as many connections as it takes, and cuts it into runs.
import { type BaseEvent, EventType, type RunStartedEvent } from "@ag-ui/client";
import { ReplaySubject } from "rxjs";
import { HubRefusal, retryDelay, threadUrl } from "../hub.js";
import { pause, Signal } from "../waiting.js";
import { type HubConnection, isTransient, LONGEST_RETRY_MS } from "./connection.js";
import { isTerminal, readEvents, type StreamListener, Unreadable } from "./event-stream.js";

/** The events from a `RUN_STARTED` to its terminal event. They stop early if the stream could not be resumed. */
export interface Passage {
  runId: string | undefined;
  /** A join gives the whole thread. Any other passage goes on from the one before it. */
  isJoin: boolean;
  events: ReplaySubject<BaseEvent>;
}

export interface ThreadListener {
  onPassage(passage: Passage): void;
  /** The hub has no such thread. The reader then waits for its first run. */
  onAbsent(wasDeleted: boolean): void;
}

/** The hub ends the stream when its credential expires, and when the thread is deleted. Neither is an outage. */
class Ended extends Error {}

export class ThreadReader {
  readonly #connection: HubConnection;
  readonly #threadId: string;
  readonly #listener: ThreadListener;
  #thread: "unknown" | "absent" | "present" = "unknown";
  /** Where to resume. It is unset after a frame that has no id. */
  #lastEventId: string | undefined;
  #expectsJoin = true;
  #passage: Passage | undefined;
  #failures = 0;
  #isReconnecting = false;
  /** Is notified when a passage ends, and when the tab is hidden or shown. */
  readonly #changes = new Signal();

  constructor(connection: HubConnection, threadId: string, listener: ThreadListener) {
    this.#connection = connection;
    this.#threadId = threadId;
    this.#listener = listener;
  }

  /** Rejects once `leaving` is aborted, or with a failure that no second try would mend. */
  async read(leaving: AbortSignal): Promise<never> {
    globalThis.document?.addEventListener("visibilitychange", () => this.#changes.notify(), { signal: leaving });
    try {
      for (;;) {
        while (this.#mayRest) await this.#changes.wait(leaving);
        await this.#readOnce(leaving).catch((error) => this.#recover(error, leaving));
      }
    } finally {
      this.#endPassage();
    }
  }

  /** Over HTTP/1.1 all of a browser's tabs share six connections to a host, so a hidden tab gives its own back. */
  get #mayRest(): boolean {
    const canGoOn = this.#lastEventId !== undefined || this.#thread === "absent";
    return globalThis.document?.hidden === true && canGoOn && !this.#passage;
  }

  /** Resolves only if the reader may rest. */
  async #readOnce(leaving: AbortSignal): Promise<void> {
    const resting = new AbortController();
    const unlisten = this.#changes.listen(() => this.#mayRest && resting.abort());
    const listener: StreamListener = {
      request: (signal) => this.#request(signal),
      onOpen: () => {
        if (this.#isReconnecting) this.#connection.onConnectionChange("connected");
        this.#isReconnecting = false;
        this.#failures = 0;
      },
      onEvent: (event, id) => void (leaving.aborted || this.#receive(event, id)),
    };
    try {
      await readEvents(listener, AbortSignal.any([leaving, resting.signal]), this.#connection.idleTimeoutMs);
      throw new Ended();
    } catch (error) {
      if (!resting.signal.aborted) throw error;
    } finally {
      unlisten();
    }
  }

  #request(signal: AbortSignal): Promise<Response> {
    const { hub, request } = this.#connection;
    const headers: Record<string, string> = { Accept: "text/event-stream" };
    this.#expectsJoin = this.#lastEventId === undefined;
    if (this.#lastEventId === undefined) this.#endPassage();
    else headers["Last-Event-ID"] = this.#lastEventId;
    const query = this.#thread === "absent" ? "follow=true&wait=true" : "follow=true";
    return request(`${threadUrl(hub, this.#threadId)}/events?${query}`, { signal }, headers);
  }

  async #recover(error: unknown, leaving: AbortSignal): Promise<void> {
    leaving.throwIfAborted();
    const refusal = error instanceof HubRefusal ? error : undefined;
    if (refusal?.code === "unknown_thread" && this.#thread !== "absent") {
      const wasDeleted = this.#thread === "present";
      this.#thread = "absent";
      this.#lastEventId = undefined;
      this.#endPassage();
      this.#listener.onAbsent(wasDeleted);
    } else if (refusal?.status === 409 && this.#lastEventId !== undefined) {
      this.#lastEventId = undefined;
    } else if (error instanceof Unreadable || !isTransient(error, this.#connection)) {
      throw error;
    } else {
      if (!this.#isReconnecting && !(error instanceof Ended)) {
        this.#isReconnecting = true;
        this.#connection.onConnectionChange("reconnecting");
      }
      await pause(leaving, retryDelay(++this.#failures, error, LONGEST_RETRY_MS));
    }
  }

  #receive(event: BaseEvent, id: string | undefined): void {
    this.#thread = "present";
    this.#lastEventId = id;
    const isStart = event.type === EventType.RUN_STARTED;
    if (isStart) this.#passage?.events.complete();
    if (isStart || !this.#passage) {
      const runId = isStart ? (event as RunStartedEvent).runId : undefined;
      this.#passage = { runId, isJoin: this.#expectsJoin, events: new ReplaySubject() };
      this.#expectsJoin = false;
      this.#listener.onPassage(this.#passage);
    }
    this.#passage.events.next(event);
    if (!isTerminal(event)) return;
    this.#endPassage();
    this.#changes.notify();
  }

  #endPassage(): void {
    this.#passage?.events.complete();
    this.#passage = undefined;
  }
}
