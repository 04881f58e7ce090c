// A run's events, sorted by the views that need them.
/** @import { StoredEvent } from "../app/types.js" */
/** @import { Span } from "./trace.js" */
import { isObject } from "./json.js";
import { streamOf } from "./trace.js";
import { getOrCreateList, lastIndexWhere } from "./values.js";

/** @typedef {StoredEvent} Entry */

export class Outline {
  /** @type {Entry[]} */
  stateChanges = [];
  /** Each activity's events. @type {Map<string, Entry[]>} */
  activities = new Map();
  /** @type {Entry[]} */
  screenshots = [];
  /** @type {Entry[]} */
  doms = [];
  /** By the kind and the id of their span. @type {Map<string | undefined, Entry[]>} */
  #deltas = new Map();

  /** @param {Entry} entry */
  add(entry) {
    const { event } = entry;
    switch (event.type) {
      case "TEXT_MESSAGE_CONTENT":
      case "REASONING_MESSAGE_CONTENT":
      case "TOOL_CALL_ARGS":
        return void getOrCreateList(this.#deltas, streamOf(event)).push(entry);
      case "STATE_SNAPSHOT":
      case "STATE_DELTA":
        return void this.stateChanges.push(entry);
      case "ACTIVITY_SNAPSHOT":
      case "ACTIVITY_DELTA":
        return void getOrCreateList(this.activities, event.messageId).push(entry);
      case "CUSTOM":
        if (event.name === "runbus.screenshot" && isObject(event.value)) this.screenshots.push(entry);
        if (event.name === "runbus.dom" && isObject(event.value)) this.doms.push(entry);
    }
  }

  /** The first `limit` events that have streamed a span's text or arguments. @param {Span} span @param {number} [limit] */
  deltasOf({ kind, id, firstSeq, lastSeq }, limit = Infinity) {
    const deltas = this.#deltas.get(`${kind} ${id}`) ?? [];
    const countThrough = (/** @type {number} */ last) => lastIndexWhere(deltas, ({ seq }) => seq <= last) + 1;
    const from = countThrough(firstSeq);
    return deltas.slice(from, Math.min(from + limit, countThrough(lastSeq ?? Infinity)));
  }

  /** What a span has streamed, in its first `limit` deltas. @param {Span} span @param {number} [limit] */
  streamed(span, limit) {
    const deltas = this.deltasOf(span, limit);
    return deltas.map(({ event }) => event.delta).join("");
  }
}
