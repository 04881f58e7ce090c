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

  /** At the end, the cursor is let go, so that a live run is followed. @param {number} position */
  seek(position) {
    const { entries } = this.#recording;
    this.#recording.moveTo(position >= entries.length ? undefined : (entries[position - 1]?.seq ?? 0));
  }

  pause() {
    this.isPlaying = false;
    cancelAnimationFrame(this.#frame);
  }

  /** Plays from the cursor, or from the start if that is at the end. */
  play() {
    const { entries, start } = this.#recording;
    this.isPlaying = true;
    this.seek(this.position === entries.length ? 0 : this.position);
    let clock = entries[this.position - 1]?.time ?? start;
    let last = performance.now();
    const advance = () => {
      const now = performance.now();
      const next = entries[this.position];
      clock = Math.max(clock + (now - last) * this.speed, (next?.time ?? 0) - MAX_SILENCE_MS);
      last = now;
      const reached = lastIndexWhere(entries, ({ time }) => time <= clock) + 1;
      this.isPlaying = reached < entries.length;
      if (this.isPlaying) this.#frame = requestAnimationFrame(advance);
      if (reached > this.position || !this.isPlaying) this.seek(reached);
    };
    this.#frame = requestAnimationFrame(advance);
  }
}
