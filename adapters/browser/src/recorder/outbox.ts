// Decides when each run is sent, and by which page.
//
// A page holds a Web Lock on each of its runs until that is final, so a free lock on an unfinished
// run means that its page is gone. A thread's runs are sent one at a time, oldest first, also across
// tabs, since a new run would cancel the one before. Waits are only ever for older runs.
import { pause } from "../waiting.js";
import { PAGE_CLOSED } from "./events.js";
import { Link } from "./link.js";
import type { Settings } from "./options.js";
import type { Problems } from "./problems.js";
import { countOf, type Run, type RunHead } from "./run.js";
import { Sender } from "./sender.js";
import { Shelf } from "./shelf.js";

/** A closing page's note may reach other tabs later than its lock does. */
const NOTE_MS = 500;

export class Outbox {
  readonly shelf: Shelf;
  readonly #settings: Settings;
  readonly #problems: Problems;
  readonly #closing = new AbortController();
  readonly #link: Link | undefined;
  readonly #sender: Sender | undefined;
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
    this.shelf = new Shelf(settings.account ?? "", problems, this.signal);
    if (settings.hub) {
      this.#link = new Link(settings.hub, settings.token, problems, this.signal);
      this.#sender = new Sender(this.#link, problems, this.signal, () => this.shelf.changed.ring());
    }
  }

  /** Aborted by `close`. */
  get signal(): AbortSignal {
    return this.#closing.signal;
  }

  get unsent(): number {
    const counts = [...this.shelf.held.map((run) => run.unsent), ...this.#backlog.values()];
    return counts.reduce((sum, count) => sum + count, 0);
  }

  /** Takes over what earlier pages have left, now and whenever another tab closes. */
  open(): void {
    const { signal } = this;
    addEventListener("online", () => this.#sender?.retry.ring(), { signal });
    const sweepAfterNote = ({ key, newValue }: StorageEvent): void => {
      if (key && newValue && this.shelf.journal.isNote(key)) this.#sweep();
    };
    addEventListener("storage", sweepAfterNote, { signal });
    this.#sweep();
  }

  add(run: Run): void {
    const { id, threadId } = run.head;
    this.#hold(run);
    this.#inBackground(this.#exclusively(id, () => this.shelf.keep(run)));
    if (run.head.delivery !== "pending") return;
    this.#inTurn(threadId, async () => {
      for (const head of await this.shelf.journal.unfinishedBefore(run.head)) await this.#adopt(head);
      await this.#sender?.deliver(run);
    });
  }

  /** Says whether everything has reached the hub, or with no hub the journal, once it has or an attempt has failed. */
  async flush(): Promise<boolean> {
    const sender = this.#sender;
    const failures = sender?.failures;
    sender?.retry.ring();
    await this.#sweeping;
    if (!sender) return this.shelf.saveAll();
    while (this.unsent > 0 && sender.failures === failures && !this.signal.aborted) {
      await this.shelf.changed.wait(this.signal).catch(() => undefined);
    }
    return this.unsent === 0;
  }

  /** Does what can be done without waiting, for a page that is leaving. */
  leave(): void {
    this.shelf.leaveNotes();
    for (const run of this.shelf.held) {
      // One that has not had its turn must not overtake the run before it.
      if (run.head.isSealed && run.head.delivery === "pending" && run.sent > 0) this.#link?.sendParting(run);
    }
  }

  close(): void {
    this.leave();
    this.#closing.abort();
    this.shelf.journal.disconnect();
  }

  /** Deletes runs, and gives up sending those that the hub has none of. */
  async delete(heads: RunHead[]): Promise<void> {
    for (const { id } of heads) this.#backlog.delete(id);
    const deleting = this.shelf.delete(heads);
    this.#sender?.retry.ring();
    this.shelf.changed.ring();
    await deleting;
  }

  #hold(run: Run): void {
    this.#handled.add(run.head.id);
    this.shelf.hold(run);
  }

  #sweep(): void {
    const sweep = async (): Promise<void> => {
      for (const head of (await this.shelf.journal.unfinished()).filter((head) => this.#isLeftOver(head))) {
        if (head.isSealed && head.delivery === "pending") this.#backlog.set(head.id, countOf(head));
        this.#inTurn(head.threadId, () => this.#adopt(head));
      }
      this.shelf.changed.ring();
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
        let run = await this.shelf.journal.load(id);
        if (isAlone && run && !run.head.isSealed) {
          await pause(this.signal, NOTE_MS);
          run = await this.shelf.journal.load(id);
        }
        this.#backlog.delete(id);
        this.shelf.changed.ring();
        if (!run || !(isAlone || run.head.isSealed)) return;
        run.conclude(PAGE_CLOSED);
        run.seal();
        this.#hold(run);
        const delivering = run.head.delivery === "pending" ? this.#sender?.deliver(run) : undefined;
        // The thread's next run need not wait for a journal that fails.
        await Promise.all([this.shelf.keep(run), Promise.resolve(delivering).then(endTurn)]);
      });
      void this.#inBackground(adopting).then(endTurn);
    });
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
