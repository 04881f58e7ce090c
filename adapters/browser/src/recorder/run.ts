// One recorded run, with no I/O.
//
// `events` only grows, so an index in it is the hub's offset. It never ends with a terminal event,
// because the hub would close the run there, while an agent may yet replay history or add a late
// error. Terminal events wait in `ending` until more events follow or the run is *sealed*, which
// means that nothing more will be added.
import { Signal } from "../waiting.js";
import { decode, failed, type Failure, isTerminal, TRUNCATED } from "./events.js";

/** `local` was recorded with no hub. `refused` is a run that the hub would not take whole. */
export type Delivery = "local" | "pending" | "sent" | "refused";

export interface RunInfo {
  /** The run's id in the hub. It is the app's id with a suffix, because apps reuse theirs. */
  id: string;
  recordingId: string;
  threadId: string;
  /** The app's id for the run. */
  runId: string;
  /** When the run began, in Unix milliseconds. */
  startedAt: number;
}

/** All of a run but its events. The browser stores it as it is, so its fields and values keep their names. */
export interface RunHead extends RunInfo {
  hub: string | undefined;
  project: string | undefined;
  name: string | undefined;
  delivery: Delivery;
  /** Counts changes, which tells the newer of two copies. */
  version: number;
  /** The length of `events`. */
  length: number;
  /** The terminal events that are held back. */
  ending: string[];
  /** `settled`: the agent has ended the requested run. `cut`: the recorder had to add the ending. */
  outcome: "open" | "settled" | "cut";
  isSealed: boolean;
}

export const infoOf = ({ id, recordingId, threadId, runId, startedAt }: RunHead): RunInfo => ({
  id,
  recordingId,
  threadId,
  runId,
  startedAt,
});

export const countOf = (head: RunHead): number => head.length + head.ending.length;

/** Whether nothing more will happen to a run. */
export const isFinal = (head: RunHead): boolean => head.isSealed && head.delivery !== "pending";

export class Run {
  readonly changed = new Signal();
  readonly events: string[];
  /** Each change replaces the head, so one that a caller holds stays as it was. */
  head: RunHead;
  /** The head that IndexedDB holds. */
  stored: RunHead | undefined;
  /** How many of its events the hub has taken. */
  sent = 0;
  /** Whether its recording has been deleted. */
  isDiscarded = false;
  /** The length of its events' JSON. */
  size: number;

  constructor(head: RunHead, events: string[] = [], stored?: RunHead) {
    this.head = head;
    this.events = events;
    this.stored = stored;
    this.size = events.reduce((sum, json) => sum + json.length, 0);
  }

  get isSaved(): boolean {
    return this.isDiscarded || this.stored?.version === this.head.version;
  }

  get unsent(): number {
    if (this.head.delivery !== "pending") return 0;
    return Math.max(0, this.head.length - this.sent) + this.head.ending.length;
  }

  /** Adds the agent's next event. */
  append(json: string): void {
    if (!isTerminal(json)) {
      this.events.push(...this.head.ending);
      this.head = { ...this.head, ending: [], outcome: "open" };
      return this.insertBeforeEnding(json);
    }
    const { runId = this.head.runId } = decode(json);
    this.#change({ ending: [...this.head.ending, json], outcome: runId === this.head.runId ? "settled" : "open" });
  }

  /** Adds an event ahead of the ending. */
  insertBeforeEnding(json: string): void {
    this.events.push(json);
    this.size += json.length;
    this.#change({ length: this.events.length });
  }

  /**
   * Decides how the run ends, and returns the error event if one had to be added. The finish of a run
   * with another id may be replayed history, so it counts only if the stream ended there with no `failure`.
   */
  conclude(failure?: Failure): string | undefined {
    if (this.head.outcome !== "open") return undefined;
    if (!failure && this.head.ending.length > 0) {
      this.#change({ outcome: "settled" });
      return undefined;
    }
    const error = failed(failure ?? TRUNCATED);
    this.#change({ ending: [...this.head.ending, error], outcome: "cut" });
    return error;
  }

  /** Lets the ending be sent. The run must have been concluded. */
  seal(): void {
    if (!this.head.isSealed) this.#change({ isSealed: true });
  }

  setDelivery(delivery: Delivery): void {
    this.#change({ delivery });
  }

  #change(change: Partial<RunHead>): void {
    this.head = { ...this.head, ...change, version: this.head.version + 1 };
    this.changed.notify();
  }
}
