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

const only = (type, events) => events.filter((event) => event.type === type);
const deltas = (type, events) => only(type, events).map(({ delta }) => delta);

/** A line for a message, and one for each of its calls. `parallel` has long JSON, which is left out. */
function lines({ role, content, toolCalls = [] }) {
  const said = role === "tool" && content.includes('"jobs": [') ? `jobs: ${JSON.parse(content).status}` : content;
  const calls = toolCalls.map(({ function: it }) => (it.name === "parallel" ? it.name : `${it.name} ${it.arguments}`));
  return [...(said && role !== "reasoning" ? [`${role}: ${said}`] : []), ...calls.map((call) => `call: ${call}`)];
}

/** What `owner` said, or else the run's own agent. Each of its subagents follows, indented, with how it ended. */
function transcript(messages, events, owner) {
  const own = messages.filter(({ subagentRunId }) => subagentRunId === owner).flatMap(lines);
  const started = only("SUBAGENT_STARTED", events).filter(({ parentSubagentRunId }) => parentSubagentRunId === owner);
  const names = new Map(started.map(({ subagentRunId, name }) => [subagentRunId, name]));
  const subagents = [...names].flatMap(([id, name]) => {
    const ends = events.filter(({ type, subagentRunId }) => /^SUBAGENT_[FE]/.test(type) && subagentRunId === id);
    const outcomes = ends.map((end) => (end.type === "SUBAGENT_ERROR" ? "failed" : (end.outcome?.type ?? "finished")));
    return [`${name} (${outcomes.join(", ")})`, ...transcript(messages, events, id).map((line) => `  ${line}`)];
  });
  return [...own, ...subagents];
}

/** Runs `prompt`, and posts `verb` to the run once `agents` models are in the middle of their answers. */
async function interfere(agent, prompt, verb, { body, agents = 1 } = {}) {
  const runId = randomUUID();
  const answerers = new Set();
  const answering = new Promise((resolve) => {
    agent.subscribe({
      onStepStartedEvent({ event }) {
        if (event.stepName === "Answering" && answerers.add(event.subagentRunId).size === agents) resolve();
      },
    });
  });
  const running = run(agent, prompt, { runId });
  await Promise.race([answering, running]);
  await hub.json(`/v1/threads/${agent.threadId}/runs/${runId}/${verb}`, { method: "POST", body });
  return running;
}

async function answerCall(agent, events, content, parameters) {
  const [toolCallId] = events.at(-1).outcome.pendingToolCallIds;
  agent.addMessage({ id: randomUUID(), role: "tool", toolCallId, content });
  return run(agent, undefined, parameters);
}

const delegation = (message) => `call: call_subordinate {"message":"${message}","reset":"true"}`;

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
      delegation("Name a prime."),
      "tool: Seven is prime.",
      "assistant: My assistant suggests seven.",
      "Agent 1 (finished)",
      "  assistant: Seven is prime.",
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
    await interfere(agent, "Talk at length.", "steer", { body: { content: "Be brief." } });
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
    await answerCall(agent, events, '{"success": true}', { tools });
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

  async nested(agent) {
    const events = await run(agent, "Delegate twice.");
    const thought = agent.messages.find(({ content }) => content?.startsWith("Two is too easy."));
    assert.equal(thought.subagentRunId, only("SUBAGENT_STARTED", events)[1].subagentRunId);
    return [
      "user: Delegate twice.",
      delegation("Pass it on."),
      "tool: Mine says seven.",
      "assistant: They say seven.",
      "Agent 1 (finished)",
      `  ${delegation("Name a prime.")}`,
      "  tool: Seven is prime.",
      "  assistant: Mine says seven.",
      "  Agent 2 (finished)",
      "    assistant: Seven is prime.",
    ];
  },

  async "stop-subordinate"(agent) {
    await interfere(agent, "Delegate a talk.", "cancel");
    await run(agent, "Still there?");
    return [
      "user: Delegate a talk.",
      delegation("Talk at length."),
      "user: Still there?",
      "assistant: Back again.",
      "Agent 1 (failed)",
    ];
  },

  async parallel(agent) {
    const tools = [{ name: "no_such_tool", description: "A job must not reach this" }];
    const events = await run(agent, "Ask two at once.", { tools });
    const [{ toolCallId }] = only("TOOL_CALL_START", events);
    const jobs = only("SUBAGENT_STARTED", events).filter(({ parentSubagentRunId }) => !parentSubagentRunId);
    assert.ok(jobs.every(({ parentToolCallId }) => parentToolCallId === toolCallId));
    const writers = only("TEXT_MESSAGE_CONTENT", events).map(({ subagentRunId }) => subagentRunId);
    const [sea, sky] = jobs.map(({ subagentRunId }) => subagentRunId);
    const startsBeforeTheEndOf = (one, other) => writers.indexOf(one) < writers.lastIndexOf(other);
    assert.ok(startsBeforeTheEndOf(sea, sky) && startsBeforeTheEndOf(sky, sea), "they write at the same time");
    return [
      "user: Ask two at once.",
      "call: parallel",
      "tool: jobs: success",
      "assistant: Both have answered.",
      "Sailor (finished)",
      '  call: no_such_tool {"of":"sea"}',
      "  tool: Tool no_such_tool not found.",
      `  assistant: The sea is wide, grey and salty, and it hides ${MASKED}.`,
      "Agent 1 (finished)",
      `  ${delegation("Name a prime.")}`,
      "  tool: Seven is prime.",
      "  assistant: The sky is high, blue and empty, and it has seven clouds in it today.",
      "  Agent 2 (finished)",
      "    assistant: Seven is prime.",
      "wait (finished)",
      '  call: wait {"seconds":1}',
      "  tool: Waited.",
    ];
  },

  async "stop-jobs"(agent) {
    const events = await interfere(agent, "Let two talk.", "cancel", { agents: 2 });
    assert.equal(events.at(-1).outcome.type, "cancelled");
    await run(agent, "Still there?");
    return [
      "user: Let two talk.",
      "call: parallel",
      "user: Still there?",
      "assistant: Back again.",
      "Agent 1 (failed)",
      "Agent 1 (failed)",
      "  call: parallel",
      "  Innermost (failed)",
    ];
  },

  async "background-job"(agent) {
    const events = await run(agent, "Start it and go on.");
    assert.deepEqual(events.at(-1).outcome, { type: "success" }, "no call is left for the frontend");
    await run(agent, "Is it done?");
    return [
      "user: Start it and go on.",
      "call: parallel",
      "tool: jobs: started",
      "assistant: It has begun.",
      "user: Is it done?",
      "call: parallel",
      "tool: jobs: success",
      "assistant: It is done.",
      "Agent 1 (suspended, finished)",
      '  call: wait {"seconds":7}',
      "  tool: The tool is still running in the background.",
      "  assistant: Done at last.",
    ];
  },

  async "failed-job"(agent) {
    const events = await run(agent, "Try what fails.");
    assert.doesNotMatch(JSON.stringify(events), /model\.internal/);
    return [
      "user: Try what fails.",
      "call: parallel",
      "tool: jobs: error",
      "assistant: It failed.",
      "Agent 1 (failed)",
    ];
  },

  async prose(agent) {
    const events = await run(agent, "Think, look and tell.");
    const reasoning = agent.messages.filter(({ role }) => role === "reasoning").map(({ content }) => content);
    assert.deepEqual(reasoning, [`A pause would help. Not ${MASKED} though, m`, "Now I know."]);
    assert.ok(deltas("REASONING_MESSAGE_CONTENT", events).length > 4, "the reasoning comes as it is written");
    assert.ok(deltas("TEXT_MESSAGE_CONTENT", events).length > 4, "the answer comes as it is written");
    await run(agent, "Answer by function.");
    return [
      "user: Think, look and tell.",
      "assistant: Let me wait {a moment}.",
      'call: wait {"seconds":1}',
      "tool: Waited.",
      `assistant: Use \`{}\` or {"a": 1}, and never ${MASKED} 🎉`,
      "user: Answer by function.",
      "assistant: Here you are.",
    ];
  },

  async "odd-frontend-tools"(agent) {
    const properties = { name: { type: "string" }, method: { type: "string" } };
    const tools = [
      { name: "light.turn_on", description: "Turns on", parameters: { type: "object", properties } },
      { name: "cancel_timers", description: "Has no parameters" },
    ];
    const first = await run(agent, "Turn on the kitchen light.", { tools });
    const second = await answerCall(agent, first, "on", { tools });
    await answerCall(agent, second, "none", { tools });
    return [
      "user: Turn on the kitchen light.",
      'call: light.turn_on {"name":"Kitchen","method":"fade"}',
      "tool: on",
      "call: cancel_timers {}",
      "tool: none",
      "assistant: The light is on.",
    ];
  },
};

async function check(name) {
  const agent = client(host.url);
  const events = [];
  agent.subscribe({ onEvent: ({ event }) => void events.push(event) });
  const expected = await TRACES[name](agent);
  assert.deepEqual(transcript(agent.messages, events), expected);
  assert.deepEqual(only("MESSAGES_SNAPSHOT", events), [], "nothing that was streamed needed correcting");
  assert.doesNotMatch(JSON.stringify([events, agent.messages]), /made-up|\b4242\b/);
  await assertKeptAsSent(hub, agent);
}

for (const folder of await readdir(join(TESTS, "traces"))) {
  for (const file of await readdir(join(TESTS, "traces", folder))) {
    const name = file.replace(".jsonl", "");
    test(`${folder}/${name}: the right conversation, with no finding and no secret`, DEADLINE, async () => {
      await writeFile(join(root, "trace"), `${folder}/${name}`);
      await check(name);
    });
  }
}

test("threads that run jobs at the same time each get their own", DEADLINE, async () => {
  await writeFile(join(root, "trace"), "2.6-responses/parallel");
  await Promise.all([check("parallel"), check("parallel"), check("parallel")]);
});
