// What docs/usage.md says of real agents: pydantic-ai and LangGraph, each with its own client for OpenAI's API.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, test } from "node:test";
import { client, run, runUntil } from "./lib/clients.mjs";
import { HANGING, TOKENS, startOpenAi } from "./lib/openai.mjs";
import { DEADLINE, start, startHub } from "./lib/processes.mjs";
import { JWT_SECRET, jwtFor } from "./lib/site.mjs";

const AGENTS = ["langgraph", "langgraph-no-raw", "langgraph-default", "pydantic-ai", "pydantic-ai-default"];
/** It takes two replies of the model: the call, and the answer. */
const WEATHER = "get_weather city Oslo";

let model, agents, hub;

before(async () => {
  model = await startOpenAi();
  agents = await start("PYTHON", ["-m", "agents.metered"], model.env);
  const tables = AGENTS.map((name) => `[agents.${name}]\nkind = "upstream"\nurl = "${agents.url}/${name}"\n`);
  hub = await startHub({ config: `[tenants.acme.jwt]\nsecret = "${JWT_SECRET}"\n${tables.join("")}` });
}, DEADLINE);
after(() => Promise.all([model?.stop(), agents?.kill(), hub?.stop()]));

/** The ledger's rows for a user whose `runs` have reported that many `replies` of the model. */
function rowsFor({ runs = 1, replies }) {
  const tokens = Object.fromEntries(Object.entries(TOKENS).map(([kind, count]) => [kind, count * replies]));
  const [model, unknownRuns] = replies > 0 ? ["scripted", 0] : [null, runs];
  return [{ model, runs, unknownRuns, cacheWriteInputTokens: 0, ...tokens }];
}

/** A test in which a new user talks to the agent `name`. `ledger` gives that user's rows. */
function check(name, title, act) {
  test(`${name}: ${title}`, DEADLINE, () => {
    const token = jwtFor(randomUUID());
    const agent = client(`${hub.url}/agents/${name}`, { token });
    const ledger = async () => (await hub.json("/v1/usage?groupBy=model", { token })).rows;
    return act({ agent, ledger, token });
  });
}

for (const name of ["langgraph", "langgraph-no-raw", "pydantic-ai"]) {
  check(name, "each model call counts once, and a second turn does not count the first again", async ({ agent, ledger }) => {
    await run(agent, WEATHER);
    assert.deepEqual(await ledger(), rowsFor({ replies: 2 }));
    await run(agent, "thanks");
    assert.deepEqual(await ledger(), rowsFor({ runs: 2, replies: 3 }));
  });
}

for (const name of ["langgraph", "pydantic-ai"]) {
  check(name, "nothing counts twice after an interrupt and its resume", async ({ agent, ledger }) => {
    await run(agent, "deploy target staging");
    assert.deepEqual(await ledger(), rowsFor({ replies: 1 }));
    const resume = [{ interruptId: agent.pendingInterrupts[0].id, status: "resolved", payload: { approved: true } }];
    await run(agent, undefined, { resume });
    assert.equal(agent.messages.at(-1).content, "The tool said: deployed to staging");
    assert.deepEqual(await ledger(), rowsFor({ runs: 2, replies: 2 }));
  });

  check(name, "the tokens count for a client that names no protocolVersion", async ({ ledger, token }) => {
    const body = { messages: [{ id: "m", role: "user", content: "Hello" }] };
    await (await hub.request(`/agents/${name}`, { method: "POST", token, body })).text();
    assert.deepEqual(await ledger(), rowsFor({ replies: 1 }));
  });
}

for (const name of ["langgraph-default", "pydantic-ai-default"]) {
  check(name, "no event has the tokens, and the run is unknown", async ({ agent, ledger, token }) => {
    await run(agent, WEATHER, { runId: "r" });
    assert.deepEqual(await ledger(), rowsFor({ replies: 0 }));
    const log = await (await hub.request(`/v1/threads/${agent.threadId}/runs/r/log`, { token })).text();
    assert.match(log, /RUN_FINISHED/);
    assert.doesNotMatch(log, /input_?tokens/i);
  });
}

for (const [name, replies] of [["langgraph", 1], ["langgraph-no-raw", 0], ["pydantic-ai", 0]]) {
  const outcome = replies > 0 ? "counts that call" : "is unknown";

  check(name, `a run that is cancelled after one model call ${outcome}`, async ({ agent, ledger, token }) => {
    const { running } = await runUntil(HANGING, agent, `${WEATHER} hang`, { runId: "r" });
    await hub.json(`/v1/threads/${agent.threadId}/runs/r/cancel`, { method: "POST", token });
    assert.equal((await running).at(-1).outcome.type, "cancelled");
    assert.deepEqual(await ledger(), rowsFor({ replies }));
  });

  check(name, `a run that fails after one model call ${outcome}`, async ({ agent, ledger }) => {
    await assert.rejects(run(agent, `${WEATHER} fail`), /RUN_ERROR/);
    assert.deepEqual(await ledger(), rowsFor({ replies }));
  });
}
