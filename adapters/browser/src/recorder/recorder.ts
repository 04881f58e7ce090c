// The recorder as an app sees it.
//
// | File | Job |
// | --- | --- |
// | `options`, `problems` | The app's settings; reporting what goes wrong |
// | `events`, `run`, `recordings` | What is recorded |
// | `run-store`, `run-cache` | Keeping runs, in the browser's storage and in memory |
// | `publication`, `hub-client`, `sender` | Sending one run: its rules, its requests and its loop |
// | `outbox` | The order in which a thread's runs are sent, and taking over those of closed pages |
// | `page`, `capturer` | Screenshots and DOM snapshots |
// | `subscriber`, `run-tap` | From an agent's callbacks to a run's events |
import { type AgentSubscriber, type Message, randomUUID, type RunAgentInput } from "@ag-ui/client";
import { Signal, within } from "../waiting.js";
import { Capturer } from "./capturer.js";
import { type RunStart, type Failure, PAGE_CLOSED, STOPPED } from "./events.js";
import { type RecorderOptions, type Settings, settingsOf } from "./options.js";
import { Outbox } from "./outbox.js";
import { describe, Problems, type RecorderError } from "./problems.js";
import { byRecording, recordedRun, type Recording, type RecordingSummary, summaryOf } from "./recordings.js";
import { Run, type RunHead } from "./run.js";
import { type RunRecorder, subscriberFor } from "./subscriber.js";
import { type TapHost, RunTap } from "./run-tap.js";

/** The most JSON that is held in memory, for live runs and for runs that the hub has yet to take. */
const MAX_SIZE = 128 << 20;
/** How often watchers are called at most, since the status changes with every event. */
const WATCH_MS = 100;
const CLOSE_MS = 5000;

export interface RecorderStatus {
  /** The recording that is being taken, if one is. */
  readonly recordingId: string | undefined;
  /** The events of the newest recording, which count toward `maxEvents`. */
  readonly events: number;
  /** The events that the hub has yet to take, those of earlier pages included. */
  readonly unsent: number;
  /** The newest problem. One with the hub, the storage or captures is withdrawn once that works again. */
  readonly error: RecorderError | undefined;
}

export const IDLE: RecorderStatus = { recordingId: undefined, events: 0, unsent: 0, error: undefined };

/** Records the runs of AG-UI agents in the page, keeps them in IndexedDB, and publishes them to a hub. */
export class Recorder {
  /** For `agent.subscribe`. One recorder can take any number of agents. */
  readonly subscriber: AgentSubscriber = subscriberFor((input, messages) => this.beginRun(input, messages));
  readonly #watchers = new Signal();
  readonly #taps = new Set<RunTap>();
  readonly #problems: Problems;
  /** The outbox and the host are absent on a server, and after invalid options. */
  readonly #outbox: Outbox | undefined;
  readonly #host: TapHost | undefined;
  #recording: RunStart["recording"] | undefined;
  #events = 0;
  #lastStart = 0;
  #status = IDLE;
  #isWatchDue = false;

  /** Begins a recording, and sends what earlier pages could not. On a server it does nothing. */
  constructor(options: RecorderOptions = {}) {
    this.#problems = new Problems(options.onError, () => this.#changed());
    if (typeof document === "undefined") return;
    let settings;
    try {
      settings = settingsOf(options);
    } catch (cause) {
      this.#problems.report("invalid_options", "nothing is recorded", cause);
      return;
    }
    const outbox = (this.#outbox = new Outbox(settings, this.#problems));
    this.#host = this.#hostFor(settings, outbox);
    outbox.cache.changed.listen(() => this.#changed());
    outbox.open();
    const leave = ({ persisted }: PageTransitionEvent): void => {
      // A page in the back-forward cache may yet go on.
      if (!persisted) this.#endAllNow(PAGE_CLOSED);
      outbox.leave();
    };
    addEventListener("pagehide", leave, { signal: outbox.signal });
    this.start();
  }

  /** The current status, which stays the same object until something in it changes. */
  get status(): RecorderStatus {
    const now: RecorderStatus = {
      recordingId: this.#recording?.id,
      events: this.#events,
      unsent: this.#outbox?.unsent ?? 0,
      error: this.#problems.newest,
    };
    const keys = Object.keys(now) as (keyof RecorderStatus)[];
    if (keys.some((key) => now[key] !== this.#status[key])) this.#status = now;
    return this.#status;
  }

  /** Calls `listener` when the status changes, ten times a second at most. Returns a function that ends this. */
  readonly watch = (listener: (status: RecorderStatus) => void): (() => void) =>
    this.#watchers.listen(() =>
      this.#problems.guard("callback_failed", "a callback failed", () => listener(this.status)),
    );

  /** Ends the recording, if there is one, and begins another. */
  start(name = this.#host?.settings.name): void {
    this.stop();
    if (!this.#outbox || this.#outbox.signal.aborted) return;
    this.#recording = { id: randomUUID(), name };
    this.#events = 0;
    this.#problems.clear("recording_limit");
  }

  /** Ends the recording. Its live runs end as failed, and sending goes on. */
  stop(): void {
    this.#halt(STOPPED);
  }

  /** Records a run by hand, for an app that has no `AbstractAgent`. */
  beginRun(input: RunAgentInput, messages: readonly Message[] = input.messages): RunRecorder {
    const host = this.#host;
    const recording = this.#recording;
    const tap = host && recording && new RunTap(host, { input, messages: [...messages], at: Date.now(), recording });
    if (tap) this.#taps.add(tap);
    return {
      record: (event) => this.#guard(() => tap?.record(event)),
      end: (error) => this.#guard(() => tap?.end(error === undefined ? undefined : failureOf(error))),
    };
  }

  /**
   * Sends what is waiting. Resolves to true once the hub has it all, and to false once an attempt fails.
   * With no hub, it saves to the browser's storage.
   */
  async flush(): Promise<boolean> {
    return (await this.#outbox?.flush()) ?? false;
  }

  /** Stops for good, after trying for five seconds to send what is waiting. The account's next recorder sends the rest. */
  async close(): Promise<void> {
    this.stop();
    await within(CLOSE_MS, this.flush());
    this.stop();
    this.#outbox?.close();
  }

  /** The recordings in this browser, newest first. A recording exists from its first run. */
  async list(): Promise<RecordingSummary[]> {
    return byRecording((await this.#outbox?.cache.heads()) ?? []).map(summaryOf);
  }

  async load(id: string): Promise<Recording | undefined> {
    const [heads] = byRecording(await this.#headsOf(id));
    if (!heads) return undefined;
    const runs = await Promise.all(heads.map((head) => this.#outbox?.cache.load(head.id)));
    return { ...summaryOf(heads), runs: runs.flatMap((run) => (run ? recordedRun(run) : [])) };
  }

  /** Deletes a recording from this browser, with what was not sent of it. The hub keeps what it has. */
  async delete(id: string): Promise<void> {
    if (id === this.#recording?.id) this.start(this.#recording.name);
    await this.#outbox?.delete(await this.#headsOf(id));
  }

  async #headsOf(recordingId: string): Promise<RunHead[]> {
    return ((await this.#outbox?.cache.heads()) ?? []).filter((head) => head.recordingId === recordingId);
  }

  #hostFor(settings: Settings, outbox: Outbox): TapHost {
    const isCapturing = settings.screenshots || settings.domSnapshots;
    return {
      settings,
      problems: this.#problems,
      capturer: isCapturing ? new Capturer(settings, this.#problems, outbox.signal) : undefined,
      createRun: (start) => {
        const run = new Run(this.#headOf(start, settings));
        outbox.add(run);
        if (this.#events === 0) outbox.cache.prune(settings.maxRecordings);
        return run;
      },
      admit: (json) => {
        if (this.#events >= settings.maxEvents) return this.#limit(`its cap of ${settings.maxEvents} events`);
        if (outbox.cache.size + json.length > MAX_SIZE) return this.#limit("128 MiB of live and unsent events");
        this.#events++;
        return undefined;
      },
      hasRoomToSpare: () => outbox.cache.size < MAX_SIZE / 2,
      halt: (failure) => this.#halt(failure),
      release: (tap) => this.#taps.delete(tap),
    };
  }

  #headOf({ input: { threadId, runId }, recording }: RunStart, { hub, project }: Settings): RunHead {
    // Runs are sent in the order of their starts, so no two may have the same start time.
    this.#lastStart = Math.max(Date.now(), this.#lastStart + 1);
    return {
      id: `${runId.replace(/[^\w-]/g, "_").slice(0, 64)}.${randomUUID().slice(-12)}`,
      recordingId: recording.id,
      name: recording.name,
      threadId,
      runId,
      startedAt: this.#lastStart,
      hub,
      project,
      delivery: hub ? "pending" : "local",
      version: 0,
      length: 0,
      ending: [],
      outcome: "open",
      isSealed: false,
    };
  }

  #limit(what: string): Failure {
    const failure = { code: "recording_limit", message: `the recording stopped at ${what}` } as const;
    this.#problems.report(failure.code, failure.message);
    return failure;
  }

  #halt(failure: Failure): void {
    this.#recording = undefined;
    this.#endAllNow(failure);
    this.#changed();
  }

  #endAllNow(failure: Failure): void {
    for (const tap of [...this.#taps]) this.#guard(() => tap.endNow(failure));
  }

  #guard(work: () => unknown): void {
    this.#problems.guard("internal_error", "the recorder failed", work);
  }

  #changed(): void {
    if (this.#isWatchDue) return;
    this.#isWatchDue = true;
    setTimeout(() => {
      this.#isWatchDue = false;
      this.#watchers.notify();
    }, WATCH_MS);
  }
}

function failureOf(error: unknown): Failure {
  const isAbort = error instanceof Error && error.name === "AbortError";
  return { code: isAbort ? "abort" : "client_error", message: describe(error).slice(0, 2048) };
}
