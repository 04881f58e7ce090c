// One recorded run, with no I/O.
//
// `events` only grows, so an index in it is the hub's offset. It never ends with a terminal event:
// the hub would close the run there, and an agent may replay history or add a late error. Those
// wait in `ending`, until more follows or the run is sealed.
import { Bell } from "../waiting.js";
import { decode, failed, type Failure, isTerminal, TRUNCATED } from "./events.js";

/** `local` was recorded with no hub. `refused` is a run that the hub would not take whole. */
export type Delivery = "local" | "pending" | "sent" | "refused";

export interface RunInfo {
  /** Its run id in the hub: the app's, with a suffix, because apps reuse theirs. */
  id: string;
  recordingId: string;
  threadId: string;
  /** The app's id for it. */
  runId: string;
  /** In Unix milliseconds. */
  startedAt: number;
}

/** All of a run but its events. */
export interface RunHead extends RunInfo {
  hub: string | undefined;
  project: string | undefined;
  name: string | undefined;
  delivery: Delivery;
  /** Counts changes, so that the newer of two copies can be told. */
  version: number;
  /** The length of `events`. */
  length: number;
  ending: string[];
  /** `settled`: its ending is the requested run's. `cut`: the recorder had to make one. */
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
  readonly changed = new Bell();
  readonly events: string[];
  /** It is replaced on each change, so a reference to it stays as it was. */
  head: RunHead;
  /** What IndexedDB holds of it. */
  stored: RunHead | undefined;
  /** How many of its events the hub has taken. */
  sent = 0;
  /** Whether its recording has been deleted. */
  isDiscarded = false;
  /** The length of its events' JSON. */
  weight: number;

  constructor(head: RunHead, events: string[] = [], stored?: RunHead) {
    this.head = head;
    this.events = events;
    this.stored = stored;
    this.weight = events.reduce((sum, json) => sum + json.length, 0);
  }

  get isSaved(): boolean {
    return this.isDiscarded || this.stored?.version === this.head.version;
  }

  get unsent(): number {
    if (this.head.delivery !== "pending") return 0;
    return Math.max(0, this.head.length - this.sent) + this.head.ending.length;
  }

  /** Takes the next event of the agent's. */
  append(json: string): void {
    if (!isTerminal(json)) {
      this.events.push(...this.head.ending);
      this.head = { ...this.head, ending: [], outcome: "open" };
      return this.interject(json);
    }
    const { runId = this.head.runId } = decode(json);
    this.#change({ ending: [...this.head.ending, json], outcome: runId === this.head.runId ? "settled" : "open" });
  }

  /** Adds an event ahead of the ending. */
  interject(json: string): void {
    this.events.push(json);
    this.weight += json.length;
    this.#change({ length: this.events.length });
  }

  /**
   * Settles how the run ends, and gives the event that this took. The finish of a run with another
   * id may be replayed history, so it counts only if the stream ended there with no `failure`.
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
    this.changed.ring();
  }
}
