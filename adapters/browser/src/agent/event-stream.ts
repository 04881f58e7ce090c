// Reads one response of the hub as AG-UI events.
import { type BaseEvent, EventType } from "@ag-ui/client";
import { createParser } from "eventsource-parser";
import { accepted } from "../hub.js";

/** The longest SSE frame that is read, which is well above the hub's default limit on an event. */
const MAX_FRAME_LENGTH = 64 << 20;

/** A stream that no second try would make readable. */
export class Unreadable extends Error {}

export const isTerminal = (event: BaseEvent | undefined): boolean =>
  event?.type === EventType.RUN_FINISHED || event?.type === EventType.RUN_ERROR;

export interface StreamListener {
  request(signal: AbortSignal): Promise<Response>;
  onOpen(headers: Headers): void;
  /** Is called for any bytes, which may be only a keep-alive. */
  onBytes?(): void;
  onEvent(event: BaseEvent, id: string | undefined): void;
}

/** Resolves at the end of the body, or to `empty` for a 204. Rejects if the stream is refused, breaks or goes silent. */
export async function readEvents(
  listener: StreamListener,
  leaving: AbortSignal,
  idleTimeoutMs: number,
): Promise<"read" | "empty"> {
  const silence = new AbortController();
  const giveUp = (): void => silence.abort(new Error("the hub's stream has gone silent"));
  let timer = setTimeout(giveUp, idleTimeoutMs);
  try {
    const { status, headers, body } = await accepted(
      await listener.request(AbortSignal.any([leaving, silence.signal])),
    );
    if (status === 204) return "empty";
    if (!body || !headers.get("Content-Type")?.startsWith("text/event-stream"))
      throw new Unreadable("the answer is not a runbus hub's");
    listener.onOpen(headers);
    const parser = createParser({
      maxBufferSize: MAX_FRAME_LENGTH,
      onEvent: ({ id, data }) => listener.onEvent(parseEvent(data), id),
      onError: (cause) => {
        if (cause.type === "max-buffer-size-exceeded") throw new Unreadable("an event is larger than 64 MiB");
      },
    });
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    for (let read; !(read = await reader.read()).done;) {
      leaving.throwIfAborted();
      clearTimeout(timer);
      timer = setTimeout(giveUp, idleTimeoutMs);
      listener.onBytes?.();
      parser.feed(read.value);
    }
    return "read";
  } finally {
    clearTimeout(timer);
    silence.abort();
  }
}

function parseEvent(data: string): BaseEvent {
  try {
    return JSON.parse(data);
  } catch (cause) {
    throw new Unreadable("an event is not JSON", { cause });
  }
}
