import { setTimeout } from "node:timers/promises";

/** Repeats `check` until it throws no more, or `patienceMs` have passed. */
export async function eventually(check, patienceMs = 40_000) {
  for (const deadline = Date.now() + patienceMs; ; await setTimeout(25)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}
