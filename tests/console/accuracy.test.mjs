// The console shows what happened, as it happened.
import assert from "node:assert/strict";
import { button } from "../interop/lib/chromium.mjs";
import { asking, card, conversation, details, figure, option, options, tab, write } from "./lib/parts.mjs";
import { expect, stage } from "./lib/stage.mjs";

const visit = stage();

const STARTED = { type: "RUN_STARTED", threadId: "t", runId: "r" };
const FINISHED = { type: "RUN_FINISHED", threadId: "t", runId: "r" };
const call = (id) => [
  { type: "TOOL_CALL_START", toolCallId: id, toolCallName: id },
  { type: "TOOL_CALL_ARGS", toolCallId: id, delta: `{"of":"${id}"}` },
  { type: "TOOL_CALL_END", toolCallId: id },
];
const result = (id) => ({
  type: "TOOL_CALL_RESULT",
  toolCallId: id,
  messageId: `${id}-result`,
  content: `${id} is done`,
});

/** Events with timestamps, from pairs of a time and the events at it. */
function stamped(...groups) {
  const start = Date.now() - 3_600_000;
  return groups.flatMap(([time, ...events]) => events.map((event) => ({ ...event, timestamp: start + time })));
}

visit("backslashes and long numbers are shown as they were sent", async ({ page, hub, token, open }) => {
  const value = String.raw`{"path":"C:\\new\\notes.txt","id":1234567890123456789}`;
  const items = [
    `{"type":"STATE_SNAPSHOT","snapshot":${value}}`,
    '{"type":"STATE_DELTA","delta":[{"op":"replace","path":"/id","value":1234567890123456788}]}',
    `{"hook":"tool_call","name":"save","args":${value}}`,
    '{"hook":"done"}',
  ];
  const headers = { Authorization: `Bearer ${token}` };
  await fetch(`${hub.url}/v1/threads/t/runs/r/events`, { method: "POST", headers, body: `[${items}]` });
  const shown = (id) => String.raw`path: "C:\new\notes.txt"id: ${id}`;
  await open("threads/t/runs/r/state");
  await expect(details(page).locator(".change")).toHaveText("/id12345678901234567891234567890123456788");
  await expect(details(page).locator(".json")).toHaveText(shown("1234567890123456788"));
  await tab(page, "Tools");
  await expect(details(page)).toContainText(shown("1234567890123456789"));
  await open("threads/t");
  await expect(page.locator("aside .json")).toHaveText(shown("1234567890123456788"));
});

visit(
  "a call that hangs has its duration, while it is live and once its run has ended",
  async ({ page, open, publish }) => {
    await open(`${await publish(call("hangs"), { threadId: "live" })}/tools`);
    await expect(options(page)).toHaveText([/hangs.*running[2-9]\.\d\d s$/]);
    await button(page, "Stop").click();
    await expect(options(page)).toHaveText([/hangs.*cancelled[\d.]+ s$/]);

    const events = stamped([0, STARTED, ...call("hangs")], [3000, { type: "RUN_ERROR", message: "Timed out" }]);
    await open(`${await publish(events, { threadId: "t" })}/tools`);
    await expect(options(page)).toHaveText([/hangs.*failed3\.00 s$/]);
    for (const [view, within] of [
      ["Timeline", ".bar"],
      ["Traces", "[role=option]"],
    ]) {
      await tab(page, view);
      await expect(
        page.locator(within).filter({ hasText: "hangs" }).getByRole("img", { name: "failed" }),
      ).toBeVisible();
    }
  },
);

visit("a call that an earlier run made has its name", async ({ page, open, publish }) => {
  const made = [{ hook: "tool_call", id: "c1", name: "deploy", args: {} }, { hook: "done" }];
  await publish(made, { threadId: "t", runId: "first" });
  await open(`${await publish(stamped([0, STARTED], [800, result("c1"), FINISHED]), { threadId: "t" })}/tools`);
  await expect(options(page)).toHaveText(["deploydone800 ms"]);
});

visit(
  "results keep their own times in any order, and a clock that is off changes none",
  async ({ page, open, run, publish }) => {
    const events = stamped(
      [0, STARTED, ...call("slow"), ...call("quick")],
      [3000, result("slow")],
      [500, result("quick")],
      [3000, FINISHED],
    );
    await open(`${await publish(events, { threadId: "t" })}/tools`);
    await expect(options(page)).toHaveText([/slow.*3\.00 s$/, /quick.*500 ms$/]);

    const behind = Date.now() - 5000;
    const say = (after) => ({ type: "TEXT_MESSAGE_CHUNK", messageId: "m", delta: "Word ", timestamp: behind + after });
    const script = [say(0), { pause: 2100 }, say(2100), { type: "RUN_FINISHED", timestamp: behind + 2100 }];
    await open(await run("puppet", "Hi", { forwardedProps: { script } }));
    await expect(figure(page, "Duration")).toHaveText(/^[2-4]\.\d\d s$/);
    await expect(page.getByTitle(/^Word Word .* 2\.\d\d s/)).toBeVisible();
  },
);

visit("parallel calls each have a bar, and parallel steps are siblings", async ({ page, open, publish }) => {
  const ids = ["a", "b", "c", "d", "e", "f"];
  const steps = (type) => ["x", "y", "z"].map((name) => ({ type, stepName: `step ${name}` }));
  const begun = [0, STARTED, ...steps("STEP_STARTED"), ...ids.flatMap(call)];
  await open(
    await publish(stamped(begun, [1000, ...ids.map(result), ...steps("STEP_FINISHED").reverse(), FINISHED]), {
      threadId: "t",
    }),
  );
  await expect(page.locator(".bar.tool")).toHaveCount(6);
  const tops = await page.locator(".bar.tool").evaluateAll((bars) => bars.map(({ offsetTop }) => offsetTop));
  assert.equal(new Set(tops).size, 6);
  await tab(page, "Traces");
  await expect(option(page, "step")).toHaveCount(3);
  const depths = await option(page, "step")
    .locator(".label")
    .evaluateAll((labels) => labels.map(({ style }) => style.getPropertyValue("--depth")));
  assert.deepEqual(depths, ["1", "1", "1"]);
});

visit("each view opens at the call or the version that was picked", async ({ page, open, publish }) => {
  const version = (id, title) => ({ type: "ACTIVITY_SNAPSHOT", messageId: id, activityType: id, content: { title } });
  const versions = [
    version("plan", "Draft"),
    version("map", "Lisbon"),
    version("plan", "Revised"),
    version("plan", "Final"),
  ];
  const events = [
    STARTED,
    ...call("first"),
    ...call("second"),
    result("first"),
    result("second"),
    ...versions,
    FINISHED,
  ];
  const place = await publish(events, { threadId: "t" });
  await open(`${place}/events`);
  await option(page, "first is done").click();
  for (const view of ["Tools", "Traces", "Timeline"]) {
    await tab(page, view);
    await expect(page.locator(".tabs [aria-current]")).toContainText(view);
    await expect(details(page).getByRole("heading", { level: 2 })).toHaveText("first");
  }
  await tab(page, "Events");
  await option(page, /^12/).click();
  await tab(page, "Generative UI");
  await expect(details(page)).toContainText(/^planVersion 2 of 3.*Revised/);

  await open(`${place}/replay`);
  await expect(page.locator(".clock")).toContainText("14 / 14");
  await tab(page, "Events");
  await expect(page.getByRole("listbox").getByRole("option", { selected: true })).toContainText("RUN_FINISHED");
});

visit("the overview counts a run that began before its period and failed in it", async ({ page, hub, token, open }) => {
  const minutesAgo = (minutes) => new Date(Date.now() - minutes * 60_000).toISOString();
  const [createdAt, endedAt] = [16, 0.5].map(minutesAgo);
  const failure = { type: "RUN_ERROR", message: "Late", usage: [{ inputTokens: 70, outputTokens: 7 }] };
  const lines = [
    { thread: { version: 1, record: { threadId: "t" } } },
    { run: { runId: "r", createdAt, endedAt } },
    { event: { at: createdAt, event: STARTED } },
    { event: { at: endedAt, event: failure } },
    { end: {} },
  ];
  const body = lines.map((line) => JSON.stringify(line)).join("\n");
  await fetch(`${hub.url}/v1/threads`, { method: "POST", headers: { Authorization: `Bearer ${token}` }, body });
  await open("?minutes=15");
  await expect(page.getByRole("region", { name: "Errors" })).toContainText("1of 1 run");
  await expect(page.getByRole("region", { name: "Tokens" })).toContainText("70 in · 7 out");
});

visit(
  "requests are listed and counted behind any number of answered ones, and on archived threads",
  async ({ page, hub, token, open, run, publish }) => {
    await run("puppet", "Archived", { threadId: "archived", ...asking() });
    await hub.json("/v1/threads/archived", { method: "PATCH", token, body: { archived: true } });
    await run("puppet", "Passed by", { threadId: "passed", ...asking() });
    await publish([{ hook: "text", delta: "A note" }, { hook: "done" }], { threadId: "passed" });
    for (let turn = 0; turn < 21; turn++) {
      await run("puppet", `Turn ${turn}`, { threadId: "busy", ...asking({ message: `Question ${turn}?` }) });
      const payload = turn === 20 ? { decision: "reject" } : { approved: turn % 2 === 0 };
      await run("puppet", "", {
        threadId: "busy",
        messages: [],
        resume: [{ interruptId: "i", status: "resolved", payload }],
      });
    }
    await open("approvals");
    await expect(page.locator(".approval.pending")).toHaveText([/Archived/, /Passed by/]);
    await expect(page.getByTitle("Pending")).toHaveText("2");
    for (const [turn, verdict] of [
      [18, "approved"],
      [19, "declined"],
      [20, "answered"],
    ]) {
      await expect(card(page, `Question ${turn}?`).locator(".badge")).toHaveText(verdict);
    }
  },
);

visit("an answer that was stopped or crashed stays marked", async ({ page, open }) => {
  await open("playground?agent=puppet");
  await write(page, "Talk on");
  await expect(conversation(page)).toContainText("w2");
  await button(page, "Stop").click();
  await expect(conversation(page)).toContainText("This run was stopped.");
  await write(page, "Crash");
  await expect(conversation(page)).toContainText("Out of tea");
  await write(page, "Hello");
  await expect(conversation(page)).toContainText("Heard 3");
  await page.getByRole("link", { name: "Thread", exact: true }).click();
  await expect(card(page, "This answer was stopped")).toContainText("w1 w2");
  await expect(card(page, "cut off by a failure")).toContainText("Half of an");
  await expect(page.locator(".cut-off")).toHaveCount(2);
});

visit("a finding shows what was sent, what became of it, and what to fix", async ({ page, open, publish }) => {
  const events = [
    STARTED,
    { type: "TEXT_MESSAGE_CONTENT", messageId: "m", delta: "Hi" },
    { type: "TEXT_MESSAGE_END", messageId: "m" },
    { type: "TEXT_MESSAGE_END", messageId: "never-begun" },
    { type: "STATE_DELTA", delta: [{ op: "test", path: "/n", value: 1 }] },
    FINISHED,
  ];
  await open(`${await publish(events, { threadId: "t" })}/events`);
  await expect(options(page)).toHaveText([
    /RUN_STARTED/,
    /START.*addednot_open$/,
    /"Hi"$/,
    /END\s*m$/,
    /^dropped.*not_open$/,
    /patch_failed$/,
    /FINISHED/,
  ]);
  await option(page, "added").click();
  await expect(details(page).locator(".finding .section")).toHaveText([
    `The agent sent${JSON.stringify(events[1])}`,
    "The hub made of it2TEXT_MESSAGE_STARTadded3TEXT_MESSAGE_CONTENT",
    "What to fixSend the start event before any content, and one end event after it.",
  ]);
  await option(page, "dropped").click();
  await expect(details(page)).toContainText(/Dropped after event 4.*never-begun.*It was dropped/);
  await page.keyboard.press("ArrowUp");
  await expect(details(page).getByRole("heading", { level: 2 })).toHaveText("TEXT_MESSAGE_END");
  await expect(details(page).locator(".finding")).toHaveCount(0);

  await tab(page, "State");
  await option(page, "failed").click();
  await expect(details(page)).toContainText(/This patch failed.*Patch only paths that exist/);
});
