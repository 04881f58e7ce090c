// Takes screenshots and DOM snapshots one at a time, and loads the code for that on first use.
import { type BaseEvent, EventType } from "@ag-ui/client";
import { pause } from "../waiting.js";
import type { Settings } from "./options.js";
import type { Problems } from "./problems.js";

/** How long a capture waits, so that the app can render the events that it has just been sent. */
const RENDER_MS = 100;
const MAX_CAPTURE_LENGTH = 8 << 20;

export class Capturer {
  readonly #settings: Settings;
  readonly #problems: Problems;
  readonly #signal: AbortSignal;
  #running: Promise<unknown> = Promise.resolve();
  /** The capture that has not begun yet, which every caller shares until it does. */
  #next: Promise<BaseEvent[]> | undefined;

  constructor(settings: Settings, problems: Problems, signal: AbortSignal) {
    this.#settings = settings;
    this.#problems = problems;
    this.#signal = signal;
  }

  /** Resolves to events that show the page as it is after this call. Never rejects. */
  capture(): Promise<BaseEvent[]> {
    if (this.#next) return this.#next;
    const capture = async (): Promise<BaseEvent[]> => {
      await pause(this.#signal, RENDER_MS).finally(() => (this.#next = undefined));
      return this.#captureNow();
    };
    return (this.#running = this.#next =
      this.#running.then(capture).catch((cause) => {
        if (!this.#signal.aborted) this.#problems.report("capture_failed", "the page could not be captured", cause);
        return [];
      }));
  }

  async #captureNow(): Promise<BaseEvent[]> {
    if (document.hidden) return [];
    const { copyPage, toHtml, toJpeg } = await import("./page.js");
    const timestamp = Date.now();
    // The query and the fragment are left out because they may hold tokens.
    const view = { width: innerWidth, height: innerHeight, url: location.origin + location.pathname };
    const copy = await copyPage();
    const events: BaseEvent[] = [];
    const add = (name: string, field: string, content: string): void => {
      if (content.length > MAX_CAPTURE_LENGTH)
        this.#problems.report("capture_failed", `a ${name} was larger than 8 MiB`);
      else events.push({ type: EventType.CUSTOM, timestamp, name, value: { [field]: content, ...view } });
    };
    this.#problems.clear("capture_failed");
    if (this.#settings.screenshots) add("runbus.screenshot", "dataUrl", await toJpeg(copy));
    if (this.#settings.domSnapshots) add("runbus.dom", "html", toHtml(copy));
    return events;
  }
}
