// Each agent of `runbus serve --demo`, through the official client.
import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";
import { assertKeptAsSent, client, run, watchWarnings } from "./lib/clients.mjs";
import { DEADLINE, startHub } from "./lib/processes.mjs";

let hub;
before(async () => {
  hub = await startHub({ args: ["--demo"] });
}, DEADLINE);
after(() => hub?.stop());
afterEach(watchWarnings());

const lastText = (agent) => agent.messages.at(-1).content;
const lastCall = (agent) => agent.messages.flatMap((message) => message.toolCalls ?? []).at(-1);
const argumentsOf = (call) => JSON.parse(call.function.arguments);

function answerCall(agent, content) {
  agent.addMessage({ id: "result", role: "tool", toolCallId: lastCall(agent).id, content });
  return run(agent);
}

async function echo(agent) {
  await run(agent, "Hello");
  assert.equal(lastText(agent), "You said: Hello");
}

const CONVERSATIONS = {
  default: echo,
  echo,
  async agentic_chat(agent) {
    await run(agent, "Hello");
    assert.deepEqual(agent.messages.map(({ role }) => role), ["user", "reasoning", "assistant"]);
    await run(agent, "Use ring_bell", { tools: [{ name: "ring_bell", description: "Rings", parameters: {} }] });
    assert.equal(lastCall(agent).function.name, "ring_bell");
    await answerCall(agent, "ding");
    assert.equal(lastText(agent), "Your tool answered: ding");
  },
  async agentic_generative_ui(agent) {
    const events = await run(agent, "Plan");
    assert.equal(events.filter(({ type }) => type === "STATE_DELTA").length, 4);
    assert.deepEqual(agent.state.steps.map(({ status }) => status), Array(4).fill("completed"));
  },
  async tool_based_generative_ui(agent) {
    await run(agent, "Rain");
    assert.equal(argumentsOf(lastCall(agent)).title, "Rain");
    await answerCall(agent, "drawn");
    assert.equal(lastText(agent), "There is your haiku.");
  },
  async shared_state(agent) {
    agent.setState({ recipe: { ingredients: [{ name: "flour" }] } });
    await run(agent, "salt");
    assert.deepEqual(agent.state.recipe.ingredients.map(({ name }) => name), ["flour", "salt"]);
  },
  async human_in_the_loop(agent) {
    for (const [approved, reply] of [[true, "Approved, and done."], [false, "Declined, so I did nothing."]]) {
      await run(agent, "Launch");
      const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload: { approved } }));
      await run(agent, undefined, { resume });
      assert.equal(lastText(agent), reply);
    }
  },
  async backend_tool_rendering(agent) {
    await run(agent, "Weather in Lima?");
    assert.deepEqual(argumentsOf(lastCall(agent)), { location: "Lima" });
    const result = agent.messages.find((message) => message.toolCallId === lastCall(agent).id);
    assert.equal(JSON.parse(result.content).conditions, "sunny");
  },
  async predictive_state_updates(agent) {
    const events = await run(agent, "Write");
    assert.ok(events.some(({ name }) => name === "PredictState"));
    assert.deepEqual(agent.state, argumentsOf(lastCall(agent)));
  },
};

test("every demo agent has a conversation here", DEADLINE, async () => {
  const { agents } = await hub.json("/v1/agents");
  assert.deepEqual(agents.map(({ name }) => name).sort(), Object.keys(CONVERSATIONS).sort());
});

for (const [name, converse] of Object.entries(CONVERSATIONS)) {
  test(`${name} does what it says, with no finding`, DEADLINE, async () => {
    const agent = client(`${hub.url}/agents/${name}`);
    await converse(agent);
    await assertKeptAsSent(hub, agent);
  });
}
