// Serves one customer from start to end with the types that openapi-typescript has made.
//
// Usage: use-typescript-client URL TOKEN
import assert from "node:assert/strict";
import createClient from "openapi-fetch";
import type { components, paths } from "./generated/runbus.js";

type Schemas = components["schemas"];

const [baseUrl, token] = process.argv.slice(2);
const connect = (token: string) => createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${token}` } });

function ok<T>({ data, error }: { data?: T; error?: unknown }): T {
  assert(data !== undefined, JSON.stringify(error));
  return data;
}

const operator = connect(token);
const tenant = "typescript";
const settings = ok(
  await operator.PUT("/v1/tenants/{tenant}", { params: { path: { tenant } }, body: { maxViewers: 9 } }),
);
assert.equal(settings.maxViewers, 9);
const made = ok(await operator.POST("/v1/tokens", { body: { tenant, scopes: ["run", "read", "publish", "admin"] } }));
const client = connect(made.token);

const header = { "X-Runbus-User": "ada" };
const start = (threadId: string) =>
  client.POST("/agents/{agent}", {
    params: { path: { agent: "default" }, header },
    body: { threadId, messages: [{ role: "user", content: "Hello" }] },
    parseAs: "text",
  });
const lines = ok(await start("t")).match(/(?<=^data:).*/gm) ?? [];
const events = lines.map((line): Schemas["Event"] => JSON.parse(line));
const answer = events.map((event) => (event.type === "TEXT_MESSAGE_CONTENT" ? event.delta : "")).join("");

const ofThread = { params: { path: { threadId: "t" } } };
const thread = ok(await client.GET("/v1/threads/{threadId}", ofThread));
assert.deepEqual(
  thread.messages.map((message) => message.content),
  ["Hello", answer],
);

const receipt = ok(
  await client.POST("/v1/threads/{threadId}/runs/{runId}/events", {
    params: { path: { threadId: "p", runId: "r" }, header },
    body: [
      { hook: "text", delta: "Hi" },
      { hook: "done", usage: [{ inputTokens: 30, outputTokens: 12 }] },
    ],
  }),
);
assert.equal(receipt.nextOffset, 2);

const ofAda = { params: { path: { user: "ada" } } };
const capped = ok(await client.PATCH("/v1/users/{user}", { ...ofAda, body: { limits: { maxTokensPerDay: 40 } } }));
assert.equal(capped.effectiveLimits.maxTokensPerDay, 40);
assert.equal((await start("again")).error?.error.code, "out_of_tokens");

const usage = ok(await client.GET("/v1/usage", { params: { query: { groupBy: "user" } } }));
assert(typeof usage !== "string", "the usage is CSV only if that is asked for");
assert.deepEqual(
  usage.rows.map((row) => [row.user, row.runs, row.totalTokens]),
  [["ada", 2, 42]],
);

assert.equal(ok(await client.DELETE("/v1/users/{user}", ofAda)).threads, 2);
assert.equal((await client.GET("/v1/threads/{threadId}", ofThread)).error?.error.code, "unknown_thread");

// The types must also refuse what is wrong, which `any` would not.
// @ts-expect-error A thread has no such field.
assert.equal(thread.title, undefined);
// @ts-expect-error There is no such scope.
assert.equal((await operator.POST("/v1/tokens", { body: { scopes: ["write"] } })).response.status, 400);
