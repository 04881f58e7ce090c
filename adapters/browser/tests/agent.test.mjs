// `RunbusAgent` against a real hub, through a network that fails.
import assert from "node:assert/strict";
import { test } from "node:test";
import { jwtFor } from "../../../tests/interop/lib/site.mjs";
import { Recorder, RunbusAgent } from "../dist/index.js";
import { counting, delta, startAgent, text, textEnd, textStart } from "./lib/agents.mjs";
import { startProxy } from "./lib/proxy.mjs";
import { deltasOf, heldBy, DEADLINE, fixtures, startStrictHub, TOKEN, until } from "./lib/fixture.mjs";

const fixture = fixtures();
const upstream = ({ url }) => `[agents.chat]\nkind = "upstream"\nurl = "${url}"\n`;

async function setUp(t, config = "") {
  // The client logs every run that fails.
  t.mock.method(console, "error", () => {});
  const agent = await startAgent(t);
  const hub = await startStrictHub(upstream(agent) + config);
  t.after(() => hub.stop());
  const proxy = await startProxy(t, hub);
  function connect(config) {
    const [events, states] = [[], []];
    const onConnectionChange = (state) => states.push(state);
    const client = new RunbusAgent({
      url: `${proxy.url}/agents/chat?project=p`,
      token: TOKEN,
      threadId: "a/b c",
      onConnectionChange,
      ...config,
    });
    client.subscribe({ onEvent: ({ event }) => void events.push(event) });
    const shows = (content) => until(() => client.messages.at(-1)?.content === content);
    return { client, events, states, shows };
  }
  /** Starts a run, and waits until the client has the first words of its answer. */
  async function begin(config, parameters) {
    const side = connect({ initialMessages: [{ id: "u", role: "user", content: "Hello" }], ...config });
    const running = side.client.runAgent(parameters);
    const run = await agent.next();
    run.start(textStart("a"), delta("a", "0 "));
    await side.shows("0 ");
    return { ...side, running, run };
  }
  const statuses = async () => (await hub.json("/v1/runs")).runs.map(({ status }) => status);
  const agrees = async ({ messages, state, pendingInterrupts: interrupts }) =>
    assert.deepEqual({ messages, state, interrupts }, heldBy(await hub.json("/v1/threads/a%2Fb%20c")));
  return { agent, hub, proxy, connect, begin, statuses, agrees };
}

test("a stream that is reset, cut short or left silent goes on, with every event once", DEADLINE, async (t) => {
  const { agent, proxy, begin, agrees } = await setUp(t, '[limits]\nkeep_alive_interval = "100ms"');
  const { client, events, states, shows, running, run } = await begin({ idleTimeoutMs: 1500 });
  for (const [index, fault] of [proxy.reset, proxy.truncate, proxy.freeze].entries()) {
    fault();
    run.send(delta("a", `${index + 1} `));
    await shows(counting(0, index + 2).join(""));
  }
  proxy.reset();
  run.send(textEnd("a"));
  run.finish({ result: 7 });
  assert.equal((await running).result, 7);
  assert.deepEqual(deltasOf(events), counting(0, 4));
  assert.match(states.join(), /^(reconnecting,connected,?){4,}$/);
  assert.equal(agent.calls, 1);
  await agrees(client);
});

test("a start whose answer is lost joins its run, even one that has ended", DEADLINE, async (t) => {
  const { agent, proxy, connect, statuses } = await setUp(t);
  proxy.onResponse = async () => {
    proxy.onResponse = undefined;
    const run = await agent.next();
    run.start(text("a", "Once"));
    run.finish();
    await until(async () => (await statuses())[0] === "finished");
    return "drop";
  };
  const { client, events } = connect();
  await client.runAgent();
  assert.deepEqual([deltasOf(events), agent.calls], [["Once"], 1]);
});

test("a hub that crashes gives its verdict on the run when it is back", DEADLINE, async (t) => {
  const { hub, begin } = await setUp(t);
  const { events, running } = await begin();
  await hub.crashAndRestart();
  await running;
  assert.deepEqual([deltasOf(events), events.at(-1).code], [["0 "], "hub_restarted"]);
});

test(
  "a token that has expired is asked for again, and other refusals and a hub that stays away fail the run",
  DEADLINE,
  async (t) => {
    const { proxy, connect, begin } = await setUp(t);
    const tokens = [jwtFor("ada"), jwtFor("ada", -3600), jwtFor("ada")];
    const renewing = await begin({ token: async () => tokens.shift() });
    proxy.reset();
    renewing.run.finish();
    await renewing.running;
    assert.deepEqual([tokens, renewing.events.at(-1).type], [[], "RUN_FINISHED"]);

    await assert.rejects(connect({ token: jwtFor("ada", -3600) }).client.runAgent(), { status: 401, code: "expired" });
    await assert.rejects(connect({ url: `${proxy.url}/agents/nobody` }).client.runAgent(), { code: "unknown_agent" });
    const { running } = await begin({ reconnectTimeoutMs: 100 });
    proxy.isDown = true;
    proxy.reset();
    await assert.rejects(running, { status: 502 });
  },
);

test("an abort cancels the run and stops the agent, and a detach does not", DEADLINE, async (t) => {
  const { begin, connect, statuses, agrees } = await setUp(t);
  const abortController = new AbortController();
  const aborted = await begin({}, { abortController });
  abortController.abort();
  await Promise.all([aborted.running, aborted.run.dropped]);
  assert.deepEqual(await statuses(), ["cancelled"]);
  await agrees(aborted.client);

  const detached = await begin();
  await detached.client.detachActiveRun();
  detached.run.send(delta("a", "1 "));
  const copy = connect().client.clone();
  const joining = copy.connectAgent();
  await until(() => copy.messages.at(-1)?.content === "0 1 ");
  assert.deepEqual(await statuses(), ["running", "cancelled"]);
  copy.abortRun();
  await Promise.all([joining, detached.run.dropped]);
  assert.deepEqual(await statuses(), ["cancelled", "cancelled"]);
});

test("an abort cancels before the hub has answered, and while it cannot be reached", DEADLINE, async (t) => {
  const { proxy, connect, statuses } = await setUp(t);
  for (const verdict of ["pass", "drop"]) {
    const { client } = connect();
    proxy.onResponse = () => {
      proxy.onResponse = undefined;
      client.abortRun();
      return verdict;
    };
    await client.runAgent();
    await until(async () => (await statuses())[0] === "cancelled");
  }
  const offline = connect({ threadId: "other" });
  const running = offline.client.runAgent({ runId: "offline" });
  await until(async () => (await statuses()).length === 3);
  proxy.isDown = true;
  proxy.reset();
  offline.client.abortRun();
  await running;
  assert.equal(offline.events.at(-1).code, "abort");
  proxy.isDown = false;
  await until(async () => (await statuses()).join() === "cancelled,cancelled,cancelled");
});

test("a run that is started right after an abort is not disturbed by the old one", DEADLINE, async (t) => {
  const { agent, begin, statuses, agrees } = await setUp(t);
  const { client, running } = await begin();
  client.abortRun();
  client.addMessage({ id: "u2", role: "user", content: "No, this" });
  const again = client.runAgent();
  const [run] = await Promise.all([agent.next(), running]);
  assert.deepEqual([client.isRunning, client.messages.at(-1).id], [true, "u2"]);
  run.start(text("b", "Right"));
  run.finish();
  await again;
  assert.deepEqual(await statuses(), ["finished", "cancelled"]);
  await agrees(client);
});

test("a viewer who may not cancel is told so", DEADLINE, async (t) => {
  const { hub, begin, connect, statuses } = await setUp(t);
  const { running, run } = await begin();
  const viewer = connect(await hub.json("/v1/tokens", { method: "POST", body: { scopes: ["read"] } }));
  const joining = viewer.client.connectAgent();
  await viewer.shows("0 ");
  viewer.client.abortRun();
  await assert.rejects(joining, { status: 403 });
  assert.deepEqual(await statuses(), ["running"]);
  run.finish();
  await running;
});

test(
  "attaching gives a new thread as empty, and follows a live one through breaks to its question",
  DEADLINE,
  async (t) => {
    const { proxy, begin, connect, agrees } = await setUp(t);
    const { client, shows, states } = connect();
    assert.deepEqual((await client.connectAgent()).newMessages, []);

    const { client: starter, run } = await begin();
    await starter.detachActiveRun();
    const joining = client.connectAgent();
    await shows("0 ");
    // Only snapshots have come, so there is no id to go on from.
    proxy.reset();
    await until(() => states.at(-1) === "connected");
    run.send(delta("a", "1 "));
    await shows("0 1 ");
    proxy.reset();
    run.send(delta("a", "2 "), textEnd("a"), { type: "STATE_SNAPSHOT", snapshot: { step: 2 } });
    run.finish({ outcome: { type: "interrupt", interrupts: [{ id: "i", reason: "approve" }] } });
    assert.deepEqual(
      (await joining).newMessages.map(({ content }) => content),
      ["Hello", "0 1 2 "],
    );
    await agrees(client);

    const later = connect().client;
    await later.connectAgent();
    assert.equal(later.pendingInterrupts.length, 1);
    await agrees(later);
  },
);

test("in a browser on another origin, a reloaded page attaches to its run and stops it", DEADLINE, async (t) => {
  const agent = await startAgent(t);
  const { hub, open, endings } = await fixture(t, upstream(agent));
  const tab = await open({ hub: undefined });
  const call = (method) =>
    tab.page.evaluate(
      ([method, url]) => {
        app.agent = new app.RunbusAgent({ url, token: app.config.options.token, threadId: app.config.threadId });
        app.running = app.agent[method]().then(
          () => "resolved",
          () => "rejected",
        );
      },
      [method, `${hub.url}/agents/chat`],
    );
  await call("runAgent");
  const run = await agent.next();
  run.start(textStart("a"), delta("a", "Before"));
  await tab.shows("Before");
  await tab.reload();
  await call("connectAgent");
  run.send(delta("a", " and after"));
  await tab.shows("Before and after");
  await tab.page.evaluate(() => app.agent.abortRun());
  assert.equal(await tab.ended(), "resolved");
  await run.dropped;
  assert.deepEqual(await endings(), ["cancelled"]);
});

test("on a server, a recorder does nothing", async () => {
  const recorder = new Recorder({ hub: "/hub", onError: assert.ifError });
  recorder.beginRun({ threadId: "t", runId: "r", messages: [] }).record({ type: "RUN_STARTED" });
  assert.deepEqual([recorder.status.events, await recorder.list()], [0, []]);
});
