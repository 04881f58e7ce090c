// The recorder's HTTP requests to the hub.
import { accepted, authorization, HubRefusal, runUrl, threadUrl, type Token } from "../hub.js";
import type { Problems } from "./problems.js";
import type { Run, RunHead } from "./run.js";

/** A request gets this long, plus a second for each 16 kB, which is what a slow uplink needs. */
const REQUEST_MS = 30_000;
const BYTES_PER_MS = 16;

export class HubClient {
  readonly #hub: string;
  readonly #token: Token | undefined;
  readonly #problems: Problems;
  readonly #signal: AbortSignal;
  /** The name that each thread was last given. */
  readonly #names = new Map<string, string>();
  /** The newest token, for `sendOnUnload`, which cannot wait for a fresh one. */
  #lastAuthorization: Record<string, string> = {};

  constructor(hub: string, token: Token | undefined, problems: Problems, signal: AbortSignal) {
    this.#hub = hub;
    this.#token = token;
    this.#problems = problems;
    this.#signal = signal;
  }

  /** Publishes `items` to the run `id`, and resolves to the hub's next offset. */
  async publish(head: RunHead, id: string, offset: number, items: string[]): Promise<number> {
    const response = await this.#request("POST", this.#eventsUrl(head, id, offset), `[${items.join()}]`);
    const { nextOffset } = await response.json().catch(() => ({}));
    if (!Number.isInteger(nextOffset)) throw new Error("the answer is not a hub's");
    return nextOffset;
  }

  /** Gives the thread its recording's name, once. A token that may not do so can still publish. */
  async name({ threadId, name }: RunHead): Promise<void> {
    if (!name || this.#names.get(threadId) === name) return;
    try {
      await this.#request("PATCH", threadUrl(this.#hub, threadId), JSON.stringify({ name }));
    } catch (error) {
      if (!(error instanceof HubRefusal) || error.isTemporary || error.status === 401) throw error;
      this.#problems.report("name_refused", "the thread could not be given the recording's name", error);
    }
    this.#names.set(threadId, name);
  }

  /**
   * Sends the rest of a sealed run in a request that outlives the page. Browsers refuse one above
   * 64 KiB; then, as after any failure, the next page sends it.
   */
  sendOnUnload({ head, events, sent }: Run): void {
    const body = `[${[...events.slice(sent), ...head.ending].join()}]`;
    const headers = { ...this.#lastAuthorization, "Content-Type": "application/json" };
    fetch(this.#eventsUrl(head, head.id, sent), { method: "POST", headers, body, keepalive: true }).catch(
      () => undefined,
    );
  }

  #eventsUrl({ threadId, project }: RunHead, id: string, offset: number): string {
    const inProject = project ? `&project=${encodeURIComponent(project)}` : "";
    return `${runUrl(this.#hub, threadId, id)}/events?offset=${offset}${inProject}`;
  }

  async #request(method: string, url: string, body: string): Promise<Response> {
    this.#lastAuthorization = await authorization(this.#token);
    const headers = { ...this.#lastAuthorization, "Content-Type": "application/json" };
    const timeout = AbortSignal.timeout(REQUEST_MS + Math.ceil(body.length / BYTES_PER_MS));
    return accepted(await fetch(url, { method, headers, body, signal: AbortSignal.any([this.#signal, timeout]) }));
  }
}
