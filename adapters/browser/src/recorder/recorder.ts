// The recorder as an app sees it.
//
// | File | Job |
// | --- | --- |
// | `subscriber`, `take`, `events` | From an agent's callbacks to a run's events |
// | `run`, `recordings` | What is recorded |
// | `shelf`, `journal` | Keeping runs, in memory and in the browser's storage |
// | `outbox` | Turns on a thread, and taking over the runs of pages that are gone |
// | `publication`, `sender`, `link` | Sending one run: its rules, its loop and its requests |
// | `camera`, `page` | Screenshots and DOM snapshots |
import { type AgentSubscriber, type Message, randomUUID, type RunAgentInput } from "@ag-ui/client";
import { Bell, within } from "../waiting.js";
import { Camera } from "./camera.js";
import { type Beginning, type Failure, PAGE_CLOSED, STOPPED } from "./events.js";
import { type RecorderOptions, type Settings, settingsOf } from "./options.js";
import { Outbox } from "./outbox.js";
import { describe, Problems, type RecorderError } from "./problems.js";
import { byRecording, recordedRun, type Recording, type RecordingSummary, summaryOf } from "./recordings.js";
import { Run, type RunHead } from "./run.js";
import { type RunRecorder, subscriberFor } from "./subscriber.js";
import { type Studio, Take } from "./take.js";

/** The JSON that may be in memory: that of live runs, and of this page's runs that the hub has yet to take. */
const MAX_WEIGHT = 128 << 20;
/** How often watchers hear of changes, which come with every event. */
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
  readonly #watchers = new Bell();
  readonly #takes = new Set<Take>();
  readonly #problems: Problems;
  /** Both are absent on a server, and after bad options. */
  readonly #outbox: Outbox | undefined;
  readonly #studio: Studio | undefined;
  #recording: Beginning["recording"] | undefined;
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
    this.#studio = this.#studioFor(settings, outbox);
    outbox.shelf.changed.listen(() => this.#changed());
    outbox.open();
    const leave = ({ persisted }: PageTransitionEvent): void => {
      // A page in the back-forward cache may yet go on.
      if (!persisted) this.#cutAll(PAGE_CLOSED);
      outbox.leave();
    };
    addEventListener("pagehide", leave, { signal: outbox.signal });
    this.start();
  }

  /** It is the same object until something in it changes. */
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

  /** Calls `listener` when the status changes, ten times a second at most. Gives a function that ends this. */
  readonly watch = (listener: (status: RecorderStatus) => void): (() => void) =>
    this.#watchers.listen(() =>
      this.#problems.contain("callback_failed", "a callback failed", () => listener(this.status)),
    );

  /** Ends the recording, if there is one, and begins another. */
  start(name = this.#studio?.settings.name): void {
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
    const [studio, recording] = [this.#studio, this.#recording];
    const take = studio && recording && new Take(studio, { input, messages: [...messages], at: Date.now(), recording });
    if (take) this.#takes.add(take);
    return {
      record: (event) => this.#contain(() => take?.record(event)),
      end: (error) => this.#contain(() => take?.end(error === undefined ? undefined : failureOf(error))),
    };
  }

  /** Sends what is waiting. Gives true once the hub has it all, and false once an attempt fails. With no hub, it saves. */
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
    return byRecording((await this.#outbox?.shelf.heads()) ?? []).map(summaryOf);
  }

  async load(id: string): Promise<Recording | undefined> {
    const [heads] = byRecording(await this.#headsOf(id));
    if (!heads) return undefined;
    const runs = await Promise.all(heads.map((head) => this.#outbox?.shelf.load(head.id)));
    return { ...summaryOf(heads), runs: runs.flatMap((run) => (run ? recordedRun(run) : [])) };
  }

  /** Deletes a recording from this browser, with what was not sent of it. The hub keeps what it has. */
  async delete(id: string): Promise<void> {
    if (id === this.#recording?.id) this.start(this.#recording.name);
    await this.#outbox?.delete(await this.#headsOf(id));
  }

  async #headsOf(recordingId: string): Promise<RunHead[]> {
    return ((await this.#outbox?.shelf.heads()) ?? []).filter((head) => head.recordingId === recordingId);
  }

  #studioFor(settings: Settings, outbox: Outbox): Studio {
    const isCapturing = settings.screenshots || settings.domSnapshots;
    return {
      settings,
      problems: this.#problems,
      camera: isCapturing ? new Camera(settings, this.#problems, outbox.signal) : undefined,
      createRun: (beginning) => {
        const run = new Run(this.#headOf(beginning, settings));
        outbox.add(run);
        if (this.#events === 0) outbox.shelf.prune(settings.maxRecordings);
        return run;
      },
      admit: (json) => {
        if (this.#events >= settings.maxEvents) return this.#limit(`its cap of ${settings.maxEvents} events`);
        if (outbox.shelf.weight + json.length > MAX_WEIGHT) return this.#limit("128 MiB of live and unsent events");
        this.#events++;
        return undefined;
      },
      hasRoomToSpare: () => outbox.shelf.weight < MAX_WEIGHT / 2,
      halt: (failure) => this.#halt(failure),
      release: (take) => this.#takes.delete(take),
    };
  }

  #headOf({ input: { threadId, runId }, recording }: Beginning, { hub, project }: Settings): RunHead {
    // Runs are sent in the order of their starts, so no two may share one.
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
    this.#cutAll(failure);
    this.#changed();
  }

  #cutAll(failure: Failure): void {
    for (const take of [...this.#takes]) this.#contain(() => take.cut(failure));
  }

  #contain(work: () => unknown): void {
    this.#problems.contain("internal_error", "the recorder failed", work);
  }

  #changed(): void {
    if (this.#isWatchDue) return;
    this.#isWatchDue = true;
    setTimeout(() => {
      this.#isWatchDue = false;
      this.#watchers.ring();
    }, WATCH_MS);
  }
}

function failureOf(error: unknown): Failure {
  const isAbort = error instanceof Error && error.name === "AbortError";
  return { code: isAbort ? "abort" : "client_error", message: describe(error).slice(0, 2048) };
}
