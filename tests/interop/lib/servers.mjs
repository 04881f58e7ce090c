// A stand-in for some service, on a free loopback port.
import { once } from "node:events";
import { createServer } from "node:http";

export async function startServer(handle) {
  const server = createServer(handle);
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    stop() {
      server.close();
      server.closeAllConnections();
    },
  };
}

/** For a program that cannot choose a port itself, and say which. */
export async function freePort() {
  const { url, stop } = await startServer();
  stop();
  return new URL(url).port;
}
