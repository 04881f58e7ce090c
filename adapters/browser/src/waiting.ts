// Waiting that can be cut short, and leaves no timer or listener behind.

/** Wakes whoever is waiting. A notification that nobody waits for is not remembered. */
export class Signal {
  readonly #listeners = new Set<() => void>();

  listen(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  notify(): void {
    for (const listener of [...this.#listeners]) listener();
  }

  /** Resolves to whether a notification came within `ms`. Rejects once `abort` is aborted. */
  wait(abort: AbortSignal, ms?: number): Promise<boolean> {
    return new Promise((resolve, reject) => {
      abort.throwIfAborted();
      const settle = (wasNotified: boolean): void => {
        clearTimeout(timer);
        unlisten();
        abort.removeEventListener("abort", giveUp);
        if (abort.aborted) reject(abort.reason);
        else resolve(wasNotified);
      };
      const giveUp = (): void => settle(false);
      const timer = ms === undefined ? undefined : setTimeout(giveUp, ms);
      const unlisten = this.listen(() => settle(true));
      abort.addEventListener("abort", giveUp);
    });
  }
}

export async function pause(abort: AbortSignal, ms: number): Promise<void> {
  await new Signal().wait(abort, ms);
}

/** Resolves as `work` does, or to `undefined` if that takes longer than `ms`. */
export function within<T>(ms: number, work: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => resolve(undefined), ms);
    work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
