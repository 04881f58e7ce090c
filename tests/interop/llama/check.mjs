// The LLM agent against a real llama-server: an answer, and a tool's round trip, in each wire format.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { after, test } from "node:test";
import { DEADLINE, start, startHub } from "../lib/processes.mjs";

const PROVIDERS = ["openai", "openai-responses", "anthropic"];
const template = fileURLToPath(new URL("template.jinja", import.meta.url));
const flags = "--offline --host 127.0.0.1 --port 0 --jinja --no-webui --ctx-size 2048 --parallel 1 --threads 1";
const server = await start("LLAMA_SERVER", ["--model", process.env.MODEL, "--chat-template-file", template, ...flags.split(" ")]);
after(server.kill);

const table = (provider) => `[agents.${provider}]
kind = "llm"
provider = "${provider}"
model = "smollm"
base_url = "${server.url}"
temperature = 0
max_output_tokens = 200
validation = "strict"
`;
const hub = await startHub({ config: PROVIDERS.map(table).join("") });
after(hub.stop);

/** Runs on a new thread. Gives the last event, and the messages that the run added. */
async function run(provider, messages, tools = []) {
  const body = { threadId: randomUUID(), protocolVersion: "1.0", messages, tools };
  const stream = await (await hub.request(`/agents/${provider}`, { method: "POST", body })).text();
  const last = JSON.parse([...stream.matchAll(/^data: (.*)$/gm)].at(-1)[1]);
  assert.equal(last.type, "RUN_FINISHED", JSON.stringify(last));
  return { last, added: (await hub.json(`/v1/threads/${body.threadId}`)).messages.slice(messages.length) };
}

const user = (content) => ({ role: "user", content });
const parameters = { type: "object", properties: { city: { enum: ["Oslo", "Rome", "Paris"] } }, required: ["city"] };
const tools = [{ name: "weather", description: "The weather in a city", parameters }];

/** A model this small calls a tool only when it has seen that done. */
const example = (city, weather) => [
  user(`What is the weather in ${city}?`),
  { role: "assistant", toolCalls: [{ id: city, type: "function", function: { name: "weather", arguments: JSON.stringify({ city }) } }] },
  { role: "tool", toolCallId: city, content: weather },
  { role: "assistant", content: `It is ${weather}.` },
];

for (const provider of PROVIDERS) {
  test(`${provider}: an answer, with its usage`, DEADLINE, async (t) => {
    const { last, added } = await run(provider, [
      user("What is the capital of Italy?"),
      { role: "assistant", content: "Rome." },
      user("And of France?"),
    ]);
    t.diagnostic(added[0].content);
    assert.match(added[0].content, /Paris/);
    const [{ inputTokens, outputTokens, totalTokens }] = last.usage;
    assert.ok(inputTokens > 5 && outputTokens > 0 && totalTokens === inputTokens + outputTokens);
  });

  test(`${provider}: a call, and an answer from its result`, DEADLINE, async (t) => {
    const asked = [...example("Oslo", "cold"), ...example("Rome", "hot"), user("What is the weather in Paris?")];
    const { last, added } = await run(provider, asked, tools);
    const [call] = added[0].toolCalls ?? assert.fail(JSON.stringify(added));
    assert.deepEqual([call.function.name, JSON.parse(call.function.arguments)], ["weather", { city: "Paris" }]);
    assert.deepEqual(last.outcome.pendingToolCallIds, [call.id]);
    const answered = await run(provider, [...asked, ...added, { role: "tool", toolCallId: call.id, content: "foggy" }], tools);
    t.diagnostic(answered.added[0].content);
    assert.match(answered.added[0].content, /foggy/);
  });
}
