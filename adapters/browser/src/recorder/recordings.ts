// A recording is the runs that one recorder took between a start and a stop.
import type { BaseEvent } from "@ag-ui/client";
import { decode } from "./events.js";
import { countOf, type Delivery, infoOf, isFinal, type Run, type RunHead, type RunInfo } from "./run.js";

export interface RecordingSummary {
  id: string;
  name: string | undefined;
  project: string | undefined;
  /** When its first run began, in Unix milliseconds. */
  startedAt: number;
  runCount: number;
  eventCount: number;
  /** How many of its runs the hub has yet to get whole. */
  pendingRuns: number;
}

export interface RecordedRun extends RunInfo {
  delivery: Delivery;
  events: BaseEvent[];
}

export interface Recording extends RecordingSummary {
  runs: RecordedRun[];
}

type Heads = [RunHead, ...RunHead[]];

/** Groups `heads`, which are oldest first, into recordings, newest first. */
export function byRecording(heads: RunHead[]): Heads[] {
  const groups = new Map<string, Heads>();
  for (const head of heads) {
    const group = groups.get(head.recordingId);
    if (group) group.push(head);
    else groups.set(head.recordingId, [head]);
  }
  return [...groups.values()].reverse();
}

export function summaryOf(heads: Heads): RecordingSummary {
  const [{ recordingId: id, name, project, startedAt }] = heads;
  const eventCount = heads.reduce((sum, head) => sum + countOf(head), 0);
  const pendingRuns = heads.filter((head) => head.delivery === "pending").length;
  return { id, name, project, startedAt, runCount: heads.length, eventCount, pendingRuns };
}

export const recordedRun = ({ head, events }: Run): RecordedRun => ({
  ...infoOf(head),
  delivery: head.delivery,
  events: [...events, ...head.ending].map(decode),
});

/** The runs of the recordings past the newest `kept`, but for those that are still being taken or sent. */
export function expired(heads: RunHead[], kept: number): RunHead[] {
  return byRecording(heads)
    .slice(kept)
    .filter((runs) => runs.every(isFinal))
    .flat();
}
