// One run's events, read from the log and kept up to date, and the event that its views are at.
/** @import { Sources } from "../app/sources.js" */
/** @import { Finding, Input, Run, StoredEvent, TraceChanges } from "../app/types.js" */
/** @import { Entry } from "./outline.js" */
import { read, readInput, readText, runPath } from "../app/api.js";
import { Findings } from "./findings.js";
import { parseExactly } from "./json.js";
import { Outline } from "./outline.js";
import { isActive } from "./thread.js";
import { Trace } from "./trace.js";
import { lastIndexWhere } from "./values.js";

/** The most of a run that a page reads. */
const MAX_EVENTS = 1_000_000;
const MAX_BYTES = 512 * 1024 * 1024;
/** The log's largest page, and how many are asked for at once. */
const PAGE = 10_000;
const PAGES_AT_ONCE = 3;

/** @typedef {{run: Run, events: StoredEvent[], trace: TraceChanges, findings?: Finding[]}} Update */

/** Fires `change` when it has read more, and `move` when the cursor moves. */
export class Recording extends EventTarget {
  /** @type {Entry[]} */
  entries = [];
  outline = new Outline();
  trace = new Trace();
  findings;
  /** @type {Input} */
  input = {};
  /** Whether everything that was stored when it was opened has been read. */
  isLoaded = false;
  /** Whether the run has more than a page reads. */
  isCut = false;
  /** The event that views show. Without one they show the newest. @type {number | undefined} */
  cursor;
  #reached = 0;
  #bytes = 0;
  #sources;

  /** Begins to read the run. @param {Run & {findings: Finding[]}} run @param {Sources} sources */
  constructor({ findings, ...run }, sources) {
    super();
    /** @type {Run} */
    this.run = run;
    this.findings = new Findings(findings);
    this.#sources = sources;
    sources.once(() => this.#load());
  }

  get isLive() {
    return this.run.endedAt === null;
  }

  /** The cursor, or the newest event's number. */
  get seq() {
    return Math.min(this.cursor ?? Infinity, this.entries.at(-1)?.seq ?? 0);
  }

  /** The position in `entries` of the last one that is not past `seq`, or -1. @param {{seq: number}[]} entries */
  positionIn(entries, seq = this.seq) {
    return lastIndexWhere(entries, (entry) => entry.seq <= seq);
  }

  /** The event with this number, if it has been read. @param {number | null} seq @returns {Entry | undefined} */
  entryAt(seq) {
    const entry = this.entries[this.positionIn(this.entries, seq ?? 0)];
    return entry?.seq === seq ? entry : undefined;
  }

  /** @param {number} after @param {number} last */
  entriesBetween(after, last) {
    return this.entries.slice(this.positionIn(this.entries, after) + 1, this.positionIn(this.entries, last) + 1);
  }

  /** The span of the event at the cursor. */
  spanAtCursor() {
    const entry = this.entries[this.positionIn(this.entries)];
    return entry && this.trace.spanOf(entry);
  }

  /** @param {number | undefined} seq */
  moveTo(seq) {
    this.cursor = seq;
    this.dispatchEvent(new Event("move"));
  }

  async #load() {
    const { run, isLive } = this;
    const { signal } = this.#sources;
    const readTrace = async () => this.trace.apply(await read(`${runPath(run)}/trace`, { signal }), isLive);
    // All three must be over before a failure is reported, since the next attempt goes on from them.
    const reads = await Promise.allSettled([
      readInput(run, signal).then((input) => (this.input = input)),
      readTrace(),
      this.#readThrough(Math.min(run.lastSeq, MAX_EVENTS)),
    ]);
    for (const outcome of reads) if (outcome.status === "rejected") throw outcome.reason;
    this.isLoaded = true;
    this.isCut = this.#reached < run.lastSeq;
    if (isLive && !this.isCut) this.#follow();
    this.dispatchEvent(new Event("change"));
  }

  #follow() {
    const following = new AbortController();
    const take = (/** @type {Update} */ { run, events, trace, findings }) => {
      this.run = run;
      this.#append(events);
      this.#bytes += JSON.stringify(events).length;
      this.trace.apply(trace, isActive(run));
      if (findings) this.findings = new Findings(findings);
      this.isCut = this.entries.length >= MAX_EVENTS || this.#bytes >= MAX_BYTES;
      if (this.isCut) following.abort();
      this.dispatchEvent(new Event("change"));
    };
    const { threadId, id } = this.run;
    this.#sources.watch({ threadId, runId: id, after: String(this.#reached) }, take, following.signal);
  }

  /** @param {number} last */
  async #readThrough(last) {
    /** @type {{until: number, range: Promise<{events: StoredEvent[], reached: number}>}[]} */
    const asked = [];
    for (let next = this.#reached; this.#reached < last;) {
      while (asked.length < PAGES_AT_ONCE && next < last) {
        const until = Math.min(last, next + PAGE);
        asked.push({ until, range: this.#readRange(next, until) });
        // The loop below reports this page's failure, unless an earlier failure has ended the loop.
        asked.at(-1)?.range.catch(() => {});
        next = until;
      }
      const [{ until, range }] = asked.splice(0, 1);
      const { events, reached } = await range;
      this.#append(events);
      this.#reached = reached;
      if (reached < until) return;
      if (until < last) this.dispatchEvent(new Event("change"));
    }
  }

  /** A page of large events is short, so a range may take several. @param {number} from @param {number} until */
  async #readRange(from, until) {
    const { signal } = this.#sources;
    const pages = [];
    let after = from;
    while (after < until && this.#bytes < MAX_BYTES) {
      const text = await readText(`${runPath(this.run)}/log`, { query: { after, limit: until - after }, signal });
      const { events, nextAfter } = parseExactly(text);
      this.#bytes += text.length;
      pages.push(events);
      after = nextAfter && nextAfter > after ? nextAfter : until;
    }
    return { events: pages.flat(), reached: after };
  }

  /** @param {StoredEvent[]} events */
  #append(events) {
    for (const entry of events) {
      this.entries.push(entry);
      this.outline.add(entry);
    }
  }
}
