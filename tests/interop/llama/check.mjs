// The LLM agent against a real llama-server: an answer, a tool's round trip, an approval, an overflow and a photo that
// the model cannot see, in each wire format.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { after, test } from "node:test";
import { DEADLINE, start, startHub } from "../lib/processes.mjs";

const PROVIDERS = ["openai", "openai-responses", "anthropic"];
const template = fileURLToPath(new URL("template.jinja", import.meta.url));
const flags = "--offline --host 127.0.0.1 --port 0 --jinja --no-webui --ctx-size 2048 --parallel 1 --threads 1";
const server = await start("LLAMA_SERVER", ["--model", process.env.MODEL, "--chat-template-file", template, ...flags.split(" ")]);
after(server.kill);

const parameters = { type: "object", properties: { city: { enum: ["Oslo", "Rome", "Paris"] } }, required: ["city"] };
const weather = { name: "weather", description: "The weather in a city" };
const tools = [{ ...weather, parameters }];

/** An MCP server with the same tool, and the cities that it has been asked about. */
const lookedUp = [];
const mcp = createServer(async (request, response) => {
  const { id, method, params } = request.method === "POST" ? await json(request) : {};
  if (id === undefined) return response.writeHead(method ? 202 : 405).end();
  if (method === "tools/call") lookedUp.push(params.arguments.city);
  const result = {
    initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "weather", version: "1" } },
    "tools/list": { tools: [{ ...weather, inputSchema: parameters }] },
    "tools/call": { content: [{ type: "text", text: "foggy" }] },
  }[method];
  response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify({ jsonrpc: "2.0", id, result }));
}).listen(0, "127.0.0.1");
await once(mcp, "listening");
after(() => mcp.close());

const table = (name, provider) => `[agents.${name}]
kind = "llm"
provider = "${provider}"
model = "smollm"
base_url = "${server.url}"
temperature = 0
max_output_tokens = 200
validation = "strict"
`;
const asking = `mcp.weather = { url = "http://127.0.0.1:${mcp.address().port}/mcp", approve = true }\n`;
const tables = PROVIDERS.map((provider) => table(provider, provider) + table(`${provider}-asking`, provider) + asking);
const hub = await startHub({ config: tables.join("") });
after(hub.stop);

/** Runs on a new thread unless `more` names one. Gives the last event, and the messages that the run added. */
async function run(agent, messages, more = {}, ending = "RUN_FINISHED") {
  const body = { threadId: randomUUID(), protocolVersion: "1.0", messages, ...more };
  const stream = await (await hub.request(`/agents/${agent}`, { method: "POST", body })).text();
  const last = JSON.parse([...stream.matchAll(/^data: (.*)$/gm)].at(-1)[1]);
  assert.equal(last.type, ending, JSON.stringify(last));
  const held = (await hub.json(`/v1/threads/${body.threadId}`)).messages;
  return { last, held, added: held.slice(messages.length) };
}

const user = (content) => ({ role: "user", content });
const said = (content) => ({ role: "assistant", content });
const aboutCapitals = [user("What is the capital of Italy?"), said("Rome."), user("And of France?")];

/** A model this small calls a tool only when it has seen that done. */
const example = (city, weather) => [
  user(`What is the weather in ${city}?`),
  { role: "assistant", toolCalls: [{ id: city, type: "function", function: { name: "weather", arguments: JSON.stringify({ city }) } }] },
  { role: "tool", toolCallId: city, content: weather },
  { role: "assistant", content: `It is ${weather}.` },
];
const asked = [...example("Oslo", "cold"), ...example("Rome", "hot"), user("What is the weather in Paris?")];

for (const provider of PROVIDERS) {
  test(`${provider}: an answer, with its usage`, DEADLINE, async (t) => {
    const { last, added } = await run(provider, aboutCapitals);
    t.diagnostic(added[0].content);
    assert.match(added[0].content, /Paris/);
    const [{ inputTokens, outputTokens, totalTokens }] = last.usage;
    assert.ok(inputTokens > 5 && outputTokens > 0 && totalTokens === inputTokens + outputTokens);
  });

  test(`${provider}: a call, and an answer from its result`, DEADLINE, async (t) => {
    const { last, added } = await run(provider, asked, { tools });
    const [call] = added[0].toolCalls ?? assert.fail(JSON.stringify(added));
    assert.deepEqual([call.function.name, JSON.parse(call.function.arguments)], ["weather", { city: "Paris" }]);
    assert.deepEqual(last.outcome.pendingToolCallIds, [call.id]);
    const answered = await run(provider, [...asked, ...added, { role: "tool", toolCallId: call.id, content: "foggy" }], { tools });
    t.diagnostic(answered.added[0].content);
    assert.match(answered.added[0].content, /foggy/);
  });

  test(`${provider}: a call that runs only once it has been approved`, DEADLINE, async () => {
    const threadId = randomUUID();
    const { last, held } = await run(`${provider}-asking`, asked, { threadId });
    assert.deepEqual([last.outcome.type, lookedUp], ["interrupt", []]);
    const resume = [{ interruptId: last.outcome.interrupts[0].id, status: "resolved", payload: { approved: true } }];
    const { added } = await run(`${provider}-asking`, held, { threadId, resume });
    assert.deepEqual(lookedUp.splice(0), ["Paris"]);
    assert.match(added.at(-1).content, /foggy/);
  });

  test(`${provider}: a thread of several windows, and a message of several, leave it working`, DEADLINE, async (t) => {
    const threadId = randomUUID();
    const sums = Array.from({ length: 200 }, (_, n) => [user(`What is ${n} plus one?`), said(`It is ${n + 1}.`)]).flat();
    const trimmed = await run(provider, [...sums, ...aboutCapitals], { threadId });
    t.diagnostic(`${trimmed.last.usage[0].inputTokens} tokens were sent`);
    assert.match(trimmed.added[0].content, /Paris/);
    assert.equal(trimmed.held.length, sums.length + 4);

    const refused = await run(provider, [...trimmed.held, user("word ".repeat(5000))], { threadId }, "RUN_ERROR");
    assert.equal(refused.last.code, "input_limit");
    const { added } = await run(provider, [...refused.held, user("What is the capital of Spain?")], { threadId });
    assert.match(added[0].content, /Madrid/);
  });

  test(`${provider}: a photo for a model that sees none`, DEADLINE, async () => {
    const photo = { type: "image", source: { type: "data", mimeType: "image/gif", value: "R0lGODlhAQABAAAAADs=" } };
    const { added } = await run(provider, [user([{ type: "text", text: "Hello!" }, photo]), said("Hello."), ...aboutCapitals]);
    assert.match(added[0].content, /Paris/);
  });
}
