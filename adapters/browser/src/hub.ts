// What the recorder and the agent both need in order to talk to a hub.

/** A bearer token, or a function that gives a current one. The function is called for every request. */
export type Token = string | (() => string | Promise<string>);

export async function authorization(token: Token | undefined): Promise<Record<string, string>> {
  const bearer = (typeof token === "function" ? await token() : token)?.trim();
  // The browser's own error for such a header could quote the token.
  if (bearer && !/^[!-~]+$/.test(bearer)) throw new TypeError("the token has a space or a character that no token has");
  return bearer ? { Authorization: `Bearer ${bearer}` } : {};
}

export const threadUrl = (hub: string, threadId: string): string => `${hub}/v1/threads/${encodeURIComponent(threadId)}`;

export const runUrl = (hub: string, threadId: string, runId: string): string =>
  `${threadUrl(hub, threadId)}/runs/${encodeURIComponent(runId)}`;

interface RefusalBody {
  error?: { code?: string; message?: string };
  nextOffset?: number;
}

/** An answer with an error status. It has `status` and `payload`, as the errors of `HttpAgent` do. */
export class HubRefusal extends Error {
  override readonly name = "HubRefusal";
  readonly status: number;
  /** The hub's stable code. A proxy's answer has none. */
  readonly code: string | undefined;
  readonly payload: RefusalBody | undefined;
  /** What `Retry-After` asks for, or 0. */
  readonly retryAfterMs: number;

  constructor(response: Response, payload: RefusalBody | undefined) {
    super(`HTTP ${response.status}: ${payload?.error?.message ?? response.statusText}`);
    this.status = response.status;
    this.code = payload?.error?.code;
    this.payload = payload;
    this.retryAfterMs = 1000 * Number(response.headers.get("Retry-After")) || 0;
  }

  /** Whether the same request may well succeed later. */
  get isTemporary(): boolean {
    return this.status >= 500 || this.status === 408 || this.status === 429;
  }
}

/** Returns `response` if its status is a success, and otherwise throws a `HubRefusal`. */
export async function accepted(response: Response): Promise<Response> {
  if (response.ok) return response;
  throw new HubRefusal(response, await response.json().catch(() => undefined));
}

/** How long to wait after so many `failures` in a row: a quarter of a second, doubling up to `longestMs`. */
export function retryDelay(failures: number, error: unknown, longestMs: number): number {
  const asked = error instanceof HubRefusal ? Math.min(error.retryAfterMs, 60_000) : 0;
  // The jitter keeps the pages that lost one hub from coming back together.
  return Math.max(asked, Math.min(250 * 2 ** (failures - 1), longestMs) * (1 - Math.random() / 2));
}
