// The `turns` workload's server on Vercel's resumable-stream, with a Redis of its own.
//
// It does the least that makes a reply resumable: it reads the run's id from the input, and passes
// the input and the reply on as text. An application would also store the messages.
//
// Usage: node resumable-stream.mjs PORT UPSTREAM_URL REDIS_SERVER

import { spawn } from "node:child_process";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

import { createClient } from "redis";
import { createResumableStreamContext } from "resumable-stream/generic";

const [port, url, redisServer] = process.argv.slice(2);
const SOCKET = "redis.sock";

// setpriv has Redis end with this process, even if that is killed outright.
spawn("setpriv", ["--pdeathsig", "KILL", redisServer, "--port", "0", "--unixsocket", SOCKET], { stdio: "inherit" });

/** The client tries again until Redis listens. */
function connect() {
  const client = createClient({ socket: { path: SOCKET } });
  return client.on("error", () => {}).connect();
}

const streams = createResumableStreamContext({
  waitUntil: null,
  publisher: await connect(),
  subscriber: await connect(),
});

async function relay(request, response) {
  const body = await text(request);
  const { runId } = JSON.parse(body);
  const reply = await fetch(url, { method: "POST", headers: { "content-type": "application/json" }, body });
  const stream = await streams.createNewResumableStream(runId, () => reply.body.pipeThrough(new TextDecoderStream()));
  response.writeHead(200, { "content-type": "text/event-stream" });
  for await (const chunk of stream) response.write(chunk);
  response.end();
}

createServer({ keepAliveTimeout: 0 }, relay).listen(Number(port), "127.0.0.1");
