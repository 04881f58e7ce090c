// Home Assistant's exchange in front of real agents, and webhooks checked by the Standard Webhooks library.
import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { after, before, test } from "node:test";
import { assertKeptAsSent, client, run } from "./lib/clients.mjs";
import { DEADLINE, start, startAgents, startHub } from "./lib/processes.mjs";

const FRAMEWORKS = ["pydantic-ai", "langgraph"];
const newSecret = () => `whsec_${randomBytes(32).toString("base64")}`;

let agents, hub, receiver;

before(async () => {
  const secret = newSecret();
  [agents, receiver] = await Promise.all([
    startAgents(),
    start("PYTHON", ["../../examples/webhook_agent.py", "0"], { WEBHOOK_SECRET: secret }),
  ]);
  const webhook = (name, key) => `[agents.${name}]\nkind = "webhook"\nurl = "${receiver.url}"\nsecret = "${key}"\n`;
  const tables = [...FRAMEWORKS.map((name) => agents.table(name)), webhook("job", secret), webhook("forger", newSecret())];
  hub = await startHub({ config: tables.join("") });
}, DEADLINE);
after(() => Promise.all([agents?.stop(), hub?.stop(), receiver?.kill()]));

/**
 * A conversation as Home Assistant holds it: its own messages alone, one run id for each turn, every
 * call executed at its end, and all text spoken as one string.
 */
function homeAssistant(agent) {
  const [threadId, messages] = [randomUUID(), []];
  const parameters = { type: "object", properties: { name: { type: "string" } } };
  const tools = [{ name: "HassTurnOn", description: "Turn on", parameters }];
  return async (content) => {
    messages.push({ id: randomUUID(), role: "user", content });
    const body = { threadId, runId: randomUUID(), state: {}, forwardedProps: {}, context: [], messages, tools };
    const turn = { speech: "", executed: [], requests: 0 };
    for (let sent = 0; messages.length > sent && turn.requests < 10; turn.requests++) {
      sent = messages.length;
      const stream = await (await hub.request(`/home-assistant/${agent}`, { method: "POST", body })).text();
      let call;
      for (const [, json] of stream.matchAll(/^data: (.*)\n\n/gm)) {
        const { type, delta, toolCallId, toolCallName } = JSON.parse(json);
        if (type === "TEXT_MESSAGE_CONTENT") turn.speech += delta;
        if (type === "TOOL_CALL_START") call = toolCallName;
        if (type === "TOOL_CALL_ARGS") call += delta;
        if (type !== "TOOL_CALL_END") continue;
        turn.executed.push(call);
        messages.push({ id: "", role: "tool", toolCallId, content: "action_done" });
      }
    }
    return turn;
  };
}

test("pydantic-ai: Home Assistant's two requests turn a light on, and the thread goes on", DEADLINE, async () => {
  const say = homeAssistant("pydantic-ai");
  for (const name of ["Kitchen", "Hall"]) {
    const executed = [`HassTurnOn{"name": "${name}"}`];
    assert.deepEqual(await say(`light ${name}`), { speech: "The tool said: action_done", executed, requests: 2 });
  }
  assert.equal((await say("thanks")).speech, "I have heard: light Kitchen, light Hall, thanks");
});

for (const framework of FRAMEWORKS) {
  test(`${framework}: Home Assistant executes none of the agent's calls, and speaks once`, DEADLINE, async () => {
    const say = homeAssistant(framework);
    assert.deepEqual(await say("weather Oslo"), { speech: "The tool said: sunny in Oslo", executed: [], requests: 1 });
    assert.equal((await say("thanks")).speech, "I have heard: weather Oslo, thanks");
  });

  test(`${framework}: Home Assistant says that an approval is needed`, DEADLINE, async () => {
    const say = homeAssistant(framework);
    assert.match((await say("deploy staging")).speech, /needs an approval/);
    // LangGraph's default interrupt has no id by which to abandon it.
    const next = framework === "langgraph" ? /needs an approval/ : /^I have heard: deploy staging, never mind$/;
    assert.match((await say("never mind")).speech, next);
  });
}

test("the example webhook agent accepts the hub's signature and no other", DEADLINE, async () => {
  const agent = client(`${hub.url}/agents/job`);
  await run(agent, "Hvordan går det? 🌞");
  assert.equal(agent.messages.at(-1).content, "You asked: Hvordan går det? 🌞");
  await assertKeptAsSent(hub, agent);
  const refused = await hub.request("/agents/forger", { method: "POST", body: { messages: [] } });
  assert.match(await refused.text(), /answered with HTTP 401/);
});
