// One run's events, read from the log and kept up to date, and the event that its views are at.
/** @import { Finding, Input, Run, StoredEvent } from "../app/types.js" */
/** @import { Entry, Span } from "./outline.js" */
import { read, readInput, request, runPath } from "../app/api.js";
import { followRun } from "../app/live.js";
import { Outline, getOrCreateList } from "./outline.js";
import { lastIndexWhere } from "./values.js";

/** The most of a run that a page reads. */
const MAX_EVENTS = 1_000_000;
const MAX_BYTES = 512 * 1024 * 1024;
/** The log's largest page, and how many are asked for at once. */
const PAGE = 10_000;
const PAGES_AT_ONCE = 3;

/** Whether an event's own `timestamp` can be a time in milliseconds. @param {unknown} time @returns {time is number} */
const isMillisecond = (time) => typeof time === "number" && time > 1e12 && time < 1e13;

/** Fires `change` when it has read more, and `move` when the cursor moves. */
export class Recording extends EventTarget {
  /** @type {Entry[]} */
  entries = [];
  outline = new Outline();
  /** By the event that they concern. @type {Map<number, Finding[]>} */
  findings = new Map();
  /** @type {Input} */
  input = {};
  /** When the run began, on its events' clock. */
  start = 0;
  /** Whether everything that was stored when it was opened has been read. */
  isLoaded = false;
  /** Whether the run has more than a page reads. */
  isCut = false;
  /** The event that views show. Without one they show the newest. @type {number | undefined} */
  cursor;
  #reached = 0;
  #bytes = 0;
  /** How far the producer's clock is from the time of arrival. */
  #skew = 0;
  #signal;

  /** @param {Run} run @param {AbortSignal} signal */
  constructor(run, signal) {
    super();
    this.run = run;
    this.#signal = signal;
  }

  get isLive() {
    return this.run.endedAt === null;
  }

  /** The cursor, or the newest event's number. */
  get seq() {
    return Math.min(this.cursor ?? Infinity, this.entries.at(-1)?.seq ?? 0);
  }

  /** Milliseconds from the start to the newest event. */
  get length() {
    return (this.entries.at(-1)?.time ?? this.start) - this.start;
  }

  /** @param {Span} span */
  endOf(span) {
    return span.end?.time ?? this.start + this.length;
  }

  /** The position in `entries` of the last one that is not past the cursor, or -1. @param {Entry[]} entries */
  positionIn(entries) {
    const { seq } = this;
    return lastIndexWhere(entries, (entry) => entry.seq <= seq);
  }

  /** @param {number | undefined} seq */
  moveTo(seq) {
    this.cursor = seq;
    this.dispatchEvent(new Event("move"));
  }

  /** Calls `onMore` whenever there is more to read. @param {() => void} onMore */
  follow(onMore) {
    if (this.isLive) followRun(this.run, () => Math.max(this.#reached, this.run.lastSeq), onMore, this.#signal);
  }

  /** Reads what is new. */
  async update() {
    const signal = this.#signal;
    const { findings, ...run } = await read(runPath(this.run), { signal });
    this.findings = new Map();
    for (const finding of findings) getOrCreateList(this.findings, Math.max(1, finding.seq)).push(finding);
    const input = this.#reached === 0 && readInput(run, signal).then((input) => (this.input = input));
    await Promise.all([input, this.#readThrough(Math.min(run.lastSeq, MAX_EVENTS))]);
    this.run = run;
    this.isLoaded = true;
    this.isCut = this.#reached < run.lastSeq;
    this.dispatchEvent(new Event("change"));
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
    const pages = [];
    let after = from;
    while (after < until && this.#bytes < MAX_BYTES) {
      const response = await request(`${runPath(this.run)}/log`, {
        query: { after, limit: until - after },
        signal: this.#signal,
      });
      const text = await response.text();
      const { events, nextAfter } = JSON.parse(text);
      this.#bytes += text.length;
      pages.push(events);
      after = nextAfter && nextAfter > after ? nextAfter : until;
    }
    return { events: pages.flat(), reached: after };
  }

  /** An event's own timestamp is preferred to the time of its arrival, which may have been hours later. @param {StoredEvent[]} stored */
  #append(stored) {
    let lastAt = "";
    let arrival = 0;
    for (const { seq, at, event } of stored) {
      if (at !== lastAt) {
        lastAt = at;
        arrival = Date.parse(at);
      }
      if (isMillisecond(event.timestamp)) this.#skew = event.timestamp - arrival;
      if (!this.entries.length)
        this.start = (this.run.agent ? Math.min(Date.parse(this.run.createdAt), arrival) : arrival) + this.#skew;
      const entry = { seq, time: Math.max(arrival + this.#skew, this.entries.at(-1)?.time ?? this.start), event };
      this.entries.push(entry);
      this.outline.add(entry);
    }
  }
}
