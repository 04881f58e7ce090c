// A built example on an origin of its own, with the backend that signs its users' JWTs.
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname } from "node:path";

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css" };

export const JWT_SECRET = "the-backends-secret-0123456789abcdef";

/** An HS256 JWT for a user. */
export function jwtFor(user, seconds = 300, tenant = "acme") {
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const claims = { sub: user, tenant, exp: Math.floor(Date.now() / 1000) + seconds };
  const signed = `${encode({ alg: "HS256", typ: "JWT" })}.${encode(claims)}`;
  return `${signed}.${createHmac("sha256", JWT_SECRET).update(signed).digest("base64url")}`;
}

/** Each visitor's `config.json` and `/token` are the values of their cookies `config` and `token`. */
export async function startSite(example) {
  const dist = new URL(`../../../examples/${example}/dist/`, import.meta.url);
  await readFile(new URL("index.html", dist)).catch((cause) => {
    throw new Error(`build examples/${example} first, or use tests/interop/run`, { cause });
  });
  const server = createServer(async (request, response) => {
    const { pathname } = new URL(request.url, "http://site");
    const cookies = new URLSearchParams(request.headers.cookie?.replaceAll("; ", "&"));
    const personal = { "/config.json": "config", "/token": "token" }[pathname];
    if (personal) return response.end(cookies.get(personal));
    const file = pathname === "/" ? "./index.html" : `.${pathname}`;
    const body = await readFile(new URL(file, dist)).catch(() => undefined);
    response.writeHead(body ? 200 : 404, { "Content-Type": TYPES[extname(file)] ?? "application/octet-stream" });
    response.end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    stop() {
      server.close();
      server.closeAllConnections();
    },
  };
}
