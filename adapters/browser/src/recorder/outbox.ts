// Sees each run into the journal and to the hub, whichever page recorded it.
//
// A page holds a Web Lock on each of its runs until that is final, so a free lock on an unfinished
// run means that its page is gone. A thread's runs are sent one at a time, oldest first, also across
// tabs, since a new run would cancel the one before. Waits are only ever for older runs.
import { Bell, pause } from "../waiting.js";
import { PAGE_CLOSED } from "./events.js";
import { Journal, newest } from "./journal.js";
import { Link } from "./link.js";
import type { Settings } from "./options.js";
import type { Problems } from "./problems.js";
import { expired } from "./recordings.js";
import { countOf, isFinal, type Run, type RunHead } from "./run.js";
import { Sender } from "./sender.js";

/** How long changes gather between writes, and so the most that a crash of the browser can lose. */
const SAVE_MS = 50;
const SAVE_RETRY_MS = 2000;
/** A closing page's note may reach other tabs later than its lock does. */
const NOTE_MS = 500;

export class Outbox {
  readonly changed = new Bell();
  /** The length of the JSON that is in memory. */
  weight = 0;
  readonly #journal: Journal;
  readonly #settings: Settings;
  readonly #problems: Problems;
  readonly #closing = new AbortController();
  readonly #link: Link | undefined;
  readonly #sender: Sender | undefined;
  /** The runs in memory. One leaves once it is final, and saved or in the hub. */
  readonly #runs = new Map<string, Run>();
  /** Other pages' sealed runs that wait their turn, with their numbers of events. */
  readonly #backlog = new Map<string, number>();
  /** The runs that this page has had, which a journal that fails would go on calling unfinished. */
  readonly #handled = new Set<string>();
  /** The last turn on each thread that has any. */
  readonly #turns = new Map<string, Promise<void>>();
  #sweeping: Promise<void> = Promise.resolve();

  constructor(settings: Settings, problems: Problems) {
    this.#settings = settings;
    this.#problems = problems;
    this.#journal = new Journal(settings.account ?? "", (cause) => this.#storageFailed(cause));
    if (settings.hub) {
      this.#link = new Link(settings.hub, settings.token, problems, this.signal);
      this.#sender = new Sender(this.#link, problems, this.signal, () => this.changed.ring());
    }
  }

  /** Aborted by `close`. */
  get signal(): AbortSignal {
    return this.#closing.signal;
  }

  get unsent(): number {
    const counts = [...[...this.#runs.values()].map((run) => run.unsent), ...this.#backlog.values()];
    return counts.reduce((sum, count) => sum + count, 0);
  }

  /** Takes over what earlier pages have left, now and whenever another tab closes. */
  open(): void {
    const { signal } = this;
    addEventListener("online", () => this.#sender?.retry.ring(), { signal });
    addEventListener("storage", ({ key, newValue }) => newValue && this.#journal.isNote(key ?? "") && this.#sweep(), {
      signal,
    });
    this.#sweep();
  }

  add(run: Run): void {
    const { id, threadId } = run.head;
    this.#hold(run);
    this.#inBackground(this.#exclusively(id, () => this.#keep(run)));
    if (run.head.delivery !== "pending") return;
    this.#inTurn(threadId, async () => {
      for (const head of await this.#journal.unfinishedBefore(run.head)) await this.#adopt(head);
      await this.#sender?.deliver(run);
    });
  }

  /** Says whether everything has reached the hub, or with no hub the journal, once it has or an attempt has failed. */
  async flush(): Promise<boolean> {
    const sender = this.#sender;
    const failures = sender?.failures;
    sender?.retry.ring();
    await this.#sweeping;
    if (!sender) return (await Promise.all([...this.#runs.values()].map((run) => this.#save(run)))).every(Boolean);
    while (this.unsent > 0 && sender.failures === failures && !this.signal.aborted) {
      await this.changed.wait(this.signal).catch(() => undefined);
    }
    return this.unsent === 0;
  }

  /** Does what can be done without waiting, for a page that is leaving. */
  leave(): void {
    for (const run of this.#runs.values()) {
      const { isSealed, delivery } = run.head;
      // One that has not had its turn must not overtake the run before it.
      if (isSealed && delivery === "pending" && run.sent > 0) this.#link?.sendParting(run);
      if (run.isSaved || delivery === "sent") continue;
      this.#problems.contain("storage_failed", "the last events could not be kept", () => this.#journal.leaveNote(run));
    }
  }

  close(): void {
    this.leave();
    this.#closing.abort();
    this.#journal.disconnect();
  }

  /** Oldest first. */
  async heads(): Promise<RunHead[]> {
    const held = [...this.#runs.values()].filter((run) => !run.isDiscarded).map((run) => run.head);
    return newest([...(await this.#journal.heads()), ...held]);
  }

  async load(id: string): Promise<Run | undefined> {
    return this.#runs.get(id) ?? this.#journal.load(id);
  }

  async delete(heads: RunHead[]): Promise<void> {
    for (const { id } of heads) {
      const run = this.#runs.get(id);
      if (run) run.isDiscarded = true;
      this.#backlog.delete(id);
    }
    this.#sender?.retry.ring();
    this.changed.ring();
    await this.#journal.delete(heads.map(({ id }) => id));
  }

  /** Makes room for a recording that has just begun. */
  prune(): void {
    const { maxRecordings } = this.#settings;
    const pruning = this.heads().then((heads) => this.delete(expired(heads, maxRecordings)));
    pruning.catch((cause) => this.#storageFailed(cause));
  }

  #sweep(): void {
    const sweep = async (): Promise<void> => {
      for (const head of (await this.#journal.unfinished()).filter((head) => this.#isLeftOver(head))) {
        if (head.isSealed && head.delivery === "pending") this.#backlog.set(head.id, countOf(head));
        this.#inTurn(head.threadId, () => this.#adopt(head));
      }
      this.changed.ring();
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
    return new Promise((endTurn) => {
      const adopting = this.#exclusively(id, async (isAlone) => {
        let run = await this.#journal.load(id);
        if (isAlone && run && !run.head.isSealed)
          run = await pause(this.signal, NOTE_MS).then(() => this.#journal.load(id));
        this.#backlog.delete(id);
        this.changed.ring();
        if (!run || !(isAlone || run.head.isSealed)) return;
        run.conclude(PAGE_CLOSED);
        run.seal();
        this.#hold(run);
        const delivering = run.head.delivery === "pending" ? this.#sender?.deliver(run) : undefined;
        // The thread's next run need not wait for a journal that fails.
        await Promise.all([this.#keep(run), Promise.resolve(delivering).then(endTurn)]);
      });
      void this.#inBackground(adopting).then(endTurn);
    });
  }

  #hold(run: Run): void {
    this.#runs.set(run.head.id, run);
    this.#handled.add(run.head.id);
    let counted = 0;
    const count = (): void => {
      this.weight += run.weight - counted;
      counted = run.weight;
      this.changed.ring();
    };
    run.changed.listen(count);
    count();
  }

  /** Saves `run` as it changes, until it need not be in memory. */
  async #keep(run: Run): Promise<void> {
    for (;;) {
      const wasFinal = isFinal(run.head);
      const hasSaved = await this.#save(run);
      if (wasFinal && (hasSaved || run.head.delivery === "sent")) break;
      if (run.isSaved && !isFinal(run.head)) await run.changed.wait(this.signal);
      if (!hasSaved) await pause(this.signal, SAVE_RETRY_MS);
      else if (!run.head.isSealed) await pause(this.signal, SAVE_MS);
    }
    this.#runs.delete(run.head.id);
    this.weight -= run.weight;
    this.#journal.forgetNote(run.head.id);
  }

  async #save(run: Run): Promise<boolean> {
    if (run.isSaved) return true;
    try {
      await this.#journal.save(run).catch(async (cause) => {
        if (!(cause instanceof DOMException && cause.name === "QuotaExceededError")) throw cause;
        // What the hub has is only a copy.
        await this.delete((await this.#journal.heads()).filter((head) => head.isSealed && head.delivery === "sent"));
        await this.#journal.save(run);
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

  /** Pages on plain HTTP, other than localhost, have no locks, and cannot know if they are alone with a run. */
  async #exclusively(id: string, work: (isAlone: boolean) => Promise<void>): Promise<void> {
    if (!navigator.locks) return work(false);
    await navigator.locks.request(`runbus-recorder/${id}`, { signal: this.signal }, () => work(true));
  }

  #inTurn(threadId: string, work: () => Promise<void>): void {
    const turn = this.#inBackground(Promise.resolve(this.#turns.get(threadId)).then(work));
    this.#turns.set(threadId, turn);
    void turn.then(() => this.#turns.get(threadId) === turn && this.#turns.delete(threadId));
  }

  /** Never rejects. */
  #inBackground(work: Promise<void>): Promise<void> {
    return work.catch((cause) => {
      if (!this.signal.aborted) this.#problems.report("internal_error", "the recorder failed", cause);
    });
  }
}
