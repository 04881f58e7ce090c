// Sends a publication's batches to the hub, and retries for as long as that takes.
import { HubRefusal, retryDelay } from "../hub.js";
import { Signal, pause } from "../waiting.js";
import type { HubClient } from "./hub-client.js";
import type { Problems } from "./problems.js";
import { Publication, type PublishResult } from "./publication.js";
import type { Run } from "./run.js";

/** How long events gather before they are sent. */
const BATCH_MS = 200;
/** How often a quiet run sends an empty batch. Even in a background tab, that beats the hub's `producer_timeout`. */
const HEARTBEAT_MS = 30_000;
const LONGEST_RETRY_MS = 30_000;
/** Copies of one run that the hub may end early before the recorder gives up. */
const MAX_ATTEMPTS = 3;

export class Sender {
  /** Counts the requests that have failed. */
  failures = 0;
  /** Notify this to have failed requests tried again at once. */
  readonly retry = new Signal();
  readonly #client: HubClient;
  readonly #problems: Problems;
  readonly #signal: AbortSignal;
  readonly #onProgress: () => void;

  constructor(client: HubClient, problems: Problems, signal: AbortSignal, onProgress: () => void) {
    this.#client = client;
    this.#problems = problems;
    this.#signal = signal;
    this.#onProgress = onProgress;
  }

  /** Resolves once the hub has all of `run`, or will never take it. */
  async deliver(run: Run): Promise<void> {
    let result: PublishResult = "preempted";
    for (let attempt = 1; result === "preempted" && attempt <= MAX_ATTEMPTS; attempt++) {
      result = await this.#publish(run, new Publication(run, attempt));
      if (result === "preempted") run.sent = 0;
      // A second copy waits for the run's end, so that two live runs cannot keep superseding each other.
      while (result === "preempted" && !run.head.isSealed) await run.changed.wait(this.#signal);
    }
    if (result === "preempted")
      this.#problems.report("run_refused", "the hub kept ending a run before it was all sent");
    run.setDelivery(result === "sent" ? "sent" : "refused");
  }

  async #publish(run: Run, publication: Publication): Promise<PublishResult> {
    for (let failures = 0; ;) {
      // A deleted run that the hub has begun is still sent to its end, or it would stay open there.
      if (run.isDiscarded && publication.offset === 0) return "refused";
      try {
        if (publication.offset > 0) await this.#client.name(run.head);
        if (publication.result) return publication.result;
        if (!publication.hasUnsent && failures === 0) await run.changed.wait(this.#signal, HEARTBEAT_MS);
        await this.#sendBatch(run, publication);
        failures = 0;
        this.#problems.clear("send_failed");
        this.#onProgress();
        if (!run.head.isSealed) await pause(this.#signal, BATCH_MS);
      } catch (error) {
        this.#signal.throwIfAborted();
        this.failures++;
        const hint =
          error instanceof TypeError ? " (is it up, and does its cors_origins name this page's origin?)" : "";
        this.#problems.report("send_failed", `events are kept until the hub takes them${hint}`, error);
        this.#onProgress();
        await this.retry.wait(this.#signal, retryDelay(++failures, error, LONGEST_RETRY_MS));
      }
    }
  }

  async #sendBatch(run: Run, publication: Publication): Promise<void> {
    const batch = publication.next();
    try {
      publication.accept(batch, await this.#client.publish(run.head, publication.id, batch.offset, batch.items));
    } catch (error) {
      if (!(error instanceof HubRefusal)) throw error;
      const effect = publication.refuse(batch, error);
      if (effect === "unmoved") throw error;
      if (effect === "omitted") this.#problems.report("event_omitted", "the hub would not take an event", error);
      if (publication.result === "refused")
        this.#problems.report("run_refused", "the hub would not take a run", error);
    }
    run.sent = publication.offset;
  }
}
