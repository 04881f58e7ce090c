// How to reach a hub, which failures are worth another try, and how to cancel a run there.
import { accepted, HubRefusal, retryDelay, runUrl } from "../hub.js";

export const LONGEST_RETRY_MS = 5000;
/** How long an abort waits for the hub's own ending before the run ends in the page alone. */
export const CANCEL_MS = 3000;

export interface ReconnectOptions {
  /** How long to try to get a run's broken stream back. Five minutes by default. */
  reconnectTimeoutMs?: number;
  /** A stream that is silent for this long is broken. 45 s by default: three of the hub's keep-alives. */
  idleTimeoutMs?: number;
  /** Called when a stream breaks, and again when it is back. */
  onConnectionChange?: (state: "reconnecting" | "connected") => void;
}

export interface HubConnection extends Required<ReconnectOptions> {
  hub: string;
  /** Sends a request with the user's credentials, and with `headers` on top of those in `init`. */
  request(url: string, init: RequestInit, headers?: Record<string, string>): Promise<Response>;
  renewsToken: boolean;
}

export function withDefaults(options: ReconnectOptions): Required<ReconnectOptions> {
  const { reconnectTimeoutMs = 300_000, idleTimeoutMs = 45_000, onConnectionChange = () => {} } = options;
  return { reconnectTimeoutMs, idleTimeoutMs, onConnectionChange };
}

/** Later headers replace earlier ones, whatever the case of their names. */
export function mergeHeaders(...sets: (HeadersInit | undefined)[]): Record<string, string> {
  return Object.fromEntries(sets.flatMap((headers) => [...new Headers(headers)]));
}

export function isTransient(error: unknown, { renewsToken }: HubConnection): boolean {
  if (!(error instanceof HubRefusal)) return true;
  return error.isTemporary || (error.code === "expired" && renewsToken);
}

/** Keeps trying until `reconnectTimeoutMs` is over. A run that the hub does not know needs no cancelling. */
export async function cancelRun(connection: HubConnection, threadId: string, runId: string): Promise<void> {
  const { hub, request, idleTimeoutMs, reconnectTimeoutMs } = connection;
  const url = `${runUrl(hub, threadId, runId)}/cancel`;
  const deadline = Date.now() + reconnectTimeoutMs;
  for (let failures = 1; ; failures++) {
    try {
      const signal = AbortSignal.timeout(idleTimeoutMs);
      await accepted(await request(url, { method: "POST", keepalive: true, signal }));
      return;
    } catch (error) {
      if (error instanceof HubRefusal && error.status === 404) return;
      if (!isTransient(error, connection) || Date.now() >= deadline) throw error;
      await new Promise((resolve) => setTimeout(resolve, retryDelay(failures, error, LONGEST_RETRY_MS)));
    }
  }
}
