// Nothing that goes wrong in the recorder is thrown at the app. It is reported here.

export type RecorderErrorCode =
  | "invalid_options"
  | "send_failed"
  | "run_refused"
  | "event_omitted"
  | "name_refused"
  | "storage_failed"
  | "recording_limit"
  | "capture_failed"
  | "callback_failed"
  | "internal_error";

export class RecorderError extends Error {
  override readonly name = "RecorderError";
  readonly code: RecorderErrorCode;

  constructor(code: RecorderErrorCode, what: string, cause?: unknown) {
    super(cause === undefined ? what : `${what}: ${describe(cause)}`, { cause });
    this.code = code;
  }
}

export const describe = (cause: unknown): string =>
  cause instanceof Error ? cause.message || cause.name : String(cause);

const warn = (error: RecorderError): void => console.warn(`[runbus] ${error.message}`);

export class Problems {
  readonly #active = new Map<RecorderErrorCode, RecorderError>();
  readonly #onError: (error: RecorderError) => void;
  readonly #onChange: () => void;

  constructor(onError: ((error: RecorderError) => void) | undefined, onChange: () => void) {
    this.#onError = onError ?? warn;
    this.#onChange = onChange;
  }

  get newest(): RecorderError | undefined {
    return [...this.#active.values()].at(-1);
  }

  report(code: RecorderErrorCode, what: string, cause?: unknown): void {
    const error = new RecorderError(code, what, cause);
    if (this.#active.get(code)?.message === error.message) return;
    this.#active.delete(code);
    this.#active.set(code, error);
    this.#onChange();
    try {
      this.#onError(error);
    } catch {
      warn(error);
    }
  }

  clear(code: RecorderErrorCode): void {
    if (this.#active.delete(code)) this.#onChange();
  }

  /** Runs `work`, and reports what it throws or rejects with. */
  guard(code: RecorderErrorCode, what: string, work: () => unknown): void {
    const report = (cause: unknown): void => this.report(code, what, cause);
    try {
      const result = work();
      if (result instanceof Promise) result.catch(report);
    } catch (cause) {
      report(cause);
    }
  }
}
