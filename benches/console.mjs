// How fast the console opens, scrolls and scrubs a long run, in headless Chromium.
//
// Usage: RUNBUS=PATH/TO/runbus node benches/console.mjs [EVENTS]
// Needs `npm ci` in tests/interop, and chromium on PATH (or CHROMIUM).
import assert from "node:assert/strict";
import { launchChromium } from "../tests/interop/lib/chromium.mjs";
import { TOKEN, startHub } from "../tests/interop/lib/processes.mjs";

const EVENTS = Number(process.argv[2] ?? 100_000);
const [OPENINGS, FRAMES, JUMPS] = [5, 120, 60];

/** A hundred events: a step with an answer, a tool call and a change of state. */
function turn(index) {
  const [messageId, toolCallId, stepName] = [`m${index}`, `c${index}`, `step ${index}`];
  return [
    { type: "STEP_STARTED", stepName },
    { type: "TEXT_MESSAGE_START", messageId, role: "assistant" },
    ...Array.from({ length: 91 }, (_, word) => ({ type: "TEXT_MESSAGE_CONTENT", messageId, delta: `word${word} ` })),
    { type: "TEXT_MESSAGE_END", messageId },
    { type: "TOOL_CALL_START", toolCallId, toolCallName: "lookup", parentMessageId: messageId },
    { type: "TOOL_CALL_ARGS", toolCallId, delta: JSON.stringify({ index }) },
    { type: "TOOL_CALL_END", toolCallId },
    { type: "TOOL_CALL_RESULT", messageId: `r${index}`, toolCallId, content: "found" },
    { type: "STATE_DELTA", delta: [{ op: "add", path: "/turn", value: index }] },
    { type: "STEP_FINISHED", stepName },
  ];
}

async function record(hub) {
  const [ids, start] = [{ threadId: "long", runId: "r" }, Date.now() - 20 * EVENTS];
  const body = Array.from({ length: Math.ceil(EVENTS / 100) }, (_, index) => turn(index)).flat();
  // A turn's first two words make room for the run's start and finish.
  body.splice(2, 2);
  const events = [{ type: "RUN_STARTED", ...ids }, ...body, { type: "RUN_FINISHED", ...ids }];
  for (let offset = 0; offset < events.length; offset += 200) {
    const batch = events
      .slice(offset, offset + 200)
      .map((event, index) => ({ ...event, timestamp: start + 20 * (offset + index) }));
    await hub.json("/v1/threads/long/runs/r/events", { method: "POST", body: batch });
  }
  return events.length;
}

/** In the page: for each step, the time from `act` until a frame in which `isDone` holds has been drawn. */
async function timeSteps([kind, steps]) {
  const frame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const [list, slider, log] = ["[role=listbox]", "[type=range]", "[role=log]"].map((selector) =>
    document.querySelector(selector),
  );
  const times = [];
  await frame();
  for (let step = 1; step <= steps; step++) {
    // The golden ratio spreads the places over the run, in no order.
    const [share, began] = [(step * 0.618034) % 1, performance.now()];
    if (kind === "scroll") list.scrollTop = share * list.scrollHeight;
    else if (kind === "zoom") dispatchEventOnBody(step % 2 ? "+" : "0");
    else Object.assign(slider, { value: Math.round(share * slider.max) }).dispatchEvent(new Event("input"));
    do await frame();
    while (kind === "scrub" && log.dataset.seq !== slider.value);
    times.push(performance.now() - began);
  }
  return times;

  function dispatchEventOnBody(key) {
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  }
}

function report(what, times) {
  const sorted = times.toSorted((one, other) => one - other);
  const at = (share) => sorted[Math.floor(share * (times.length - 1))].toFixed(0).padStart(6);
  console.log(`${what.padEnd(44)}${at(0.5)} ms median${at(0.95)} ms p95`);
}

const [hub, browser] = await Promise.all([startHub({}), launchChromium()]);
try {
  const total = await record(hub);
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  page.setDefaultTimeout(120_000);
  await page.goto(`${hub.url}/console`);
  await page.getByLabel("Token").fill(TOKEN);
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "Overview" }).waitFor();

  const [first, whole, run] = [[], [], "#/threads/long/runs/r"];
  for (let opening = 0; opening < OPENINGS; opening++) {
    await page.goto("about:blank");
    await page.goto(`${hub.url}/console#/playground`);
    await page.getByRole("heading", { name: /Chat with/ }).waitFor();
    const times = await page.evaluate(
      async ([hash, tally]) => {
        const began = performance.now();
        const until = async (isShown) => {
          while (!isShown()) await new Promise(requestAnimationFrame);
          return performance.now() - began;
        };
        location.hash = hash;
        return [
          await until(() => document.querySelector("[role=option]")),
          await until(() => document.querySelector(".toolbar").textContent.includes(tally)),
        ];
      },
      [`${run}/events`, `${total.toLocaleString("en")} events`],
    );
    first.push(times[0]);
    whole.push(times[1]);
  }
  console.log(`A run of ${total} events`);
  report("open: first events on screen", first);
  report("open: all events read and indexed", whole);
  report("events: a frame of scrolling", await page.evaluate(timeSteps, ["scroll", FRAMES]));
  await page.getByRole("listbox").press("End");
  await page.getByRole("option", { name: /RUN_FINISHED/ }).waitFor();

  await page.goto(`${hub.url}/console${run}/timeline`);
  await page.locator(".bar").first().waitFor();
  report("timeline: a step of zooming", await page.evaluate(timeSteps, ["zoom", JUMPS]));
  await page.goto(`${hub.url}/console${run}/replay`);
  await page.locator("[data-seq]").waitFor();
  report("replay: a jump, to chat and state on screen", await page.evaluate(timeSteps, ["scrub", JUMPS]));
  const seq = Number(await page.getByRole("slider").inputValue());
  assert.equal(await page.locator("aside .json").innerText(), `turn: ${Math.floor((seq + 2) / 100) - 1}`);
} finally {
  await Promise.all([browser.close(), hub.stop()]);
}
