// One stream of an agent's, from the app's call to the sealed run.
import { type BaseEvent, EventType, type RunStartedEvent } from "@ag-ui/client";
import { within } from "../waiting.js";
import type { Camera } from "./camera.js";
import { type Beginning, decode, encode, type Failure, isTerminal, opening, standIn } from "./events.js";
import type { Settings } from "./options.js";
import { describe, type Problems } from "./problems.js";
import { infoOf, type Run } from "./run.js";

/** How long a stream may stay open after its terminal event, as in the hub. */
const LINGER_MS = 3000;
/** How long a run's end waits for its last capture. */
const LAST_CAPTURE_MS = 5000;

/** What a take needs of its recorder. */
export interface Studio {
  settings: Settings;
  problems: Problems;
  camera: Camera | undefined;
  createRun(beginning: Beginning): Run;
  /** Counts an event, or says that the recording has no room for it. */
  admit(json: string): Failure | undefined;
  /** Whether there is room for events that are not needed. */
  hasRoomToSpare(): boolean;
  /** Stops the recording. */
  halt(failure: Failure): void;
  release(take: Take): void;
}

export class Take {
  readonly #studio: Studio;
  readonly #beginning: Beginning;
  /** It begins with the first event, which is usually the agent's own `RUN_STARTED`. */
  #run: Run | undefined;
  #phase: "streaming" | "ending" | "over" = "streaming";
  #linger: ReturnType<typeof setTimeout> | undefined;
  #captures: ReturnType<typeof setInterval> | undefined;
  /** The newest capture of each kind, since one that shows nothing new is left out. */
  readonly #shown = new Map<unknown, string>();

  constructor(studio: Studio, beginning: Beginning) {
    this.#studio = studio;
    this.#beginning = beginning;
  }

  record(event: BaseEvent): void {
    if (this.#phase !== "streaming") return;
    const isFirstStart = !this.#run && event.type === EventType.RUN_STARTED;
    const run = this.#run ?? this.#open(isFirstStart ? (event as RunStartedEvent) : undefined);
    if (!isFirstStart) this.#add(run, event);
    clearTimeout(this.#linger);
    if (run.head.outcome === "settled") this.#linger = setTimeout(() => void this.end(), LINGER_MS);
  }

  /** Ends the run once the page has been captured as the run left it. Never rejects. */
  async end(failure?: Failure): Promise<void> {
    if (this.#phase !== "streaming") return;
    this.#conclude(failure);
    if (this.#run && this.#studio.camera) await within(LAST_CAPTURE_MS, this.#capture(this.#run));
    this.cut(failure);
  }

  /** Ends the run now. */
  cut(failure?: Failure): void {
    if (this.#phase === "streaming") this.#conclude(failure);
    if (this.#phase === "over") return;
    this.#phase = "over";
    this.#studio.release(this);
    const run = this.#run;
    run?.seal();
    if (run) this.#tell(() => this.#studio.settings.onRunEnd?.(infoOf(run.head)));
  }

  #conclude(failure: Failure | undefined): void {
    this.#phase = "ending";
    // `connectAgent` on an agent that cannot connect ends with no event too, and is no run.
    const isAwaited = ["user", "tool"].includes(this.#beginning.input.messages.at(-1)?.role ?? "");
    const run = this.#run ?? (failure || isAwaited ? this.#open() : undefined);
    clearTimeout(this.#linger);
    clearInterval(this.#captures);
    const error = run?.conclude(failure && this.#redacted(failure));
    if (run && error) this.#tellOf(run, error);
  }

  /** An error's text may quote the agent's answer. */
  #redacted(failure: Failure): Failure {
    const json = this.#prepare({ type: EventType.RUN_ERROR, ...failure });
    return { code: failure.code, message: String((json && decode(json).message) ?? "") };
  }

  #open(started?: RunStartedEvent): Run {
    const { settings, camera } = this.#studio;
    const run = (this.#run = this.#studio.createRun(this.#beginning));
    this.#tell(() => settings.onRunStart?.(infoOf(run.head)));
    for (const event of opening(this.#beginning, started)) this.#add(run, event);
    if (camera && this.#phase === "streaming") {
      this.#captures = setInterval(() => void this.#capture(run), settings.captureIntervalMs);
      void this.#capture(run);
    }
    return run;
  }

  #add(run: Run, event: BaseEvent, place: "append" | "interject" = "append"): void {
    const json = this.#prepare(event);
    if (json === undefined || run.head.isSealed) return;
    // Whatever the limits, a run gets to say how it ended.
    const isEnding = isTerminal(json) && run.head.ending.length === 0;
    const limit = isEnding ? undefined : this.#studio.admit(json);
    if (limit) return this.#studio.halt(limit);
    run[place](json);
    this.#tellOf(run, json);
  }

  #prepare(event: BaseEvent): string | undefined {
    const { settings, problems } = this.#studio;
    try {
      if (!settings.redact) return encode(event);
      const redacted = settings.redact(JSON.parse(JSON.stringify(event)));
      return redacted === null ? undefined : encode(redacted);
    } catch (cause) {
      problems.report("event_omitted", `a ${event.type} event could not be recorded`, cause);
      // What `redact` throws may quote what it was meant to hide.
      return standIn(event, cause instanceof RangeError ? describe(cause) : "it could not be recorded");
    }
  }

  async #capture(run: Run): Promise<void> {
    if (!this.#studio.hasRoomToSpare()) return;
    for (const event of (await this.#studio.camera?.capture()) ?? []) {
      const shown = JSON.stringify(event.value);
      if (this.#shown.get(event.name) !== shown) this.#add(run, event, "interject");
      this.#shown.set(event.name, shown);
    }
  }

  #tellOf(run: Run, json: string): void {
    this.#tell(() => this.#studio.settings.onEvent?.(decode(json), infoOf(run.head)));
  }

  #tell(callback: () => unknown): void {
    this.#studio.problems.contain("callback_failed", "a callback failed", callback);
  }
}
