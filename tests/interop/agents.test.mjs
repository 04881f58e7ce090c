// Real pydantic-ai and LangGraph agents behind the hub, read by the official client.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, afterEach, before, test } from "node:test";
import { assertKeptAsSent, client, held, run, runUntil, viewer, watchWarnings } from "./lib/clients.mjs";
import { DEADLINE, startAgents, startHub } from "./lib/processes.mjs";

const FRAMEWORKS = ["pydantic-ai", "langgraph"];
const tokenOf = (tenant) => `the-token-of-${tenant}-0123456789abcdef`;

let agents;
/** One hub for each framework, with nothing but `--upstream`, and one with a config file. */
const hubs = {};

before(async () => {
  agents = await startAgents();
  for (const name of FRAMEWORKS) hubs[name] = await startHub({ args: ["--upstream", `${agents.url}/${name}`] });
  const tenants = ["acme", "globex"].map((name) => `[tenants.${name}]\ntoken = "${tokenOf(name)}"\n`);
  const tables = [...tenants, agents.table("langgraph"), agents.table("quiet", "langgraph")];
  hubs.configured = await startHub({ config: `${tables.join("")}hide_raw_events = true` });
}, DEADLINE);
after(() => Promise.all([agents, ...Object.values(hubs)].map((process) => process?.stop())));
afterEach(watchWarnings());

/** Messages with each random id replaced by the order in which it first appears. */
function comparable({ messages }) {
  const ids = new Map();
  const number = (id) => ids.get(id) ?? ids.set(id, `id-${ids.size}`).get(id);
  return JSON.parse(JSON.stringify(messages).replace(/[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/g, number));
}

const lastText = (agent) => agent.messages.at(-1).content;
const textOf = (events) => events.map(({ type, delta }) => (type === "TEXT_MESSAGE_CONTENT" ? delta : "")).join("");
const parse = (frames) => frames.map((frame) => JSON.parse(/^data: (.*)$/m.exec(frame)[1]));
const framesOf = (text) => text.split("\n\n").slice(0, -1).filter((frame) => !frame.startsWith(":"));

/** Reads whole frames until their text is `text`, and hangs up. */
async function leaveAfter(response, text) {
  let received = "";
  for await (const piece of response.body.pipeThrough(new TextDecoderStream())) {
    received += piece;
    if (textOf(parse(framesOf(received))) === text) return framesOf(received);
  }
  assert.fail(`the stream ended before ${text}`);
}

for (const framework of FRAMEWORKS) {
  test(`${framework}: two turns with a tool call give the same messages as directly`, DEADLINE, async () => {
    const [direct, relayed] = [client(`${agents.url}/${framework}`), client(hubs[framework].url)];
    const types = [];
    for (const agent of [direct, relayed]) {
      const events = [...(await run(agent, "weather Oslo")), ...(await run(agent, "tusen takk 🌞"))];
      types.push(events.map(({ type }) => type));
    }
    assert.deepEqual(types[1], types[0]);
    assert.deepEqual(comparable(relayed), comparable(direct));
    const [call] = relayed.messages.flatMap((message) => message.toolCalls ?? []);
    assert.deepEqual([call.function.name, JSON.parse(call.function.arguments)], ["get_weather", { city: "Oslo" }]);
    assert.equal(relayed.messages.find((message) => message.toolCallId === call.id).content, "sunny in Oslo");
    assert.equal(lastText(relayed), "I have heard: weather Oslo, tusen takk 🌞");
    await assertKeptAsSent(hubs[framework], relayed);
  });

  test(`${framework}: a second viewer who drops in mid-answer resumes with nothing missing`, DEADLINE, async () => {
    const [hub, gate, runId] = [hubs[framework], agents.gate(), randomUUID()];
    const starter = client(hub.url);
    const { running } = await runUntil("Before the gate.", starter, gate.prompt, { runId });
    const path = `/v1/threads/${starter.threadId}/runs/${runId}/events`;
    const first = await leaveAfter(await hub.request(path), "Before the gate.");

    await gate.open();
    const events = await running;
    const idOf = (frame) => /^id: (\d+)$/m.exec(frame)[1];
    const resumed = await hub.request(path, { headers: { "Last-Event-ID": idOf(first.at(-1)) } });
    const frames = [...first, ...framesOf(await resumed.text())];
    assert.deepEqual(frames.map(idOf), events.map((_, at) => String(at + 1)));

    const fetch = async () => new Response(`${frames.join("\n\n")}\n\n`);
    const second = client(hub.url, { fetch, initialMessages: starter.messages.slice(0, 1) });
    assert.deepEqual(await run(second), events);
    assert.equal(lastText(second), "Before the gate. After it.");
  });

  test(`${framework}: a thread joined in mid-run or afterwards is what its starter holds`, DEADLINE, async () => {
    const [hub, gate] = [hubs[framework], agents.gate()];
    const starter = client(hub.url);
    await run(starter, "weather Oslo");
    const { running } = await runUntil("Before the gate.", starter, gate.prompt);

    const [early, late] = [1, 2].map(() => viewer(hub, `/v1/threads/${starter.threadId}/events`));
    const { running: following } = await runUntil("Before the gate.", early);
    assert.deepEqual(held(early).messages, held(starter).messages);
    await gate.open();
    await Promise.all([running, following]);
    await run(late);
    assert.equal(lastText(starter), "Before the gate. After it.");
    assert.deepEqual(held(early), held(starter));
    assert.deepEqual(held(late), held(starter));
  });
}

test("pydantic-ai: an approval resumes the call, and a second answer is a 409", DEADLINE, async () => {
  const hub = hubs["pydantic-ai"];
  const agent = client(hub.url);
  await run(agent, "deploy staging");
  await assertKeptAsSent(hub, agent);
  const { threadId, messages, pendingInterrupts } = agent;
  assert.deepEqual(pendingInterrupts.map(({ toolCallId }) => toolCallId), ["call-1"]);
  const answer = (approved) => [{ interruptId: pendingInterrupts[0].id, status: "resolved", payload: { approved } }];
  const again = structuredClone({ threadId, messages, resume: answer(false) });

  await run(agent, undefined, { resume: answer(true) });
  assert.equal(lastText(agent), "The tool said: deployed to staging");
  assert.equal((await hub.request("/", { method: "POST", body: again })).status, 409);
  await assertKeptAsSent(hub, agent);
});

test("langgraph: its default interrupt reaches a late viewer until it is answered", DEADLINE, async () => {
  const hub = hubs.langgraph;
  const starter = client(hub.url);
  const questions = (events) => events.filter(({ name }) => name === "on_interrupt").map(({ value }) => value);
  assert.deepEqual(questions(await run(starter, "deploy staging")), ["Deploy to staging?"]);
  await hub.crashAndRestart();
  const join = () => run(viewer(hub, `/v1/threads/${starter.threadId}/events`));
  assert.deepEqual(questions(await join()), ["Deploy to staging?"]);

  await run(starter, undefined, { forwardedProps: { command: { resume: { approved: true } } } });
  assert.equal(lastText(starter), "The tool said: deployed to staging");
  assert.deepEqual(questions(await join()), []);
});

test("langgraph: two tenants who use one thread id share no memory", DEADLINE, async () => {
  const threadId = randomUUID();
  // Each turn is a new client that sends one message, so the rest can come only from the checkpointer.
  async function turn(tenant, prompt) {
    const agent = client(`${hubs.configured.url}/agents/langgraph`, { threadId, token: tokenOf(tenant) });
    const events = await run(agent, prompt);
    assert.deepEqual([events[0].threadId, events.at(-1).threadId], [threadId, threadId]);
    return textOf(events);
  }
  assert.equal(await turn("acme", "acme's secret"), "I have heard: acme's secret");
  assert.equal(await turn("globex", "hello"), "I have heard: hello");
  assert.equal(await turn("acme", "and?"), "I have heard: acme's secret, and?");
});

test("langgraph: hide_raw_events spares viewers the debug payload, and the log keeps it", DEADLINE, async () => {
  const hub = hubs.configured;
  const [full, quiet] = ["langgraph", "quiet"].map((name) => client(`${hub.url}/agents/${name}`));
  const isRaw = (event) => event.type === "RAW" || "rawEvent" in event;
  assert.ok((await run(full, "weather Oslo")).some(isRaw));
  assert.deepEqual((await run(quiet, "weather Oslo", { runId: "r" })).filter(isRaw), []);
  assert.deepEqual(comparable(quiet), comparable(full));

  const path = `/v1/threads/${quiet.threadId}/runs/r`;
  assert.deepEqual((await run(viewer(hub, `${path}/events`))).filter(isRaw), []);
  assert.match(await (await hub.request(`${path}/log`)).text(), /"type":"RAW"/);
});
