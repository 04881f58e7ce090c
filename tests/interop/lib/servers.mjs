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
