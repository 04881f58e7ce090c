import type { BaseEvent } from "@ag-ui/client";
import type { Token } from "../hub.js";
import type { RecorderError } from "./problems.js";
import type { RunInfo } from "./run.js";

export interface RecorderOptions {
  /** The hub's URL, whole or as a path. Without it, recordings stay in the browser. */
  hub?: string;
  /** Needs the scope `publish`, and `run` in order to name threads. */
  token?: Token;
  /** Who is signed in. Each account has its own local recordings, so that none is sent with another's token. */
  account?: string;
  /** The hub's project for the recorded threads. */
  project?: string;
  /** The recording's name, which its threads take in the hub. */
  name?: string;
  /** The recording stops at this many events. 50,000 by default. */
  maxEvents?: number;
  /** How many recordings the browser keeps, beside those that are still to be sent. 50 by default. */
  maxRecordings?: number;
  /** Adds pictures of the page to each run. */
  screenshots?: boolean;
  /** Adds the page's HTML to each run. */
  domSnapshots?: boolean;
  /** The time between captures during a run: 5,000 by default, and at least 1,000. */
  captureIntervalMs?: number;
  /** Gets a copy of each event before it is kept or sent. Gives what to record, or `null` for nothing. */
  redact?: (event: BaseEvent) => BaseEvent | null;
  /** Gets each event as it was recorded. */
  onEvent?: (event: BaseEvent, run: RunInfo) => void;
  onRunStart?: (run: RunInfo) => void;
  onRunEnd?: (run: RunInfo) => void;
  /** Gets each problem once while it lasts. By default it goes to the console. */
  onError?: (error: RecorderError) => void;
}

export type Settings = RecorderOptions & { maxEvents: number; maxRecordings: number; captureIntervalMs: number };

/** Fills in the defaults, or throws an error that names the option at fault. */
export function settingsOf(options: RecorderOptions): Settings {
  return {
    ...options,
    hub: hubUrl(options.hub?.trim()),
    project: options.project?.trim() || undefined,
    maxEvents: atLeast(10, "maxEvents", options.maxEvents ?? 50_000),
    maxRecordings: atLeast(1, "maxRecordings", options.maxRecordings ?? 50),
    captureIntervalMs: atLeast(1000, "captureIntervalMs", options.captureIntervalMs ?? 5000),
  };
}

function hubUrl(hub: string | undefined): string | undefined {
  if (!hub) return undefined;
  if (!/^(https?:\/\/|\/)/i.test(hub)) throw new TypeError("hub must begin with http://, https:// or /");
  const { origin, pathname } = new URL(hub, location.href);
  return origin + pathname.replace(/\/+$/, "");
}

function atLeast(least: number, name: string, value: number): number {
  if (!(value >= least)) throw new RangeError(`${name} must be a number of at least ${least}`);
  return value;
}
