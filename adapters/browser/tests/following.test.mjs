// `RunbusAgent` on a thread that others use too: what it says it has seen, and `followThread`.
import assert from "node:assert/strict";
import { test } from "node:test";
import { jwtFor } from "../../../tests/interop/lib/site.mjs";
import { RunbusAgent } from "../dist/index.js";
import { delta, startAgent, text, textEnd, textStart } from "./lib/agents.mjs";
import { DEADLINE, heldBy, startStrictHub, TOKEN, until } from "./lib/fixture.mjs";
import { startProxy } from "./lib/proxy.mjs";

const THREAD = "/v1/threads/a%2Fb";
const user = (id) => ({ id, role: "user", content: id });
const idsOf = (messages) => messages.map(({ id }) => id).join(" ");

async function setUp(t, config = "") {
  t.mock.method(console, "error", () => {});
  const agent = await startAgent(t);
  const hub = await startStrictHub(`[agents.chat]\nkind = "upstream"\nurl = "${agent.url}"\n${config}`);
  const proxy = await startProxy(t, hub);
  const stops = [];
  t.after(() => (stops.forEach((stop) => stop()), hub.stop()));

  /** A tab notes the requests that it sends and the events that it is shown. */
  function open(base = hub.url, config = {}) {
    const [requests, events] = [[], []];
    const noting = (url, init) => (requests.push({ url, ...init }), fetch(url, init));
    const client = new RunbusAgent({
      url: `${base}/agents/chat`,
      token: TOKEN,
      threadId: "a/b",
      fetch: noting,
      ...config,
    });
    client.subscribe({ onEvent: ({ event }) => void events.push(event) });
    return {
      client,
      events,
      follow: (options) => stops[stops.push(client.followThread(options)) - 1],
      seen: () => requests.filter(({ body }) => body).map(({ headers }) => headers["x-runbus-seen"]),
      joins: () =>
        requests.filter(({ url, headers }) => url.endsWith("follow=true") && !headers["last-event-id"]).length,
      holds: (ids) => until(() => !client.isRunning && idsOf(client.messages) === ids),
      shows: (content) => until(() => client.messages.at(-1)?.content === content),
      /** Sends `prompt`, if there is one, and gives the agent's side of the run. */
      async ask(prompt) {
        if (prompt) client.addMessage(user(prompt));
        const running = client.runAgent();
        return { ...(await agent.next()), running };
      },
      /** Has a whole run, and gives the ids in the agent's input. */
      async exchange(prompt, answer) {
        const run = await this.ask(prompt);
        run.start(text(answer, answer));
        run.finish();
        await run.running;
        return idsOf(run.input.messages);
      },
    };
  }
  const agrees = async ({ client: { messages, state, pendingInterrupts: interrupts } }) =>
    assert.deepEqual({ messages, state, interrupts }, heldBy(await hub.json(THREAD)));
  return { hub, proxy, open, agrees };
}

test("what a tab has seen tells a tab that is behind from an edit", DEADLINE, async (t) => {
  const { open, agrees } = await setUp(t);
  const [first, second] = [open(), open()];
  await first.client.connectAgent();
  await first.exchange("u1", "ä 1");
  await second.client.connectAgent();
  await first.exchange("u2", "a2");
  assert.equal(await second.exchange("u3", "a3"), "u1 ä 1 u2 a2 u3");
  await agrees(second);

  second.client.setMessages([]);
  assert.equal(await second.exchange("edited", "a4"), "edited");
  await agrees(second);
  assert.deepEqual(
    [first.seen(), second.seen()],
    [
      ["none", "%C3%A4%201"],
      ["%C3%A4%201", "a3"],
    ],
  );
});

test("a tab that lacks the history, or sends a part of it, erases none of it", DEADLINE, async (t) => {
  const { open } = await setUp(t);
  const [early, first, late] = [open(), open(), open()];
  await early.client.connectAgent();
  await first.exchange("u1", "a1");
  await late.exchange("u2", "a2");
  assert.equal(await late.exchange("u3", "a3"), "u1 a1 u2 a2 u3");
  await early.exchange("u4", "a4");
  assert.equal(await early.exchange("u5", "a5"), "u1 a1 u2 a2 u3 a3 u4 a4 u5");

  const trimming = open();
  trimming.client.use((input, next) => next.run({ ...input, messages: input.messages.slice(-1) }));
  await trimming.client.connectAgent();
  assert.match(await trimming.exchange("u6", "a6"), /^u1 .* a5 u6$/);
  assert.deepEqual(trimming.seen(), [undefined]);
});

test("followers take turns, edit and move the head with one join each, and see no run twice", DEADLINE, async (t) => {
  const { hub, open, agrees } = await setUp(t);
  const tabs = [open(), open()];
  const [first, second] = tabs;
  async function allHold(ids) {
    for (const tab of tabs) await tab.holds(ids).then(() => agrees(tab));
  }
  for (const tab of tabs) tab.follow();
  await Promise.all(tabs.map(({ client }) => client.connectAgent()));
  await first.exchange("u1", "a1");
  await allHold("u1 a1");
  second.client.setState({ from: "second" });
  await second.exchange("u2", "a2");
  await allHold("u1 a1 u2 a2");
  first.client.setMessages(first.client.messages.slice(0, 3));
  await first.exchange(undefined, "again");
  await allHold("u1 a1 u2 again");

  const { nodes } = await hub.json(`${THREAD}/nodes`);
  await hub.json(THREAD, { method: "PATCH", body: { head: nodes.find(({ message }) => message.id === "a2").node } });
  await allHold("u1 a1 u2 a2");
  assert.equal(await second.exchange("u3", "a3"), "u1 a1 u2 a2 u3");
  await allHold("u1 a1 u2 a2 u3 a3");
  const answersTo = ({ events }) => events.filter(({ delta }) => delta).map(({ delta }) => delta);
  assert.deepEqual(answersTo(first), ["a1", "a2", "again", "a3"]);
  assert.deepEqual(
    tabs.map(({ joins }) => joins()),
    [1, 1],
  );
});

test("a follower goes on after breaks and a crash, with every word once", DEADLINE, async (t) => {
  const { hub, proxy, open, agrees } = await setUp(t, '[limits]\nkeep_alive_interval = "100ms"');
  const states = [];
  const [writer, reader] = [
    open(),
    open(proxy.url, { idleTimeoutMs: 1000, onConnectionChange: (it) => states.push(it) }),
  ];
  await writer.exchange("u1", "a1");
  reader.follow();
  await reader.holds("u1 a1");
  const run = await writer.ask("u2");
  run.start(textStart("a2"));
  let said = "";
  for (const fault of [proxy.reset, proxy.truncate, proxy.freeze]) {
    run.send(delta("a2", "word "));
    await reader.shows((said += "word "));
    fault();
  }
  run.send(textEnd("a2"));
  run.finish();
  await run.running;
  await reader.holds("u1 a1 u2 a2");

  proxy.isDown = true;
  await hub.crashAndRestart();
  await writer.exchange("u3", "a3");
  proxy.isDown = false;
  await reader.holds("u1 a1 u2 a2 u3 a3");
  await agrees(reader);
  assert.equal(reader.joins(), 1);
  assert.match(states.join(), /^(reconnecting,connected,?){3,}$/);
});

test("a follower can stop the run that it watches, or send in the middle of it", DEADLINE, async (t) => {
  const { open, agrees } = await setUp(t);
  const [writer, reader] = [open(), open()];
  reader.follow();
  await writer.client.connectAgent();
  const stopped = await writer.ask("u1");
  stopped.start(textStart("a1"), delta("a1", "Half"));
  await reader.shows("Half");
  reader.client.abortRun();
  await Promise.all([stopped.dropped, stopped.running, reader.holds("u1 a1")]);

  const superseded = await writer.ask("u2");
  superseded.start(textStart("a2"), delta("a2", "Part"));
  await reader.shows("Part");
  assert.equal(await reader.exchange("u3", "a3"), "u1 a1 u2 a2 u3");
  await superseded.running;
  await writer.exchange("u4", "a4");
  await reader.holds("u1 a1 u2 a2 u3 a3 u4 a4");
  await agrees(reader);
});

test("a follower whose run is refused goes back to the run that it watched", DEADLINE, async (t) => {
  const { open, agrees } = await setUp(t, 'on_busy_thread = "reject"');
  const [writer, reader] = [open(), open()];
  reader.follow();
  const run = await writer.ask("u1");
  run.start(textStart("a1"), delta("a1", "One "));
  await reader.shows("One ");
  reader.client.addMessage(user("refused"));
  await assert.rejects(reader.client.runAgent(), { code: "thread_busy" });
  run.send(delta("a1", "two"), textEnd("a1"));
  run.finish();
  await reader.holds("u1 a1");
  await agrees(reader);
});

test("a follower hears of a deletion and of a refusal, and one that has stopped hears nothing", DEADLINE, async (t) => {
  const { hub, open } = await setUp(t);
  const [writer, reader, leaver] = [open(), open(), open()];
  const refusal = await new Promise((onError) => open(hub.url, { token: "wrong" }).follow({ onError }));
  assert.equal(refusal.status, 401);

  await writer.exchange("u1", "a1");
  const deleted = new Promise((onDeleted) => reader.follow({ onDeleted }));
  const stop = leaver.follow();
  await Promise.all([reader.holds("u1 a1"), leaver.holds("u1 a1")]);
  stop();
  await hub.request(THREAD, { method: "DELETE" });
  await deleted;
  await assert.rejects(writer.client.runAgent(), { code: "thread_deleted" });
  await open().exchange("v1", "b1");
  await reader.holds("v1 b1");
  assert.equal(idsOf(leaver.client.messages), "u1 a1");
});

test("a follower outlasts its JWT, and does not take that for an outage", DEADLINE, async (t) => {
  const { hub, open } = await setUp(t);
  const [tokens, states] = [[], []];
  const token = () => tokens[tokens.push(jwtFor("ada", tokens.length === 0 ? 2 : 300)) - 1];
  const writer = open(hub.url, { token: jwtFor("ada") });
  const reader = open(hub.url, { token, onConnectionChange: (state) => states.push(state) });
  await writer.exchange("u1", "a1");
  reader.follow();
  await until(() => tokens.length > 1);
  await writer.exchange("u2", "a2");
  await reader.holds("u1 a1 u2 a2");
  assert.deepEqual(states, []);
});

test("a hidden tab gives its connection back, and catches up when it is shown", DEADLINE, async (t) => {
  const { proxy, open } = await setUp(t);
  globalThis.document = Object.assign(new EventTarget(), { hidden: true });
  t.after(() => delete globalThis.document);
  const [writer, reader] = [open(), open(proxy.url)];
  await writer.exchange("u1", "a1");
  reader.follow();
  await reader.holds("u1 a1");
  await until(() => proxy.streams() === 0);
  await writer.exchange("u2", "a2");
  assert.equal(idsOf(reader.client.messages), "u1 a1");

  Object.assign(document, { hidden: false }).dispatchEvent(new Event("visibilitychange"));
  await reader.holds("u1 a1 u2 a2");
  assert.deepEqual([reader.joins(), proxy.streams()], [1, 1]);
});
