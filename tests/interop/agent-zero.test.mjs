// Hook calls that were recorded in Agent Zero, replayed through the installed plugin and its own
// hub, and read by the official client. adapters/python/check runs this.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdir, mkdtemp, readdir, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, afterEach, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { assertKeptAsSent, client, run, watchWarnings } from "./lib/clients.mjs";
import { DEADLINE, TOKEN, requestsTo, start } from "./lib/processes.mjs";

const TESTS = fileURLToPath(new URL("../../adapters/agent-zero/tests/", import.meta.url));
const MASKED = "§§secret(DEMO_TOKEN)";

let root, host, hub;

before(async () => {
  root = await mkdtemp(join(tmpdir(), "runbus-agent-zero-"));
  const old = "usr/plugins/agui-provider";
  for (const folder of ["helpers", old]) await mkdir(join(root, folder), { recursive: true });
  for (const file of ["agent.py", "helpers/plugins.py"]) await writeFile(join(root, file), "");
  await writeFile(join(root, old, "config.json"), JSON.stringify({ port: 0, auth_token: TOKEN }));
  execFileSync(process.env.PYTHON, ["-m", "runbus_agent_zero", root]);
  host = await start("PYTHON", ["-S", join(TESTS, "replaying_host.py"), root]);
  hub = requestsTo(host.url);
}, DEADLINE);
after(async () => {
  await host?.kill();
  await rm(root, { recursive: true, maxRetries: 10 });
});
afterEach(watchWarnings());

/** What was said, one line for each message and call. A subagent's lines are indented. */
const transcript = ({ messages }) =>
  messages.flatMap(({ role, content, toolCalls = [], subagentRunId }) => {
    const calls = toolCalls.map((call) => `call: ${call.function.name} ${call.function.arguments}`);
    const lines = role === "reasoning" ? [] : [...(content ? [`${role}: ${content}`] : []), ...calls];
    return lines.map((line) => (subagentRunId ? `  ${line}` : line));
  });

const only = (type, events) => events.filter((event) => event.type === type);

/** Runs `prompt`, and posts `verb` to the run once the model is in the middle of its answer. */
async function interfere(agent, prompt, verb, body) {
  const runId = randomUUID();
  const answering = new Promise((resolve) => {
    agent.subscribe({ onStepStartedEvent: ({ event }) => void (event.stepName === "Answering" && resolve()) });
  });
  const running = run(agent, prompt, { runId });
  await Promise.race([answering, running]);
  await hub.json(`/v1/threads/${agent.threadId}/runs/${runId}/${verb}`, { method: "POST", body });
  return running;
}

/** For each trace, what a user does, and the transcript that must come of it. */
const TRACES = {
  async "tool-turn"(agent) {
    const events = await run(agent, "What is 6 times 7?");
    await run(agent, "What did I ask?");
    const steps = only("STEP_STARTED", events).map(({ stepName }) => stepName);
    assert.deepEqual(steps, ["Thinking", "Multiplying", "Thinking", "Answering"]);
    const { content } = agent.messages.find(({ role }) => role === "reasoning");
    assert.equal(content, "The user wants a product. Use the terminal.\n\nI should compute this in a shell.");
    assert.ok(only("TEXT_MESSAGE_CONTENT", events).length > 2, "the answer comes as it is written");
    return [
      "user: What is 6 times 7?",
      'call: code_execution_tool {"runtime":"terminal","session":0,"code":"echo $((6*7))"}',
      "tool: \n42\nroot@vm:/a0/usr/workdir#",
      'assistant: 6 × 7 is **42**.\nThat is "the answer" 🎉',
      "user: What did I ask?",
      "assistant: You asked about 6 × 7.",
    ];
  },

  async subordinate(agent) {
    const events = await run(agent, "Ask an assistant for a prime.");
    assert.equal(only("SUBAGENT_STARTED", events)[0].parentToolCallId, only("TOOL_CALL_START", events)[0].toolCallId);
    assert.equal(only("SUBAGENT_FINISHED", events)[0].result, "Seven is prime.");
    return [
      "user: Ask an assistant for a prime.",
      'call: call_subordinate {"message":"Name a prime.","reset":"true"}',
      "tool: Seven is prime.",
      "  assistant: Seven is prime.",
      "assistant: My assistant suggests seven.",
    ];
  },

  async escapes(agent) {
    const events = await run(agent, "Say something awkward.");
    assert.ok(only("TEXT_MESSAGE_CONTENT", events).every(({ delta }) => delta.isWellFormed()));
    return ["user: Say something awkward.", `assistant: Café 🎉 "quoted" back\\slash\nline two, token ${MASKED} end`];
  },

  async misformat(agent) {
    await run(agent, "Hello");
    return [
      "user: Hello",
      'call: no_such_tool {"a":1}',
      "tool: Tool no_such_tool not found.",
      "assistant: Arguments came before the name.",
    ];
  },

  async cancel(agent) {
    const events = await interfere(agent, "Talk at length.", "cancel");
    assert.equal(events.at(-1).outcome.type, "cancelled");
    await run(agent, "Still there?");
    return ["user: Talk at length.", "user: Still there?", "assistant: Back again."];
  },

  async steer(agent) {
    await interfere(agent, "Talk at length.", "steer", { content: "Be brief." });
    return ["user: Talk at length.", "user: Be brief.", "assistant: Short it is."];
  },

  async error(agent) {
    let failure;
    agent.addMessage({ id: randomUUID(), role: "user", content: "Hello" });
    await agent.runAgent({}, { onRunErrorEvent: ({ event }) => void (failure = event) });
    assert.equal(failure.code, "agent_failed");
    assert.equal(failure.message, "Agent Zero failed with ConnectionError; its chat has the details");
    return ["user: Hello"];
  },

  async "frontend-tool"(agent) {
    const tools = [{ name: "HassTurnOn", description: "Turns on", parameters: { type: "object" } }];
    const events = await run(agent, "Turn on the kitchen light.", { tools });
    const [toolCallId] = events.at(-1).outcome.pendingToolCallIds;
    agent.addMessage({ id: randomUUID(), role: "tool", toolCallId, content: '{"success": true}' });
    await run(agent, undefined, { tools });
    return [
      "user: Turn on the kitchen light.",
      'call: HassTurnOn {"name":"Kitchen"}',
      'tool: {"success": true}',
      "assistant: The light is on.",
    ];
  },

  async "empty-args"(agent) {
    await run(agent, "Cancel timers.");
    return ["user: Cancel timers.", "assistant: Could not."];
  },

  async secret(agent) {
    await run(agent, "Print the demo token.");
    return [
      "user: Print the demo token.",
      `call: code_execution_tool {"runtime":"terminal","session":0,"code":"echo ${MASKED}"}`,
      `tool: \n${MASKED}\nroot@vm:/a0/usr/workdir#`,
      "assistant: Printed it.",
    ];
  },
};

for (const file of await readdir(join(TESTS, "traces"))) {
  const name = file.replace(".jsonl", "");
  test(`${name}: the right conversation, with no finding and no secret`, DEADLINE, async () => {
    await writeFile(join(root, "trace"), name);
    const agent = client(host.url);
    const events = [];
    agent.subscribe({ onEvent: ({ event }) => void events.push(event) });
    const expected = await TRACES[name](agent);
    assert.deepEqual(transcript(agent), expected);
    assert.deepEqual(only("MESSAGES_SNAPSHOT", events), [], "nothing that was streamed needed correcting");
    assert.doesNotMatch(JSON.stringify([events, agent.messages]), /made-up|4242/);
    await assertKeptAsSent(hub, agent);
  });
}
