// What a recording holds, with a hub that is up.
import assert from "node:assert/strict";
import { test } from "node:test";
import { counting, delta, text, textStart } from "./lib/agents.mjs";
import { deltasOf, heldBy, DEADLINE, fixtures, until } from "./lib/fixture.mjs";

const fixture = fixtures();

test(
  "the hub's thread is what the page holds, through tools, approvals, edits and a reused run id",
  DEADLINE,
  async (t) => {
    const { hub, open, path, thread, runs, endings, log } = await fixture(t);
    const tab = await open({ project: "shop & co", name: "Checkout ✓", hub: ` ${hub.url}/ ` });
    const agree = async () => {
      await tab.flushed();
      assert.deepEqual(heldBy(await thread()), await tab.held());
    };
    await tab.page.evaluate(() => app.agent.setState({ cart: ["tea"] }));
    const first = await tab.ask("Buy it", { runId: "same" });
    first.start(
      { type: "STATE_DELTA", delta: [{ op: "add", path: "/cart/-", value: "milk" }] },
      { type: "ACTIVITY_SNAPSHOT", messageId: "plan", activityType: "plan", content: { done: 0 } },
      text("a1", "One ", "\ud83d", "\ude00"),
      { type: "TOOL_CALL_CHUNK", toolCallId: "c1", toolCallName: "pay", delta: '{"sum":3}' },
    );
    first.finish({ outcome: { type: "interrupt", interrupts: [{ id: "i1", reason: "approve" }] } });
    await tab.ended();
    await agree();

    await tab.page.evaluate(() => app.agent.addMessage({ id: "t1", role: "tool", toolCallId: "c1", content: "paid" }));
    const resume = [{ interruptId: "i1", status: "resolved", payload: true }];
    await tab.exchange(undefined, text("a2", "Paid"), { runId: "same", resume });
    await agree();
    await tab.page.evaluate(() => app.agent.setMessages([{ ...app.agent.messages[0], content: "Edited" }]));
    await tab.exchange(undefined, text("a3", "Again"), { runId: "same" });
    await agree();

    assert.deepEqual(
      (await thread()).messages.map(({ content }) => content),
      ["Edited", "Again"],
    );
    assert.deepEqual(await endings(), ["interrupted", "finished", "finished"]);
    const { name, project } = await thread();
    assert.deepEqual({ name, project }, { name: "Checkout ✓", project: "shop & co" });
    const [asked, answered] = await runs();
    assert.deepEqual((await hub.json(`${path}/runs/${asked.id}`)).findings, []);
    assert.deepEqual((await log(answered))[0].input.resume, resume);
    assert.ok((await log(asked)).every(({ timestamp }) => Math.abs(timestamp - Date.now()) < DEADLINE.timeout));
    await tab.page.getByText(/^[1-9]\d* recorded, 0 unsent$/).waitFor();
    assert.deepEqual(await tab.errors(), []);
  },
);

test("a run that fails in any way ends as failed, with the user's message", DEADLINE, async (t) => {
  const { open, thread, endings } = await fixture(t);
  const tab = await open();
  const partway = async (run, id) => {
    run.start(textStart(id), delta(id, id));
    await tab.shows(id);
  };
  const faults = [
    ["client_error", (run) => run.response.writeHead(500).end("no model")],
    ["stream_truncated", (run) => run.response.end()],
    ["stream_truncated", (run) => partway(run, "cut").then(() => run.response.end())],
    ["client_error", (run) => partway(run, "reset").then(() => run.response.destroy())],
    ["abort", (run) => partway(run, "stop").then(() => tab.page.evaluate(() => app.agent.abortRun()))],
    ["client_error", (run) => run.start(delta("never opened", "x"))],
  ];
  for (const [index, [, fault]] of faults.entries()) {
    await fault(await tab.ask(`Question ${index}`));
    await tab.ended();
  }
  await tab.flushed();
  assert.deepEqual(
    await endings(),
    faults.map(([code]) => code),
  );
  assert.deepEqual(heldBy(await thread()), await tab.held());
});

test("replayed history does not end a run, a late error does, and a stream left open ends too", DEADLINE, async (t) => {
  const { open, threadId, endings, hubHas, thread } = await fixture(t);
  const tab = await open();
  const history = [
    { type: "RUN_STARTED", threadId, runId: "old" },
    { type: "RUN_FINISHED", threadId, runId: "old" },
  ];
  const finished = ({ input: { runId } }) => ({ type: "RUN_FINISHED", threadId, runId });

  const replaying = await tab.ask("One");
  replaying.send(history);
  await hubHas(3);
  replaying.start(text("a1", "After history"), finished(replaying), { type: "RUN_ERROR", code: "late", message: "" });
  replaying.response.end();
  await tab.ended();

  const cutAfterHistory = await tab.ask("Two");
  cutAfterHistory.send(history, delta("out of order", "x"));
  await tab.ended();

  const ownIds = await tab.ask("Three");
  ownIds.send(history);
  ownIds.response.end();
  await tab.ended();

  const leftOpen = await tab.ask("Four");
  leftOpen.start(finished(leftOpen));
  await until(async () => (await endings())[3] === "finished");
  assert.deepEqual(await endings(), ["late", "client_error", "finished", "finished"]);
  assert.deepEqual(heldBy(await thread()), await tab.held());
});

test("at its cap a recording stops, the app goes on, and a new one can begin", DEADLINE, async (t) => {
  const { open, runs, endings, log } = await fixture(t);
  const tab = await open({ maxEvents: 20 });
  await tab.exchange("Long", text("a1", ...counting(0, 50)));
  await tab.shows(counting(0, 50).join(""));
  await tab.exchange("Unrecorded", []);
  await tab.page.getByText("20 recorded, 0 unsent").waitFor();
  assert.deepEqual(deltasOf(await log((await runs())[0])), counting(0, 16));
  assert.deepEqual(await tab.errors(), ["recording_limit"]);

  await tab.page.evaluate(() => app.recorder.start("Second"));
  await tab.exchange("Recorded", []);
  await tab.flushed();
  assert.deepEqual(await endings(), ["recording_limit", "finished"]);
});

test(
  "an event past the hub's limit gets a placeholder, and a run that breaks a rule holds up no other",
  DEADLINE,
  async (t) => {
    const { open, runs, endings, log } = await fixture(t, "[limits]\nmax_event_bytes = 20000\nmax_state_bytes = 5000");
    const tab = await open();
    const large = { type: "CUSTOM", name: "large", value: "x".repeat(30_000) };
    const run = await tab.ask("One");
    run.start(text("a1", ...counting(0, 9)), large, text("a2", ...counting(9, 20)));
    run.finish({ result: large.value });
    await tab.ended();
    await tab.exchange("Two", [{ type: "STATE_SNAPSHOT", snapshot: { big: "x".repeat(9000) } }]);
    await tab.page.evaluate(() => app.agent.setState({}));
    await tab.exchange("Three", []);
    await tab.flushed();

    assert.deepEqual(await endings(), ["finished", "protocol_violation", "finished"]);
    const events = await log((await runs())[0]);
    assert.deepEqual(deltasOf(events), counting(0, 20));
    assert.deepEqual([events[14].name, events[14].value.type], ["runbus.omitted", "CUSTOM"]);
    const local = await tab.localRuns();
    assert.equal(local[0].events[14].value, large.value);
    assert.deepEqual(
      local.map(({ delivery }) => delivery),
      ["sent", "refused", "sent"],
    );
    assert.deepEqual(await tab.errors(), ["event_omitted", "run_refused"]);
  },
);

test("callbacks see and redact what is recorded, and their faults never reach the app", DEADLINE, async (t) => {
  const { open, agent, runs, log, endings } = await fixture(t);
  const { page } = await open();
  const running = page.evaluate(async () => {
    const told = [];
    const tell = (what) => {
      told.push(what);
      throw new Error("a faulty callback");
    };
    const recorder = new app.Recorder({
      ...app.config.options,
      redact(event) {
        if (event.name === "throws") throw new Error("hunter2");
        if (event.delta) event.delta = event.delta.replace("hunter2", "***");
        return event.type === "RAW" ? null : event;
      },
      onRunStart: ({ runId }) => tell(`start ${runId}`),
      onEvent: async ({ type }) => tell(type),
      onRunEnd: ({ runId }) => tell(`end ${runId}`),
      onError: () => tell("error"),
    });
    const agent = new app.HttpAgent({ url: app.config.agentUrl, threadId: app.config.threadId });
    agent.subscribe(recorder.subscriber);
    await agent.connectAgent();
    await agent.runAgent({ runId: "r" });
    await recorder.close();
    return { told: told.filter((what) => what !== "error"), shown: agent.messages[0].content };
  });
  const run = await agent.next();
  run.start(
    text("a", "It is hunter2"),
    { type: "RAW", event: "hunter2" },
    { type: "CUSTOM", name: "throws", value: "hunter2" },
  );
  run.finish();
  const { told, shown } = await running;

  assert.equal(shown, "It is hunter2");
  assert.deepEqual(await endings(), ["finished"]);
  const events = await log((await runs())[0]);
  assert.deepEqual(told, ["start r", ...events.map(({ type }) => type), "end r"]);
  assert.deepEqual(deltasOf(events), ["It is ***"]);
  assert.doesNotMatch(JSON.stringify(events), /hunter2/);
});

test("bad options are named, and break nothing", DEADLINE, async (t) => {
  const { open } = await fixture(t);
  const tab = await open({ hub: "localhost:8401" });
  await tab.exchange("Hello", text("a", "Hi"));
  assert.equal(
    await tab.page.evaluate(() => app.recorder.status.error.message),
    "nothing is recorded: hub must begin with http://, https:// or /",
  );
  assert.deepEqual(await tab.list(), []);
});

test(
  "with no hub, recordings are listed, loaded and deleted across reloads, and the oldest make room",
  DEADLINE,
  async (t) => {
    const { open, hub, context } = await fixture(t);
    context.on("request", (request) => assert.ok(!request.url().startsWith(hub.url)));
    const tab = await open({ hub: undefined, name: "Local", maxRecordings: 2 });
    await tab.exchange("One", text("a", "First"));
    (await tab.ask("Two")).start(textStart("b"), delta("b", "Cut"));
    await tab.shows("Cut");
    await tab.reload();

    const [{ id, startedAt, ...summary }] = await tab.list();
    assert.ok(startedAt <= Date.now());
    assert.deepEqual(summary, { name: "Local", project: undefined, runCount: 2, eventCount: 13, pendingRuns: 0 });
    const local = await tab.localRuns();
    assert.deepEqual(
      local.map(({ events }) => [...deltasOf(events), events.at(-1).type]),
      [
        ["First", "RUN_FINISHED"],
        ["Cut", "RUN_ERROR"],
      ],
    );
    await until(() => tab.page.evaluate(() => localStorage.length === 0));

    for (const name of ["Second", "Third"]) {
      await tab.page.evaluate((name) => app.recorder.start(name), name);
      await tab.exchange(name, []);
    }
    await until(async () => (await tab.list()).length === 2);
    assert.equal(await tab.page.evaluate((id) => app.recorder.load(id), id), undefined);
    await tab.page.evaluate(() => app.recorder.delete(app.recorder.status.recordingId));
    await tab.reload();
    assert.deepEqual(
      (await tab.list()).map(({ name }) => name),
      ["Second"],
    );
  },
);

test("captures show the page as the run left it, and hold no secret and no script", DEADLINE, async (t) => {
  const { open, runs, log, endings, context, hubHas } = await fixture(t);
  const tab = await open({ screenshots: true, domSnapshots: true, captureIntervalMs: 1000 });
  await tab.page.getByLabel("Password").fill("secret-in-password");
  await tab.page.getByLabel("Remember me").check();
  const captured = async (name) =>
    (await log((await runs())[0])).filter((event) => event.name === name).map(({ value }) => value);
  const run = await tab.ask("<script>alert(1)</script>");
  run.start();
  await hubHas(5);
  run.send(text("a1", "Meanwhile"));
  await until(async () => (await captured("runbus.dom")).at(-1).html.includes("Meanwhile"));
  run.send(text("a2", "At last"));
  run.finish();
  await until(async () => (await endings())[0] === "finished");

  const [{ html, ...domView }, { dataUrl, ...view }] = [
    (await captured("runbus.dom")).at(-1),
    (await captured("runbus.screenshot")).at(-1),
  ];
  assert.deepEqual(view, { width: 640, height: 400, url: `${new URL(tab.page.url()).origin}/` });
  assert.deepEqual(domView, view);
  assert.equal(html.match(/secret-in-\w+|1999-09|09\/1999|<script|onclick|127\.0\.0\.1/g), null);

  const viewer = await context.newPage();
  const pixel = await viewer.evaluate(async (dataUrl) => {
    const canvas = new OffscreenCanvas(640, 400).getContext("2d");
    canvas.drawImage(await createImageBitmap(await (await fetch(dataUrl)).blob()), 0, 0);
    return [...canvas.getImageData(600, 10, 1, 1).data].map((value) => Math.round(value / 50));
  }, dataUrl);
  assert.deepEqual(pixel, [0, 0, 4, 5], "the header is blue");
  await viewer.setContent(html);
  assert.deepEqual(
    await viewer.getByRole("listitem").allTextContents(),
    ["<script>alert(1)</script>", "Meanwhile", "At last"].map((content) => `</style> ${content}`),
  );
  assert.equal(
    await viewer.locator("header").evaluate((header) => getComputedStyle(header).backgroundColor),
    "rgb(0, 0, 200)",
  );
  assert.equal(await viewer.getByAltText("Logo").evaluate((image) => image.naturalWidth), 24);
  assert.ok(await viewer.getByRole("checkbox").isChecked());
  assert.deepEqual(await tab.errors(), []);
});
