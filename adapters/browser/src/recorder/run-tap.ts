// Records one stream of an agent's events, from the app's call until the run is sealed.
import { type BaseEvent, EventType, type RunStartedEvent } from "@ag-ui/client";
import { within } from "../waiting.js";
import type { Capturer } from "./capturer.js";
import { type RunStart, decode, encode, type Failure, firstEvents, isTerminal, placeholder } from "./events.js";
import type { Settings } from "./options.js";
import { describe, type Problems } from "./problems.js";
import { infoOf, type Run } from "./run.js";

/** How long a stream may stay open after its terminal event, as in the hub. */
const LINGER_MS = 3000;
/** How long a run's end waits for its last capture. */
const LAST_CAPTURE_MS = 5000;

/** What a tap needs of its recorder. */
export interface TapHost {
  settings: Settings;
  problems: Problems;
  capturer: Capturer | undefined;
  createRun(start: RunStart): Run;
  /** Counts an event, or returns a failure if the recording has no room for it. */
  admit(json: string): Failure | undefined;
  /** Whether there is room for optional events, such as captures. */
  hasRoomToSpare(): boolean;
  /** Stops the recording. */
  halt(failure: Failure): void;
  release(tap: RunTap): void;
}

export class RunTap {
  readonly #host: TapHost;
  readonly #start: RunStart;
  /** The run is created at the first event, which is usually the agent's own `RUN_STARTED`. */
  #run: Run | undefined;
  #phase: "streaming" | "ending" | "over" = "streaming";
  #linger: ReturnType<typeof setTimeout> | undefined;
  #captures: ReturnType<typeof setInterval> | undefined;
  /** The newest capture of each kind, since one that shows nothing new is left out. */
  readonly #shown = new Map<unknown, string>();

  constructor(host: TapHost, start: RunStart) {
    this.#host = host;
    this.#start = start;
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
    if (this.#run && this.#host.capturer) await within(LAST_CAPTURE_MS, this.#capture(this.#run));
    this.endNow(failure);
  }

  /** Ends the run now. */
  endNow(failure?: Failure): void {
    if (this.#phase === "streaming") this.#conclude(failure);
    if (this.#phase === "over") return;
    this.#phase = "over";
    this.#host.release(this);
    const run = this.#run;
    run?.seal();
    if (run) this.#callApp(() => this.#host.settings.onRunEnd?.(infoOf(run.head)));
  }

  #conclude(failure: Failure | undefined): void {
    this.#phase = "ending";
    // `connectAgent` on an agent that cannot connect ends with no event too, and is no run.
    const isAwaited = ["user", "tool"].includes(this.#start.input.messages.at(-1)?.role ?? "");
    const run = this.#run ?? (failure || isAwaited ? this.#open() : undefined);
    clearTimeout(this.#linger);
    clearInterval(this.#captures);
    const error = run?.conclude(failure && this.#redacted(failure));
    if (run && error) this.#reportEvent(run, error);
  }

  /** Passes a failure through `redact`, because an error's text may quote the agent's answer. */
  #redacted(failure: Failure): Failure {
    const json = this.#prepare({ type: EventType.RUN_ERROR, ...failure });
    return { code: failure.code, message: String((json && decode(json).message) ?? "") };
  }

  #open(started?: RunStartedEvent): Run {
    const { settings, capturer } = this.#host;
    const run = (this.#run = this.#host.createRun(this.#start));
    this.#callApp(() => settings.onRunStart?.(infoOf(run.head)));
    for (const event of firstEvents(this.#start, started)) this.#add(run, event);
    if (capturer && this.#phase === "streaming") {
      this.#captures = setInterval(() => void this.#capture(run), settings.captureIntervalMs);
      void this.#capture(run);
    }
    return run;
  }

  #add(run: Run, event: BaseEvent, how: "append" | "insertBeforeEnding" = "append"): void {
    const json = this.#prepare(event);
    if (json === undefined || run.head.isSealed) return;
    // A run's first terminal event is recorded whatever the limits.
    const isEnding = isTerminal(json) && run.head.ending.length === 0;
    const limit = isEnding ? undefined : this.#host.admit(json);
    if (limit) return this.#host.halt(limit);
    run[how](json);
    this.#reportEvent(run, json);
  }

  #prepare(event: BaseEvent): string | undefined {
    const { settings, problems } = this.#host;
    try {
      if (!settings.redact) return encode(event);
      const redacted = settings.redact(JSON.parse(JSON.stringify(event)));
      return redacted === null ? undefined : encode(redacted);
    } catch (cause) {
      problems.report("event_omitted", `a ${event.type} event could not be recorded`, cause);
      // What `redact` throws may quote what it was meant to hide.
      return placeholder(event, cause instanceof RangeError ? describe(cause) : "it could not be recorded");
    }
  }

  async #capture(run: Run): Promise<void> {
    if (!this.#host.hasRoomToSpare()) return;
    for (const event of (await this.#host.capturer?.capture()) ?? []) {
      const shown = JSON.stringify(event.value);
      if (this.#shown.get(event.name) !== shown) this.#add(run, event, "insertBeforeEnding");
      this.#shown.set(event.name, shown);
    }
  }

  #reportEvent(run: Run, json: string): void {
    this.#callApp(() => this.#host.settings.onEvent?.(decode(json), infoOf(run.head)));
  }

  #callApp(callback: () => unknown): void {
    this.#host.problems.guard("callback_failed", "a callback failed", callback);
  }
}
