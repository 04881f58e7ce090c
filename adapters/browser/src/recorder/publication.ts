// The rules of publishing one run, with no I/O: what to send next, and what each answer means.
//
// None of this state is stored. A page that takes a run over begins at offset 0, the hub skips what it
// has, and its answer says where to go on.
import type { HubRefusal } from "../hub.js";
import { decode, isTerminal, withThreadReset, placeholder } from "./events.js";
import type { Run } from "./run.js";

/** A batch's length in UTF-16 units, chosen so that it stays within the 1 MiB that proxies commonly allow. */
const MAX_BATCH_LENGTH = 256 << 10;

/** `preempted`: the hub ended the run early, by its `producer_timeout`, a cancel, or another run on the thread. */
export type PublishResult = "sent" | "refused" | "preempted";

export interface Batch {
  offset: number;
  items: string[];
  isEnding: boolean;
}

export class Publication {
  /** The run's id in the hub. */
  readonly id: string;
  /** How many items the hub has taken. */
  offset = 0;
  result: PublishResult | undefined;
  readonly #run: Run;
  readonly #events: readonly string[];
  /** Replacements for the items that the hub refused, by their JSON. The local copy keeps the real ones. */
  readonly #placeholders = new Map<string, string>();
  #maxItems = Infinity;

  /** An `attempt` after the first is a new run in the hub, and needs `run` to be sealed. */
  constructor(run: Run, attempt: number) {
    this.#run = run;
    this.id = attempt === 1 ? run.head.id : `${run.head.id}.${attempt}`;
    this.#events = attempt === 1 ? run.events : withThreadReset(run.events);
  }

  /** Whether there is anything to send. An empty batch only keeps the run alive. */
  get hasUnsent(): boolean {
    return this.offset < this.#events.length || this.#run.head.isSealed;
  }

  /** The next batch. The ending goes alone, since after a crash the hub may be ahead of the page and skip it. */
  next(): Batch {
    const { isSealed, ending } = this.#run.head;
    const isEnding = isSealed && this.offset >= this.#events.length;
    const items = isEnding ? ending : this.#nextEvents();
    return { offset: this.offset, items: items.map((json) => this.#placeholders.get(json) ?? json), isEnding };
  }

  accept(batch: Batch, nextOffset: number): void {
    this.offset = nextOffset;
    this.#maxItems *= 2;
    if (batch.isEnding) this.result = "sent";
  }

  /** Takes in a refusal, and returns its effect. `unmoved` means that the same batch is to be tried later. */
  refuse(batch: Batch, refusal: HubRefusal): "moved" | "omitted" | "unmoved" {
    const nextOffset = refusal.payload?.nextOffset ?? 0;
    if (refusal.code === "offset_gap") {
      // The hub has lost the run: its store was in memory, or the thread was deleted.
      this.offset = nextOffset;
    } else if (refusal.code === "run_ended") {
      // If only the recorder's own error is missing, the hub's ending will do, and the run is not sent again.
      const needed = this.#events.length + (this.#run.head.outcome === "cut" ? 0 : 1);
      this.result = nextOffset >= needed ? "sent" : "preempted";
      this.offset = nextOffset;
    } else if (refusal.code === "protocol_violation") {
      this.result = "refused";
    } else if (refusal.code === "invalid_input" || refusal.status === 413) {
      return this.#narrow(batch, refusal);
    } else {
      return "unmoved";
    }
    return "moved";
  }

  /** Halves the batch until the item at fault is found, and replaces it with a placeholder. */
  #narrow({ items, isEnding }: Batch, refusal: HubRefusal): "moved" | "omitted" {
    if (items.length > 1 && !isEnding) {
      this.#maxItems = Math.ceil(items.length / 2);
      // A terminal event and what follows it must stay in one batch.
      if (this.#nextEvents().length < items.length) return "moved";
    }
    const used = new Set(this.#placeholders.values());
    const [largest] = items.filter((json) => !used.has(json)).sort((a, b) => b.length - a.length);
    if (largest === undefined) {
      this.result = "refused";
      return "moved";
    }
    this.#placeholders.set(largest, placeholder(decode(largest), refusal.message));
    return "omitted";
  }

  #nextEvents(): string[] {
    const items: string[] = [];
    let length = 0;
    for (let json; (json = this.#events[this.offset + items.length]) !== undefined; items.push(json)) {
      length += json.length;
      const last = items.at(-1);
      const isFull = length > MAX_BATCH_LENGTH || items.length >= this.#maxItems;
      // The hub would close the run at the end of a batch that ended with a terminal event.
      if (isFull && last !== undefined && !isTerminal(last)) break;
    }
    return items;
  }
}
