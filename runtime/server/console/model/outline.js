// Where things begin and end in a run's events. The hub works out the messages and the state.
/** @import { AgUiEvent } from "../app/types.js" */
import { isObject } from "./values.js";

/**
 * @typedef {{seq: number, time: number, event: AgUiEvent}} Entry
 * @typedef {"run" | "step" | "subagent" | "message" | "reasoning" | "tool" | "mcp"} Kind
 */

/**
 * @typedef {object} Span
 * @property {Kind} kind
 * @property {string} name
 * @property {Entry} start
 * @property {Entry} [end] For a tool call, its result, or else the end of its arguments.
 * @property {Entry} [result] A call's result, or the reply to an MCP request.
 * @property {Entry[]} deltas
 * @property {boolean} isFailed
 * @property {Span} [parent]
 * @property {Span[]} children
 * @property {number} depth
 */

/** What a span has streamed, up to about `length`. @param {Span} span @param {number} [length] @param {number} [deltas] */
export function streamed(span, length = Infinity, deltas = span.deltas.length) {
  let text = "";
  for (let at = 0; at < deltas && text.length < length; at++) text += span.deltas[at].event.delta;
  return text;
}

export class Outline {
  /** All spans, and those of two kinds, by their start. @type {Span[]} */
  spans = [];
  /** @type {Span[]} */
  calls = [];
  /** @type {Span[]} */
  exchanges = [];
  /** @type {Entry[]} */
  stateChanges = [];
  /** Each activity's events. @type {Map<string, Entry[]>} */
  activities = new Map();
  /** @type {Entry[]} */
  screenshots = [];
  /** @type {Entry[]} */
  doms = [];
  /** The first text, reasoning or arguments that the agent sent. @type {Entry | undefined} */
  firstToken;
  /** @type {Span | undefined} */
  #run;
  /** The newest span of each kind and id. @type {Map<string, Span>} */
  #byId = new Map();
  /** The open steps of each subagent, and of the run under `undefined`. @type {Map<string | undefined, Span[]>} */
  #steps = new Map();
  /** @type {Set<Span>} */
  #open = new Set();

  /** @param {Entry} entry */
  add(entry) {
    const { event } = entry;
    switch (event.type) {
      case "TEXT_MESSAGE_CONTENT":
        return this.#continue(`message ${event.messageId}`, entry);
      case "REASONING_MESSAGE_CONTENT":
        return this.#continue(`reasoning ${event.messageId}`, entry);
      case "TOOL_CALL_ARGS":
        return this.#continue(`tool ${event.toolCallId}`, entry);
      case "TEXT_MESSAGE_START":
        return void this.#begin("message", event.messageId, event.role ?? "assistant", entry);
      case "TEXT_MESSAGE_END":
        return void this.#end(`message ${event.messageId}`, entry);
      case "REASONING_MESSAGE_START":
        return void this.#begin("reasoning", event.messageId, "reasoning", entry);
      case "REASONING_MESSAGE_END":
        return void this.#end(`reasoning ${event.messageId}`, entry);
      case "TOOL_CALL_START":
        return void this.calls.push(this.#begin("tool", event.toolCallId, event.toolCallName, entry));
      case "TOOL_CALL_END":
        return void this.#end(`tool ${event.toolCallId}`, entry);
      case "TOOL_CALL_RESULT":
        return this.#answerCall(entry);
      case "STEP_STARTED":
      case "STEP_FINISHED":
        return this.#step(entry);
      case "SUBAGENT_STARTED": {
        const parent = this.#byId.get(`tool ${event.parentToolCallId}`) ?? this.#holder(event.parentSubagentRunId);
        return void this.#begin("subagent", event.subagentRunId, event.name, entry, parent);
      }
      case "SUBAGENT_FINISHED":
      case "SUBAGENT_ERROR":
        return void this.#end(`subagent ${event.subagentRunId}`, entry, event.type === "SUBAGENT_ERROR");
      case "STATE_SNAPSHOT":
      case "STATE_DELTA":
        return void this.stateChanges.push(entry);
      case "ACTIVITY_SNAPSHOT":
      case "ACTIVITY_DELTA":
        return void getOrCreateList(this.activities, event.messageId).push(entry);
      case "CUSTOM":
        return this.#custom(entry);
      case "RUN_STARTED":
        this.#run = undefined;
        return void (this.#run = this.#begin("run", "", event.runId, entry));
      case "RUN_FINISHED":
      case "RUN_ERROR":
        // A late error belongs to the run that had finished.
        if (this.#run) this.#open.add(this.#run);
        for (const span of this.#open) {
          span.end = entry;
          span.isFailed = event.type === "RUN_ERROR";
        }
        this.#open.clear();
        this.#steps.clear();
    }
  }

  /** Every span, each followed by what is inside it unless it is `folded`. @param {Set<Span>} folded */
  nested(folded) {
    const order = /** @type {Span[]} */ ([]);
    const ahead = this.spans.filter((span) => !span.parent).reverse();
    for (let span; (span = ahead.pop());) {
      order.push(span);
      if (!folded.has(span)) for (let at = span.children.length; at--;) ahead.push(span.children[at]);
    }
    return order;
  }

  /** The span that takes what this subagent does now. @param {string | undefined} subagent */
  #holder(subagent) {
    return (
      this.#steps.get(subagent)?.at(-1) ??
      (subagent === undefined ? undefined : this.#byId.get(`subagent ${subagent}`)) ??
      this.#run
    );
  }

  /** @param {Kind} kind @param {string} id @param {string} name @param {Entry} start */
  #begin(kind, id, name, start, parent = this.#holder(start.event.subagentRunId)) {
    /** @type {Span} */
    const span = {
      kind,
      name,
      start,
      deltas: [],
      isFailed: false,
      parent,
      children: [],
      depth: parent ? parent.depth + 1 : 0,
    };
    parent?.children.push(span);
    this.spans.push(span);
    this.#byId.set(`${kind} ${id}`, span);
    this.#open.add(span);
    return span;
  }

  /** @param {string} key @param {Entry} entry */
  #continue(key, entry) {
    const span = this.#byId.get(key);
    span?.deltas.push(entry);
    if (!(span?.kind === "message" && span.name !== "assistant")) this.firstToken ??= entry;
  }

  /** @param {string} key @param {Entry} entry */
  #end(key, entry, isFailed = false) {
    const span = this.#byId.get(key);
    if (!span) return undefined;
    span.end = entry;
    span.isFailed = span.isFailed || isFailed;
    this.#open.delete(span);
    return span;
  }

  /** @param {Entry} entry */
  #answerCall(entry) {
    const id = entry.event.toolCallId;
    // The call was made in an earlier run, such as one that asked for approval.
    if (!this.#byId.has(`tool ${id}`)) this.calls.push(this.#begin("tool", id, id, entry));
    const call = this.#end(`tool ${id}`, entry);
    if (call) call.result = entry;
  }

  /** @param {Entry} entry */
  #step(entry) {
    const { type, stepName, subagentRunId } = entry.event;
    const steps = getOrCreateList(this.#steps, subagentRunId);
    const id = JSON.stringify([subagentRunId, stepName]);
    if (type === "STEP_STARTED") return void steps.push(this.#begin("step", id, stepName, entry));
    const step = this.#end(`step ${id}`, entry);
    if (step && steps.includes(step)) steps.splice(steps.lastIndexOf(step), 1);
  }

  /** @param {Entry} entry */
  #custom(entry) {
    const { name, value } = entry.event;
    if (!isObject(value)) return;
    if (name === "runbus.screenshot") this.screenshots.push(entry);
    if (name === "runbus.dom") this.doms.push(entry);
    if (name !== "runbus.mcp") return;
    const id = JSON.stringify([value.server, value.id]);
    const isReply = value.direction === "response";
    if (!isReply || !this.#byId.has(`mcp ${id}`)) {
      const call = typeof value.toolCallId === "string" ? this.#byId.get(`tool ${value.toolCallId}`) : undefined;
      this.exchanges.push(this.#begin("mcp", id, typeof value.method === "string" ? value.method : "?", entry, call));
    }
    const exchange = isReply && this.#end(`mcp ${id}`, entry, Boolean(value.error) || value.result?.isError === true);
    if (exchange) exchange.result = entry;
    if (exchange && exchange.isFailed && exchange.parent?.kind === "tool") exchange.parent.isFailed = true;
  }
}

/** @template Key, Item @param {Map<Key, Item[]>} lists @param {Key} key */
export function getOrCreateList(lists, key) {
  const list = lists.get(key) ?? [];
  lists.set(key, list);
  return list;
}
