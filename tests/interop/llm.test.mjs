// The LLM agent's streams as the official clients take them, from a scripted model.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { after, afterEach, test } from "node:test";
import { HttpAgent as OldAgent } from "ag-ui-client-0";
import { assertKeptAsSent, client, run, watchWarnings } from "./lib/clients.mjs";
import { DEADLINE, TOKEN, startHub } from "./lib/processes.mjs";

/** For each request to come, the deltas of its reply. */
const replies = [];
const requests = [];
const model = createServer(async (request, response) => {
  requests.push(await json(request));
  for (const delta of replies.shift()) response.write(`data: ${JSON.stringify({ choices: [{ delta }] })}\n\n`);
  response.end("data: [DONE]\n\n");
}).listen(0, "127.0.0.1");
await once(model, "listening");
after(() => model.close());

const hub = await startHub({
  config: `[agents.default]
kind = "llm"
model = "m"
base_url = "http://127.0.0.1:${model.address().port}"
guardrails = [{ on = "tool_call", deny = "black", reason = "too dark" }]

[agents.unguarded]
kind = "llm"
model = "m"
base_url = "http://127.0.0.1:${model.address().port}"
`,
});
after(hub.stop);
afterEach(watchWarnings());

const tools = [{ name: "paint", description: "Paints the page", parameters: {} }];
const paint = (id, text) => ({ tool_calls: [{ id, function: { name: "paint", arguments: text } }] });
const calls = (agent) => agent.messages.flatMap(({ toolCalls = [] }) => toolCalls.map((call) => call.function.arguments));

for (const [version, connect] of Object.entries({
  "1.0": client,
  "0.x": (url) => new OldAgent({ url, headers: { Authorization: `Bearer ${TOKEN}` } }),
})) {
  test(`a ${version} client answers a call, and the model gets its reasoning back`, DEADLINE, async () => {
    const agent = connect(`${hub.url}/agents/unguarded`);
    replies.push([{ reasoning_content: "Hm." }, paint("c1", '```\n{"colour":'), { content: "Red." }, paint("c1", '"red"}\n```')]);
    await run(agent, "Paint it", { tools });
    assert.deepEqual([calls(agent), agent.messages.at(-1).content], [['{"colour":"red"}'], "Red."]);

    agent.addMessage({ id: "result", role: "tool", toolCallId: "c1", content: "painted" });
    replies.push([{ content: "Done." }]);
    await run(agent, undefined, { tools });
    const [, said, result] = requests.at(-1).messages;
    assert.deepEqual([said.reasoning_content, result.content, agent.messages.at(-1).content], ["Hm.", "painted", "Done."]);
    if (version === "1.0") await assertKeptAsSent(hub, agent);
  });
}

test("a client never gets the end of a denied call", DEADLINE, async () => {
  const [agent, ended] = [client(hub.url), []];
  agent.subscribe({ onToolCallEndEvent: ({ toolCallArgs }) => void ended.push(toolCallArgs) });
  replies.push([paint("c1", '{"colour":"black"}')], [paint("c2", '{"colour":"red"}')]);
  await run(agent, "Paint it", { tools });
  assert.deepEqual(ended, [{ colour: "red" }]);
  await assertKeptAsSent(hub, agent);
});

test("a client holds the error for broken arguments by the time that their call ends", DEADLINE, async () => {
  const [agent, lastRoles] = [client(`${hub.url}/agents/unguarded`), []];
  agent.subscribe({ onToolCallEndEvent: ({ messages }) => void lastRoles.push(messages.at(-1).role) });
  replies.push([paint("c1", '{"colour":"r')], [{ content: "Sorry." }]);
  await run(agent, "Paint it", { tools });
  assert.deepEqual([lastRoles, agent.messages.at(-1).content], [["tool"], "Sorry."]);
});
