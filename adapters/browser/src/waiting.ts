// Waiting that can be cut short, and leaves no timer or listener behind.

/** Wakes whoever is waiting. A ring that nobody waits for is not remembered. */
export class Bell {
  readonly #listeners = new Set<() => void>();

  listen(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  ring(): void {
    for (const listener of [...this.#listeners]) listener();
  }

  /** Says whether it rang within `ms`. Rejects once `signal` is aborted. */
  wait(signal: AbortSignal, ms?: number): Promise<boolean> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const settle = (hasRung: boolean): void => {
        clearTimeout(timer);
        unlisten();
        signal.removeEventListener("abort", giveUp);
        if (signal.aborted) reject(signal.reason);
        else resolve(hasRung);
      };
      const giveUp = (): void => settle(false);
      const timer = ms === undefined ? undefined : setTimeout(giveUp, ms);
      const unlisten = this.listen(() => settle(true));
      signal.addEventListener("abort", giveUp);
    });
  }
}

export async function pause(signal: AbortSignal, ms: number): Promise<void> {
  await new Bell().wait(signal, ms);
}

/** Gives what `work` gives, or `undefined` if that takes longer than `ms`. */
export function within<T>(ms: number, work: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => resolve(undefined), ms);
    work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
