// A proxy that serves a hub under a path, and fails as networks do.
import { createServer, request } from "node:http";
import { serve } from "./agents.mjs";

export async function startProxy(t, hub) {
  const open = new Set();
  const server = createServer((asked, answer) => {
    if (proxy.isDown) return answer.writeHead(502).end("Bad Gateway");
    const { method, headers } = asked;
    const upstream = request(hub.url + asked.url.replace("/hub", ""), { method, headers }, async (response) => {
      if ((await proxy.onResponse?.(asked)) === "drop") return answer.destroy();
      const link = { answer, freeze: () => response.unpipe(answer) };
      open.add(link);
      answer.on("close", () => open.delete(link));
      answer.writeHead(response.statusCode, response.headers).flushHeaders();
      response.on("error", () => answer.destroy()).pipe(answer);
    });
    asked.pipe(upstream).on("error", () => answer.destroy());
    answer.on("close", () => upstream.destroy());
  });
  const each = (fault) => () => open.forEach((link) => (link.freeze(), fault(link.answer)));
  const proxy = {
    url: `${await serve(t, server)}/hub`,
    isDown: false,
    /** How many responses are open. */
    streams: () => open.size,
    /** Is awaited before a response is passed on, and may say `drop`. */
    onResponse: undefined,
    reset: each((answer) => answer.destroy()),
    /** Ends each body cleanly, in the middle of a frame. */
    truncate: each((answer) => answer.end('id: 999\ndata: {"type":"TEXT_MES')),
    freeze: each(() => {}),
  };
  return proxy;
}
