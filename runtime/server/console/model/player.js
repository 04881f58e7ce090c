// Moves a recording's cursor at the pace at which its events came.
/** @import { Recording } from "./recording.js" */
import { lastIndexWhere } from "./values.js";

/** A longer silence is cut to this. */
const MAX_SILENCE_MS = 1500;

export class Player {
  speed = 1;
  isPlaying = false;
  #frame = 0;
  #recording;

  /** @param {Recording} recording */
  constructor(recording) {
    this.#recording = recording;
  }

  /** How many events have been applied at the cursor. */
  get position() {
    return this.#recording.positionIn(this.#recording.entries) + 1;
  }

  /** At the end of a live run the cursor is let go, so that the run is followed. @param {number} position */
  seek(position) {
    const { entries, isLive } = this.#recording;
    const follows = isLive && position >= entries.length;
    this.#recording.moveTo(follows ? undefined : (entries[Math.min(position, entries.length) - 1]?.seq ?? 0));
  }

  pause() {
    this.isPlaying = false;
    cancelAnimationFrame(this.#frame);
  }

  /** Plays from the cursor, or from the start if that is at the end. */
  play() {
    const { entries, trace } = this.#recording;
    const dueAt = (/** @type {{seq: number} | undefined} */ entry) => trace.timesOf(entry?.seq ?? 0)?.latest ?? 0;
    this.isPlaying = true;
    this.seek(this.position === entries.length ? 0 : this.position);
    let clock = dueAt(entries[this.position - 1]);
    let last = performance.now();
    const advance = () => {
      const now = performance.now();
      const next = entries[this.position];
      clock = Math.max(clock + (now - last) * this.speed, dueAt(next) - MAX_SILENCE_MS);
      last = now;
      const reached = lastIndexWhere(entries, (entry) => dueAt(entry) <= clock) + 1;
      this.isPlaying = reached < entries.length;
      if (this.isPlaying) this.#frame = requestAnimationFrame(advance);
      if (reached > this.position || !this.isPlaying) this.seek(reached);
    };
    this.#frame = requestAnimationFrame(advance);
  }
}
