// The events that the recorder makes itself, and the form in which it keeps all of them.
import { EventType, PROTOCOL_VERSION } from "@ag-ui/client";
import type { BaseEvent, Message, RunAgentInput, RunFinishedEvent, RunStartedEvent } from "@ag-ui/client";

/** The hub's default limit on an event, and the most that the official client reads. */
const MAX_EVENT_BYTES = 10 << 20;

/** Makes a snapshot remove the activities that it does not list. */
const REPLACES_ACTIVITIES = { "@ag-ui/client": { authoritativeActivityTypes: null } };

/** Why a run ended without a terminal event of its agent's. */
export interface Failure {
  code: string;
  message: string;
}

export const PAGE_CLOSED: Failure = { code: "page_closed", message: "the page was closed or reloaded during the run" };
export const TRUNCATED: Failure = { code: "stream_truncated", message: "the agent's stream ended before its run did" };
export const STOPPED: Failure = { code: "recording_stopped", message: "the recording was stopped during the run" };

/** An event's JSON, with a timestamp, and with its type first so that `isTerminal` need not parse it. */
export function encode({ type, timestamp = Date.now(), ...rest }: BaseEvent): string {
  const json = JSON.stringify({ type, timestamp, ...rest });
  // A UTF-16 unit is three bytes at most.
  if (3 * json.length > MAX_EVENT_BYTES && new Blob([json]).size > MAX_EVENT_BYTES) {
    throw new RangeError("it is larger than 10 MiB");
  }
  return json;
}

export const decode = (json: string): BaseEvent => JSON.parse(json);

export const isTerminal = (json: string): boolean => /^\{"type":"RUN_(FINISHED|ERROR)"/.test(json);

export const failed = (failure: Failure): string => encode({ type: EventType.RUN_ERROR, ...failure });

/** What is known about a run before its first event. */
export interface RunStart {
  input: RunAgentInput;
  /** What the page holds. Unlike the input, it has activity messages. */
  messages: readonly Message[];
  at: number;
  recording: { id: string; name?: string };
}

/**
 * A run's first events. The hub has seen no input, so snapshots tell it what the page holds, which
 * also carries edits, regenerations and the results of the page's own tools.
 */
export function firstEvents({ input, messages, at, recording }: RunStart, own?: RunStartedEvent): BaseEvent[] {
  const { threadId, runId } = input;
  const started = own ?? { type: EventType.RUN_STARTED, threadId, runId, protocolVersion: PROTOCOL_VERSION };
  const timestamp = own?.timestamp ?? at;
  const known = new Set(messages.map(({ id }) => id));
  const echoed = own?.input?.messages.filter(({ id }) => !known.has(id)) ?? [];
  return [
    { ...started, timestamp, input: own?.input ?? input, metadata: { ...own?.metadata, runbus: { recording } } },
    {
      type: EventType.MESSAGES_SNAPSHOT,
      timestamp,
      messages: [...messages, ...echoed],
      metadata: REPLACES_ACTIVITIES,
    },
    { type: EventType.STATE_SNAPSHOT, timestamp, snapshot: input.state ?? {} },
  ];
}

/** The JSON that replaces an event that cannot be recorded. An event that starts or ends a run still does. */
export function placeholder(event: BaseEvent, reason: string): string {
  const { type, timestamp, threadId, runId, protocolVersion, code } = event;
  const metadata = { runbus: { omitted: reason } };
  switch (type) {
    case EventType.RUN_STARTED:
      return encode({ type, timestamp, threadId, runId, protocolVersion, metadata });
    case EventType.RUN_FINISHED:
      return encode({ type, timestamp, threadId, runId, outcome: bareOutcome(event as RunFinishedEvent), metadata });
    case EventType.RUN_ERROR:
      return encode({ type, timestamp, code, message: "the error's text was left out", metadata });
    default:
      return encode({ type: EventType.CUSTOM, timestamp, name: "runbus.omitted", value: { type, reason } });
  }
}

function bareOutcome({ outcome }: RunFinishedEvent): RunFinishedEvent["outcome"] {
  if (outcome?.type !== "interrupt") return outcome;
  return { type: "interrupt", interrupts: outcome.interrupts.map(({ id, reason }) => ({ id, reason })) };
}

/**
 * A run's events, for a thread that already holds part of that run. The run's own snapshot removes that part,
 * but a snapshot with no reasoning keeps the thread's. So two more snapshots come first and remove all reasoning.
 */
export function withThreadReset(events: readonly string[]): string[] {
  const [started, ...rest] = events;
  if (started === undefined) return [];
  const { timestamp } = decode(started);
  const snapshot = (role: string): string =>
    encode({ type: EventType.MESSAGES_SNAPSHOT, timestamp, messages: [{ id: "runbus-reset", role, content: "" }] });
  return [started, snapshot("reasoning"), snapshot("assistant"), ...rest];
}
