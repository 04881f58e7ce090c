// Decides when each run is sent, and by which page.
//
// A page holds a Web Lock on each of its runs until the run is final, so a free lock on an unfinished
// run means that its page is gone. A thread's runs are sent one at a time, oldest first, also across
// tabs, since a new run would cancel the one before. A run waits only for older ones, so tabs cannot
// deadlock.
import { pause } from "../waiting.js";
import { PAGE_CLOSED } from "./events.js";
import { HubClient } from "./hub-client.js";
import type { Settings } from "./options.js";
import type { Problems } from "./problems.js";
import { countOf, type Run, type RunHead } from "./run.js";
import { Sender } from "./sender.js";
import { RunCache } from "./run-cache.js";

/** How long to wait for a closed page's unload copy, which may reach other tabs after its lock is free. */
const UNLOAD_COPY_MS = 500;

export class Outbox {
  readonly cache: RunCache;
  readonly #settings: Settings;
  readonly #problems: Problems;
  readonly #closing = new AbortController();
  readonly #client: HubClient | undefined;
  readonly #sender: Sender | undefined;
  /** Other pages' sealed runs that are queued here, with their numbers of events. */
  readonly #backlog = new Map<string, number>();
  /** The runs that this page has had, which would go on looking unfinished if the storage failed. */
  readonly #handled = new Set<string>();
  /** For each thread that has queued work, the promise of its last piece. */
  readonly #queues = new Map<string, Promise<void>>();
  #sweeping: Promise<void> = Promise.resolve();

  constructor(settings: Settings, problems: Problems) {
    this.#settings = settings;
    this.#problems = problems;
    this.cache = new RunCache(settings.account ?? "", problems, this.signal);
    if (settings.hub) {
      this.#client = new HubClient(settings.hub, settings.token, problems, this.signal);
      this.#sender = new Sender(this.#client, problems, this.signal, () => this.cache.changed.notify());
    }
  }

  /** The signal that `close` aborts. */
  get signal(): AbortSignal {
    return this.#closing.signal;
  }

  get unsent(): number {
    const counts = [...this.cache.held.map((run) => run.unsent), ...this.#backlog.values()];
    return counts.reduce((sum, count) => sum + count, 0);
  }

  /** Takes over what earlier pages have left, now and whenever another tab closes. */
  open(): void {
    const { signal } = this;
    addEventListener("online", () => this.#sender?.retry.notify(), { signal });
    const sweepAfterUnload = ({ key, newValue }: StorageEvent): void => {
      if (key && newValue && this.cache.store.isUnloadCopy(key)) this.#sweep();
    };
    addEventListener("storage", sweepAfterUnload, { signal });
    this.#sweep();
  }

  add(run: Run): void {
    const { id, threadId } = run.head;
    this.#hold(run);
    this.#inBackground(this.#exclusively(id, () => this.cache.keep(run)));
    if (run.head.delivery !== "pending") return;
    this.#enqueue(threadId, async () => {
      for (const head of await this.cache.store.unfinishedBefore(run.head)) await this.#adopt(head);
      await this.#sender?.deliver(run);
    });
  }

  /** Resolves to true once the hub has everything, or to false once an attempt fails. With no hub, it saves. */
  async flush(): Promise<boolean> {
    const sender = this.#sender;
    const failures = sender?.failures;
    sender?.retry.notify();
    await this.#sweeping;
    if (!sender) return this.cache.saveAll();
    while (this.unsent > 0 && sender.failures === failures && !this.signal.aborted) {
      await this.cache.changed.wait(this.signal).catch(() => undefined);
    }
    return this.unsent === 0;
  }

  /** Does what can be done without waiting, for a page that is unloading. */
  leave(): void {
    this.cache.saveUnloadCopies();
    for (const run of this.cache.held) {
      // A run that has not begun to be sent must not overtake the run before it.
      if (run.head.isSealed && run.head.delivery === "pending" && run.sent > 0) this.#client?.sendOnUnload(run);
    }
  }

  close(): void {
    this.leave();
    this.#closing.abort();
    this.cache.store.disconnect();
  }

  /** Deletes runs, and gives up sending those that the hub has none of. */
  async delete(heads: RunHead[]): Promise<void> {
    for (const { id } of heads) this.#backlog.delete(id);
    const deleting = this.cache.delete(heads);
    this.#sender?.retry.notify();
    this.cache.changed.notify();
    await deleting;
  }

  #hold(run: Run): void {
    this.#handled.add(run.head.id);
    this.cache.hold(run);
  }

  /** Queues the unfinished runs that other pages have stored. */
  #sweep(): void {
    const sweep = async (): Promise<void> => {
      for (const head of (await this.cache.store.unfinished()).filter((head) => this.#isLeftOver(head))) {
        if (head.isSealed && head.delivery === "pending") this.#backlog.set(head.id, countOf(head));
        this.#enqueue(head.threadId, () => this.#adopt(head));
      }
      this.cache.changed.notify();
    };
    this.#sweeping = this.#inBackground(sweep());
  }

  #isLeftOver(head: RunHead): boolean {
    return head.hub === this.#settings.hub && !this.#handled.has(head.id);
  }

  /** Waits until the run's page has finished with it or is gone, and does what is left to do. */
  async #adopt(head: RunHead): Promise<void> {
    const { id } = head;
    if (!this.#isLeftOver(head)) return;
    return new Promise((letNextStart) => {
      const adopting = this.#exclusively(id, async (isAlone) => {
        let run = await this.cache.store.load(id);
        if (isAlone && run && !run.head.isSealed) {
          await pause(this.signal, UNLOAD_COPY_MS);
          run = await this.cache.store.load(id);
        }
        this.#backlog.delete(id);
        this.cache.changed.notify();
        if (!run || !(isAlone || run.head.isSealed)) return;
        run.conclude(PAGE_CLOSED);
        run.seal();
        this.#hold(run);
        const delivering = run.head.delivery === "pending" ? this.#sender?.deliver(run) : undefined;
        // The thread's next run need not wait for a storage that keeps failing.
        await Promise.all([this.cache.keep(run), Promise.resolve(delivering).then(letNextStart)]);
      });
      void this.#inBackground(adopting).then(letNextStart);
    });
  }

  /** Pages on plain HTTP, other than localhost, have no locks, and cannot know if they are alone with a run. */
  async #exclusively(id: string, work: (isAlone: boolean) => Promise<void>): Promise<void> {
    if (!navigator.locks) return work(false);
    await navigator.locks.request(`runbus-recorder/${id}`, { signal: this.signal }, () => work(true));
  }

  #enqueue(threadId: string, work: () => Promise<void>): void {
    const done = this.#inBackground(Promise.resolve(this.#queues.get(threadId)).then(work));
    this.#queues.set(threadId, done);
    void done.then(() => this.#queues.get(threadId) === done && this.#queues.delete(threadId));
  }

  /** Reports a failure of `work`, so that the promise that it returns never rejects. */
  #inBackground(work: Promise<void>): Promise<void> {
    return work.catch((cause) => {
      if (!this.signal.aborted) this.#problems.report("internal_error", "the recorder failed", cause);
    });
  }
}
