// A run's spans and the times of its events, as the hub has worked them out.
/** @import { AgUiEvent, SpanRecord, TraceChanges } from "../app/types.js" */
/** @import { Entry } from "./outline.js" */
import { lastIndexWhere } from "./values.js";

/** @typedef {SpanRecord & {outer?: Span, children: Span[], depth: number}} Span */

/** The kind and the id of the span that an event streams into. @param {AgUiEvent} event */
export function streamOf({ type, messageId, toolCallId }) {
  if (type.startsWith("TOOL_CALL_")) return `tool ${asId(toolCallId)}`;
  if (type.startsWith("TEXT_MESSAGE_")) return `message ${asId(messageId)}`;
  return type.startsWith("REASONING_MESSAGE_") ? `reasoning ${asId(messageId)}` : undefined;
}

/** An event of an unknown type may have anything in any field. @param {unknown} id */
const asId = (id) => (typeof id === "string" ? id : "");

export class Trace {
  /** All spans, and those of two kinds, by their first event. @type {Span[]} */
  spans = [];
  /** @type {Span[]} */
  calls = [];
  /** @type {Span[]} */
  exchanges = [];
  /** @type {number | null} */
  firstToken = null;
  isPartial = false;
  /** Where the time changes. `latest` is the latest time so far, since events may come out of order.
   * @type {{seq: number, time: number, latest: number}[]} */
  #times = [];
  #duration = 0;
  /** While the run goes on, when that duration was right. @type {number | undefined} */
  #measuredAt;

  /** @param {TraceChanges} changes @param {boolean} isLive */
  apply({ spans, times, duration, firstToken, partial }, isLive) {
    for (const record of spans) {
      if (this.spans[record.index]) Object.assign(this.spans[record.index], record);
      else this.#add(record);
    }
    for (const [seq, time] of times) {
      const last = this.#times.at(-1);
      if (seq > (last?.seq ?? 0)) this.#times.push({ seq, time, latest: Math.max(time, last?.latest ?? 0) });
    }
    this.firstToken = firstToken;
    this.isPartial = partial;
    this.#duration = duration;
    this.#measuredAt = isLive ? performance.now() : undefined;
  }

  /** @param {SpanRecord} record */
  #add(record) {
    const outer = record.parent === null ? undefined : this.spans[record.parent];
    const span = { ...record, outer, children: [], depth: outer ? outer.depth + 1 : 0 };
    outer?.children.push(span);
    this.spans.push(span);
    if (span.kind === "tool") this.calls.push(span);
    if (span.kind === "mcp") this.exchanges.push(span);
  }

  /** How long the run has lasted, in milliseconds. */
  get duration() {
    return this.#duration + (this.#measuredAt === undefined ? 0 : performance.now() - this.#measuredAt);
  }

  /** @param {Span} span */
  endOf(span) {
    return span.end ?? Math.max(span.start, this.duration);
  }

  /** When an event happened, once that is known. @param {number} seq @returns {{time: number, latest: number} | undefined} */
  timesOf(seq) {
    return this.#times[lastIndexWhere(this.#times, (change) => change.seq <= seq)];
  }

  /** The span that an event belongs to, or else the innermost one that was open then. @param {Entry} entry */
  spanOf({ seq, event }) {
    const begun = this.spans.slice(0, lastIndexWhere(this.spans, ({ firstSeq }) => firstSeq <= seq) + 1);
    if (event.type.startsWith("RUN_")) return begun.findLast(({ kind }) => kind === "run");
    const stream = streamOf(event);
    return (
      (stream ? begun.findLast(({ kind, id }) => `${kind} ${id}` === stream) : undefined) ??
      begun.findLast(({ firstSeq, lastSeq }) => firstSeq === seq || lastSeq === seq) ??
      begun.findLast(({ lastSeq }) => lastSeq === null || lastSeq > seq)
    );
  }

  /** Every span, each followed by what is inside it unless it is `folded`. @param {Set<Span>} folded */
  nested(folded) {
    const order = /** @type {Span[]} */ ([]);
    const ahead = this.spans.filter((span) => !span.outer).reverse();
    for (let span; (span = ahead.pop());) {
      order.push(span);
      if (!folded.has(span)) for (let at = span.children.length; at--;) ahead.push(span.children[at]);
    }
    return order;
  }
}
