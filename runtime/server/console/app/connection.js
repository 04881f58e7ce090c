// A browser's one connection to a tenant's feed, and the windows that share it.
//
// Each window says what it watches. When that changes, the feed is opened again, and every watch
// goes on from where it was. This runs in a shared worker, so it has no DOM and no storage.
/** @import { Target } from "./types.js" */

const FEED = new URL("../../v1/feed", import.meta.url);
/** How long to wait before the feed is opened again: for a new watch, a stale one, an outage, and a refusal. */
const WAIT_MS = { added: 10, removed: 2000, lost: 1000, refused: 5000 };
/** The hub sends its figures each second, so a feed that is silent for this long is dead. */
const SILENCE_MS = 10_000;
/** A window answers those figures. One that has not for this long has crashed, or is frozen. */
const ABSENCE_MS = 30_000;

/**
 * @typedef {{watches: (Target & {key: string})[]} | {isLeaving: true}} FromWindow
 * @typedef {{status: number, message: string}} Loss
 * @typedef {{figures: string} | {lost: Loss} | {isDropped: true} | {key: string, json: string}} ToWindow
 * @typedef {{port: MessagePort, target: Target & {key: string}, events: string[]}} Watch
 */

export class Connection {
  #headers;
  /** When each window was last heard from. @type {Map<MessagePort, number>} */
  #windows = new Map();
  /** @type {Map<string, Watch>} */
  #watches = new Map();
  /** What a new window is told first. @type {ToWindow | undefined} */
  #latest;
  #lifetime = new AbortController();
  /** @type {{at: number, timer: number} | undefined} */
  #reopening;
  /** The message that has announced the events which are being read.
   * @type {{key: string, frames: number, after: string | null} | undefined} */
  #announcement;

  /** @param {Record<string, string>} headers They name the session, and the tenant that it looks into. */
  constructor(headers) {
    this.#headers = headers;
  }

  /** @param {MessagePort} port */
  add(port) {
    port.onmessage = (/** @type {MessageEvent<FromWindow>} */ { data }) => {
      if ("isLeaving" in data) this.#drop(port);
      else this.#hear(port, data.watches);
    };
  }

  /** @param {MessagePort} port @param {Watch["target"][]} targets */
  #hear(port, targets) {
    if (this.#windows.size === 0) this.#reopenIn(WAIT_MS.added);
    else if (!this.#windows.has(port) && this.#latest) port.postMessage(this.#latest);
    this.#windows.set(port, Date.now());
    this.#forget(port, new Set(targets.map(({ key }) => key)));
    for (const target of targets.filter(({ key }) => !this.#watches.has(key))) {
      this.#watches.set(target.key, { port, target, events: [] });
      this.#reopenIn(WAIT_MS.added);
    }
  }

  /** Removes a window's watches, apart from those that it has `kept`. @param {MessagePort} port @param {Set<string>} kept */
  #forget(port, kept) {
    for (const [key, watch] of this.#watches) {
      if (watch.port !== port || kept.has(key)) continue;
      this.#watches.delete(key);
      this.#reopenIn(WAIT_MS.removed);
    }
  }

  /** @param {MessagePort} port */
  #drop(port) {
    this.#forget(port, new Set());
    this.#windows.delete(port);
    if (this.#windows.size === 0) this.#reopenIn(0);
  }

  /** @param {number} wait */
  #reopenIn(wait) {
    const at = Date.now() + wait;
    if (this.#reopening && this.#reopening.at <= at) return;
    clearTimeout(this.#reopening?.timer);
    this.#reopening = { at, timer: setTimeout(() => this.#open(), wait) };
  }

  async #open() {
    const lifetime = new AbortController();
    this.#lifetime.abort();
    this.#lifetime = lifetime;
    this.#reopening = this.#announcement = undefined;
    for (const watch of this.#watches.values()) watch.events = [];
    if (this.#windows.size === 0) return void (this.#latest = undefined);

    const refusal = await this.#read(lifetime).catch(() => undefined);
    if (lifetime !== this.#lifetime) return;
    this.#tellAll({ lost: refusal ?? { status: 0, message: "the hub cannot be reached" } });
    this.#reopenIn(refusal && refusal.status < 500 ? WAIT_MS.refused : WAIT_MS.lost);
  }

  /** Reads the feed until it ends. Gives the hub's refusal, if it has refused.
   * @param {AbortController} lifetime @returns {Promise<Loss | undefined>} */
  async #read(lifetime) {
    const expectMore = () => setTimeout(() => lifetime.abort(), SILENCE_MS);
    let silence = expectMore();
    const response = await fetch(FEED, {
      method: "POST",
      signal: lifetime.signal,
      headers: this.#headers,
      body: JSON.stringify({ watches: [...this.#watches.values()].map(({ target }) => target) }),
    });
    if (!response.ok) {
      const { error } = await response.json().catch(() => ({}));
      return { status: response.status, message: error?.message ?? `the hub answered ${response.status}` };
    }
    let unfinished = "";
    const write = (/** @type {string} */ text) => {
      lifetime.signal.throwIfAborted();
      clearTimeout(silence);
      silence = expectMore();
      const lines = text.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      for (const line of lines) if (line.startsWith("data: ")) this.#take(line.slice("data: ".length));
    };
    await response.body?.pipeThrough(new TextDecoderStream()).pipeTo(new WritableStream({ write }));
    return undefined;
  }

  /** JSON is passed on as text, so that its numbers stay exact. @param {string} json */
  #take(json) {
    if (this.#announcement) return this.#takeEvent(this.#announcement, json);
    const message = JSON.parse(json);
    if (message.frames) return void (this.#announcement = message);
    if (message.key === undefined) return this.#takeFigures(json);
    const watch = this.#watches.get(message.key);
    if (!watch) return;
    if (message.after) watch.target.after = message.after;
    if (message.ended || message.error) this.#watches.delete(message.key);
    watch.port.postMessage({ key: message.key, json });
  }

  /** Events are passed on only up to a position that the feed could go on from.
   * @param {{key: string, frames: number, after: string | null}} announcement @param {string} json */
  #takeEvent(announcement, json) {
    const { key, after } = announcement;
    const watch = this.#watches.get(key);
    watch?.events.push(json);
    if (--announcement.frames > 0) return;
    this.#announcement = undefined;
    if (!watch || !after) return;
    watch.target.after = after;
    watch.port.postMessage({ key, json: `{"after":"${after}","events":[${watch.events.splice(0).join(",")}]}` });
  }

  /** @param {string} figures */
  #takeFigures(figures) {
    for (const [port, heardAt] of this.#windows) {
      if (Date.now() - heardAt < ABSENCE_MS) continue;
      this.#drop(port);
      port.postMessage({ isDropped: true });
    }
    this.#tellAll({ figures });
  }

  /** @param {ToWindow} message */
  #tellAll(message) {
    this.#latest = message;
    for (const port of this.#windows.keys()) port.postMessage(message);
  }
}
