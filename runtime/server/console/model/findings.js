// A run's findings, by the events that they concern.
/** @import { Finding } from "../app/types.js" */
import { getOrCreateList } from "./values.js";

/** Something that the agent sent, and of which the hub made no event. It came after the event `seq`.
 * @typedef {{seq: number, item: number, findings: Finding[]}} Dropped */

export class Findings {
  /** The findings that point at each event. @type {Map<number, Finding[]>} */
  byEvent = new Map();
  /** @type {Dropped[]} */
  dropped = [];
  /** The events that the hub added. @type {Set<number>} */
  added = new Set();

  /** @param {Finding[]} all */
  constructor(all = []) {
    this.all = all;
    for (const finding of all) {
      const { seq, item, made, added = [] } = finding;
      const last = this.dropped.at(-1);
      if (made?.length !== 0) getOrCreateList(this.byEvent, Math.max(1, seq)).push(finding);
      else if (last?.item === item && last.seq === seq) last.findings.push(finding);
      else this.dropped.push({ seq, item, findings: [finding] });
      for (const event of added) this.added.add(event);
    }
  }

  /** The findings that point at an event, or that are about the item it was made of. @param {number} seq */
  about(seq) {
    return this.all.filter((finding) => finding.made?.includes(seq) || this.byEvent.get(seq)?.includes(finding));
  }
}
