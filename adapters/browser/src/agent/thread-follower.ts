// Shows an agent what happens on its thread, one `connectAgent` for each run that is not its own.
//
// A run's events make sense only on top of what came before them. Whenever the agent may hold
// anything else, the follower joins the thread afresh.
import { type AbstractAgent, type BaseEvent, EventType, type RunErrorEvent, type RunStartedEvent } from "@ag-ui/client";
import { defer, delay, fromEvent, type Observable, of, ReplaySubject, switchMap, takeUntil, tap } from "rxjs";
import { retryDelay } from "../hub.js";
import { Signal } from "../waiting.js";
import { CANCEL_MS, cancelRun, type HubConnection, LONGEST_RETRY_MS } from "./connection.js";
import { isTerminal } from "./event-stream.js";
import { holdThread } from "./seen.js";
import { type Passage, ThreadReader } from "./thread-reader.js";

/** How long the page may take to send the messages that it has changed. Until then no snapshot may undo that. */
const SENDING_MS = 2000;
const BUSY_POLL_MS = 250;

export interface FollowOptions {
  /** Called if the thread is deleted. The page keeps the messages that it has. */
  onDeleted?: () => void;
  /** Called if following ends by itself, as when the hub refuses the token. The default is `console.error`. */
  onError?: (error: Error) => void;
}

export type FollowedAgent = Pick<AbstractAgent, "threadId" | "isRunning" | "subscribe">;

/** Has the agent connect, which takes its events from `ThreadFollower.connect`. */
export type Show = (isJoin: boolean) => Promise<unknown>;

export class ThreadFollower {
  readonly threadId: string;
  readonly #agent: FollowedAgent;
  readonly #connection: HubConnection;
  readonly #options: FollowOptions;
  readonly #stopping = new AbortController();
  readonly #changes = new Signal();
  #reading = new AbortController();
  /** What the agent has yet to be shown in full, oldest first. */
  #passages: Passage[] = [];
  #showing: Passage | undefined;
  /** The runs that the agent has read to their end by itself, and whose passages are still to be skipped. */
  #ownRunIds: string[] = [];
  #hasJoined = false;
  /** Whether the agent holds something other than what the next passage goes on from. */
  #isAstray = false;
  #awaitsSnapshot = false;
  #sendingUntil = 0;

  constructor(agent: FollowedAgent, connection: HubConnection, show: Show, options: FollowOptions) {
    this.threadId = agent.threadId;
    this.#agent = agent;
    this.#connection = connection;
    this.#options = options;
    this.#observeAgent();
    this.#join();
    this.#showEach(show).catch((error) => this.#fail(error));
  }

  get isStopped(): boolean {
    return this.#stopping.signal.aborted;
  }

  get isShowing(): boolean {
    return this.#showing !== undefined;
  }

  stop(): void {
    this.#stopping.abort();
  }

  /** The events of the next passage. `abort` cancels its run in the hub. */
  connect(abort?: AbortSignal): Observable<BaseEvent> {
    return defer(() => this.#nextPassage()).pipe(
      switchMap((passage) => {
        const events = this.#play(passage);
        return abort ? events.pipe(takeUntil(this.#cancelling(passage, abort))) : events;
      }),
    );
  }

  /** Passes on the events of a run that the agent starts, so that it is not shown that run again. */
  ownRun(events: Observable<BaseEvent>): Observable<BaseEvent> {
    let runId: string | undefined;
    const note = (event: BaseEvent): void => {
      if (event.type === EventType.RUN_STARTED) runId = (event as RunStartedEvent).runId;
      // The code `abort` marks an ending that the page made up.
      if (runId === undefined || !isTerminal(event) || (event as RunErrorEvent).code === "abort") return;
      this.#ownRunIds.push(runId);
      this.#isAstray = false;
      runId = undefined;
    };
    this.#isAstray = true;
    this.#sendingUntil = 0;
    return events.pipe(tap(note));
  }

  #observeAgent(): void {
    const { unsubscribe } = this.#agent.subscribe({
      onRunFinalized: () => this.#changes.notify(),
      onMessagesChanged: ({ input }) => {
        if (!input && !this.#agent.isRunning) this.#sendingUntil = Date.now() + SENDING_MS;
      },
      // The client merges a snapshot into what it holds, which would keep an old order and old reasoning.
      onMessagesSnapshotEvent: ({ agent }) => {
        if (agent !== this.#agent || !this.#awaitsSnapshot) return undefined;
        this.#awaitsSnapshot = false;
        return { messages: [] };
      },
    });
    this.#stopping.signal.addEventListener("abort", unsubscribe);
  }

  #join(): void {
    this.#reading.abort();
    this.#reading = new AbortController();
    this.#passages = [];
    this.#ownRunIds = [];
    this.#hasJoined = false;
    const leaving = AbortSignal.any([this.#reading.signal, this.#stopping.signal]);
    const reader = new ThreadReader(this.#connection, this.threadId, {
      onPassage: (passage) => this.#add(passage),
      onAbsent: (wasDeleted) => this.#noteAbsence(wasDeleted),
    });
    reader.read(leaving).catch((error) => leaving.aborted || this.#fail(error));
  }

  #add(passage: Passage): void {
    this.#passages.push(passage);
    this.#changes.notify();
  }

  #noteAbsence(wasDeleted: boolean): void {
    holdThread(this.#agent, this.threadId);
    if (wasDeleted) return this.#options.onDeleted?.();
    const events = new ReplaySubject<BaseEvent>();
    events.complete();
    this.#add({ runId: undefined, isJoin: true, events });
  }

  async #showEach(show: Show): Promise<void> {
    const { signal } = this.#stopping;
    for (let misses = 0; this.#agent.threadId === this.threadId; signal.throwIfAborted()) {
      const isBusy = this.#agent.isRunning || Date.now() < this.#sendingUntil;
      const passage = isBusy ? undefined : this.#due();
      if (!passage) {
        // An agent does not announce every way in which it can stop being busy.
        await this.#changes.wait(signal, isBusy ? BUSY_POLL_MS : undefined);
        continue;
      }
      await show(passage.isJoin);
      // The page may have got in between, with a run or a join of its own.
      misses = this.#passages[0] === passage ? misses + 1 : 0;
      if (misses > 0) await this.#changes.wait(signal, retryDelay(misses, undefined, LONGEST_RETRY_MS));
    }
    this.stop();
  }

  async #nextPassage(): Promise<Passage> {
    // If no passage is due, it is the page that has asked for the thread.
    if (!this.#due() && this.#hasJoined) this.#join();
    for (;;) {
      const passage = this.#due();
      if (passage) return passage;
      await this.#changes.wait(this.#stopping.signal);
    }
  }

  /** Returns the passage to show next. It skips the agent's own runs, and joins afresh if no passage fits. */
  #due(): Passage | undefined {
    if (this.#hasJoined) this.#skipOwnRuns();
    const [passage] = this.#passages;
    if (!passage || passage.isJoin || (!this.#isAstray && this.#ownRunIds.length === 0)) return passage;
    this.#join();
    return undefined;
  }

  #skipOwnRuns(): void {
    for (let own; (own = this.#ownRunIds[0]) !== undefined; this.#passages.shift()) {
      const runId = this.#passages[0]?.runId;
      if (runId === own) this.#ownRunIds.shift();
      // A join that comes before a run's first event has the thread in a run of its own, with this suffix.
      else if (runId !== `${own}-history`) return;
    }
  }

  #play(passage: Passage): Observable<BaseEvent> {
    this.#showing = passage;
    this.#sendingUntil = 0;
    this.#awaitsSnapshot = passage.isJoin;
    if (passage.isJoin) this.#ownRunIds = [];
    // Until it is whole, the passage counts as cut short, and only a new join can follow it.
    this.#hasJoined = true;
    this.#isAstray = true;
    passage.isJoin = false;
    return passage.events.pipe(
      tap({
        complete: () => {
          this.#passages = this.#passages.filter((other) => other !== passage);
          this.#isAstray = false;
        },
        finalize: () => (this.#showing = undefined),
      }),
    );
  }

  /** Cancels the passage's run once `abort` is aborted, and emits if the hub is slow to end it. */
  #cancelling({ runId }: Passage, abort: AbortSignal): Observable<unknown> {
    const cancel = async (): Promise<void> => {
      if (runId !== undefined) await cancelRun(this.#connection, this.threadId, runId);
    };
    const aborts: Observable<unknown> = abort.aborted ? of(undefined) : fromEvent(abort, "abort");
    return aborts.pipe(
      tap(() => void cancel().catch((error) => console.warn("[runbus] the run could not be cancelled:", error))),
      delay(CANCEL_MS),
    );
  }

  #fail(error: unknown): void {
    if (this.isStopped) return;
    this.#stopping.abort(error);
    (this.#options.onError ?? console.error)(error instanceof Error ? error : new Error(String(error)));
  }
}
