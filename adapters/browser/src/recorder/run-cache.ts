// Holds the runs that are live or unsent in memory, and saves them to the `RunStore` behind it.
import { Signal, pause } from "../waiting.js";
import { RunStore, newest } from "./run-store.js";
import type { Problems } from "./problems.js";
import { expired } from "./recordings.js";
import { isFinal, type Run, type RunHead } from "./run.js";

/** How long changes gather between writes, and so the most that a crash of the browser can lose. */
const SAVE_MS = 50;
const SAVE_RETRY_MS = 2000;

export class RunCache {
  readonly changed = new Signal();
  readonly store: RunStore;
  /** The length of the JSON that is in memory. */
  size = 0;
  readonly #runs = new Map<string, Run>();
  readonly #problems: Problems;
  readonly #signal: AbortSignal;

  constructor(account: string, problems: Problems, signal: AbortSignal) {
    this.store = new RunStore(account, (cause) => this.#storageFailed(cause));
    this.#problems = problems;
    this.#signal = signal;
  }

  /** The runs in memory. */
  get held(): Run[] {
    return [...this.#runs.values()];
  }

  /** The heads of all runs, in memory or stored, oldest first. */
  async heads(): Promise<RunHead[]> {
    const held = this.held.filter((run) => !run.isDiscarded).map((run) => run.head);
    return newest([...(await this.store.heads()), ...held]);
  }

  async load(id: string): Promise<Run | undefined> {
    return this.#runs.get(id) ?? this.store.load(id);
  }

  async delete(heads: RunHead[]): Promise<void> {
    for (const { id } of heads) {
      const run = this.#runs.get(id);
      if (run) run.isDiscarded = true;
    }
    await this.store.delete(heads.map(({ id }) => id));
  }

  /** Makes room for a recording that has just begun. */
  prune(maxRecordings: number): void {
    const pruning = this.heads().then((heads) => this.delete(expired(heads, maxRecordings)));
    pruning.catch((cause) => this.#storageFailed(cause));
  }

  /** Resolves to whether all runs could be saved. */
  async saveAll(): Promise<boolean> {
    return (await Promise.all(this.held.map((run) => this.#save(run)))).every(Boolean);
  }

  /** Saves without waiting, for a page that is unloading. */
  saveUnloadCopies(): void {
    for (const run of this.held.filter((run) => !run.isSaved && run.head.delivery !== "sent")) {
      this.#problems.guard("storage_failed", "the last events could not be kept", () => this.store.saveUnloadCopy(run));
    }
  }

  hold(run: Run): void {
    this.#runs.set(run.head.id, run);
    let counted = 0;
    const count = (): void => {
      this.size += run.size - counted;
      counted = run.size;
      this.changed.notify();
    };
    run.changed.listen(count);
    count();
  }

  /** Saves a held run as it changes, and drops it from memory once it is final and either saved or sent. */
  async keep(run: Run): Promise<void> {
    for (;;) {
      const wasFinal = isFinal(run.head);
      const hasSaved = await this.#save(run);
      if (wasFinal && (hasSaved || run.head.delivery === "sent")) break;
      if (run.isSaved && !isFinal(run.head)) await run.changed.wait(this.#signal);
      if (!hasSaved) await pause(this.#signal, SAVE_RETRY_MS);
      else if (!run.head.isSealed) await pause(this.#signal, SAVE_MS);
    }
    this.#runs.delete(run.head.id);
    this.size -= run.size;
    this.store.removeUnloadCopy(run.head.id);
  }

  async #save(run: Run): Promise<boolean> {
    if (run.isSaved) return true;
    try {
      await this.store.save(run).catch(async (cause) => {
        if (!(cause instanceof DOMException && cause.name === "QuotaExceededError")) throw cause;
        // The runs that the hub has are only copies here, so they make room.
        await this.delete((await this.store.heads()).filter((head) => head.isSealed && head.delivery === "sent"));
        await this.store.save(run);
      });
      this.#problems.clear("storage_failed");
      return true;
    } catch (cause) {
      this.#storageFailed(cause);
      return false;
    }
  }

  #storageFailed(cause: unknown): void {
    this.#problems.report("storage_failed", "the browser's storage failed, so events are kept in memory", cause);
  }
}
