// An AG-UI endpoint whose every event a test dictates.
import { on, once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

/** Starts `server` on a free loopback port until the test ends, and gives its URL. */
export async function serve(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close();
    server.closeAllConnections();
  });
  return `http://127.0.0.1:${server.address().port}`;
}

export const textStart = (messageId) => ({ type: "TEXT_MESSAGE_START", messageId, role: "assistant" });
export const delta = (messageId, text) => ({ type: "TEXT_MESSAGE_CONTENT", messageId, delta: text });
export const textEnd = (messageId) => ({ type: "TEXT_MESSAGE_END", messageId });
export const text = (messageId, ...deltas) => [
  textStart(messageId),
  ...deltas.map((part) => delta(messageId, part)),
  textEnd(messageId),
];

/** Deltas that differ from each other, so that one that is lost or doubled shows. */
export const counting = (from, to) => Array.from({ length: to - from }, (_, index) => `${from + index} `);

export async function startAgent(t) {
  const server = createServer((request, response) => {
    response.setHeader("Access-Control-Allow-Origin", "*").setHeader("Access-Control-Allow-Headers", "*");
    if (request.method === "OPTIONS") return response.end();
    agent.calls++;
    server.emit("run", request, response);
  });
  const runs = on(server, "run");
  const agent = {
    url: await serve(t, server),
    calls: 0,
    /** Waits for the next run, to which nothing has been sent. */
    async next() {
      const [request, response] = (await runs.next()).value;
      const input = await json(request);
      const ids = { threadId: input.threadId, runId: input.runId };
      const send = (...events) => {
        if (!response.headersSent) response.writeHead(200, { "Content-Type": "text/event-stream" });
        response.write(
          events
            .flat()
            .map((event) => `data: ${JSON.stringify(event)}\n\n`)
            .join(""),
        );
      };
      return {
        input,
        response,
        dropped: once(response, "close"),
        send,
        start: (...events) => send({ type: "RUN_STARTED", ...ids }, ...events),
        finish(fields) {
          send({ type: "RUN_FINISHED", ...ids, ...fields });
          response.end();
        },
      };
    },
  };
  return agent;
}
