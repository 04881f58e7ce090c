// Every view of a run, on real runs.
import assert from "node:assert/strict";
import { button } from "../interop/lib/chromium.mjs";
import { details, figure, option, options, tab } from "./lib/parts.mjs";
import { expect, stage } from "./lib/stage.mjs";

const visit = stage();

visit(
  "timeline, traces, tool calls, state and generative UI show one run, and share a cursor",
  async ({ page, open, run }) => {
    await open(await run("planner", "Plan a trip"));
    await expect(page.locator(".lane > span")).toHaveText([
      "First token",
      "Steps",
      "Subagents",
      "Reasoning",
      "Messages",
      "Tool calls",
      "State",
    ]);
    await page.getByTitle(/^search_hotels/).click();
    await expect(details(page)).toContainText(/Insidehotel scout.*area: "Alfama".*price: 486/);
    await page.keyboard.press("ArrowRight");
    await expect(details(page).getByRole("heading", { level: 2 })).toHaveText("read_reviews");

    await tab(page, "Traces");
    await expect(page.getByRole("option", { selected: true })).toContainText("read_reviews");
    const depthOf = (text) =>
      option(page, text)
        .locator(".label")
        .evaluate((label) => label.style.getPropertyValue("--depth"));
    assert.deepEqual(await Promise.all(["run ", "Compare hotels", "hotel scout", "read_reviews"].map(depthOf)), [
      "0",
      "1",
      "2",
      "3",
    ]);
    await option(page, "Compare hotels").click();
    await page.keyboard.press("ArrowLeft");
    await expect(option(page, "hotel scout")).toHaveCount(0);

    await tab(page, "Tools");
    await expect(options(page)).toHaveText([
      /search_flights.*done[\d.]+ m?s/,
      /search_hotels/,
      /read_reviews/,
      /book_trip.*interrupted/,
    ]);
    await expect(details(page)).toContainText('flight: "FR 1143"');

    await tab(page, "State");
    await options(page).last().click();
    await expect(details(page).locator(".change")).toHaveText([
      "/trip/budget688202",
      /^\/trip\/hotels\/0.*Casa do Rio/s,
    ]);
    await page.keyboard.press("ArrowUp");
    await expect(details(page).locator(".json")).toContainText("budget: 688");
    // The tabs' links have the cursor at once, and the address a moment later.
    const link = await page.locator("a[aria-current]", { hasText: "State" }).evaluate(({ href }) => href);
    assert.match(link, /state\?seq=\d+$/);
    await expect(page).toHaveURL(link);
    await page.reload();
    await expect(details(page).locator(".json")).toContainText("budget: 688");

    await tab(page, "Generative UI");
    await expect(details(page).locator(".badge")).toHaveText(["in progress", "pending", "pending"]);
    await page.getByRole("slider", { name: "Version" }).fill("1");
    await expect(details(page).locator(".badge")).toHaveText(["completed", "in progress", "pending"]);
    await options(page).click();
    await expect(details(page).locator(".badge")).toHaveText(["completed", "completed", "completed"]);
  },
);

visit("a frontend tool's payload is shown while its JSON is still arriving", async ({ page, open, publish }) => {
  const pieces = ['{"title": "Ra', 'in", "lines": ["one", "tw', 'o"], "ki', 'nd": "haiku"}'];
  await open(
    `${await publish([{ hook: "tool_call_start", name: "poem" }, ...pieces.map((delta) => ({ hook: "tool_args", delta })), { hook: "done" }])}/ui`,
  );
  await expect(page.locator(".preview")).toHaveText("Rainlinesonetwokindhaiku");
  for (const [version, text] of ["Ra", "Rainlinesonetw", "Rainlinesonetwo"].entries()) {
    await page.getByRole("slider", { name: "Version" }).fill(String(version));
    await expect(page.locator(".preview")).toHaveText(text);
  }
});

visit("the timeline goes by the events' own times, and zooms", async ({ page, open, publish }) => {
  const start = Date.now() - 3_600_000;
  const events = [
    [0, { type: "RUN_STARTED", threadId: "t", runId: "r" }],
    [1500, { type: "TEXT_MESSAGE_CHUNK", messageId: "m", delta: "Late" }],
    [3000, { type: "TEXT_MESSAGE_CHUNK", messageId: "m", delta: " news" }],
    [6000, { type: "RUN_FINISHED", threadId: "t", runId: "r" }],
  ];
  await open(
    await publish(
      events.map(([after, event]) => ({ ...event, timestamp: start + after })),
      { threadId: "t" },
    ),
  );
  await expect(figure(page, "First token")).toHaveText("1.50 s");
  await expect(figure(page, "Duration")).toHaveText("6.00 s");
  await expect(page.getByTitle(/^Late news/)).toHaveAttribute("style", /left: 25%/);
  await expect(page.locator(".ticks span").first()).toHaveText("0 s");
  await page.keyboard.press("+");
  await expect(page.locator(".ticks span").first()).toHaveText("1 s");
});

visit("calls that took no time each have a bar on the timeline", async ({ page, open, publish }) => {
  const start = Date.now() - 3_600_000;
  const names = ["first", "second", "third"];
  const call = (name) => [
    { type: "TOOL_CALL_START", toolCallId: name, toolCallName: name },
    { type: "TOOL_CALL_ARGS", toolCallId: name, delta: "{}" },
    { type: "TOOL_CALL_END", toolCallId: name },
    { type: "TOOL_CALL_RESULT", toolCallId: name, messageId: `${name}-result`, content: "Done" },
  ];
  const events = [
    { type: "RUN_STARTED", threadId: "t", runId: "r", timestamp: start },
    ...names.flatMap(call).map((event) => ({ ...event, timestamp: start + 3000 })),
    { type: "RUN_FINISHED", threadId: "t", runId: "r", timestamp: start + 6000 },
  ];
  await open(await publish(events, { threadId: "t" }));
  for (const name of names) {
    await page.getByTitle(new RegExp(`^${name} `)).click();
    await expect(details(page).getByRole("heading", { level: 2 })).toHaveText(name);
  }
});

visit("events are filtered and inspected, with each finding beside its event", async ({ page, open, publish }) => {
  const words = Array.from({ length: 12_000 }, (_, index) => ({
    type: "TEXT_MESSAGE_CONTENT",
    messageId: "m",
    delta: `word(${index}) `,
  }));
  await open(
    await publish(
      [{ type: "RUN_STARTED", threadId: "t", runId: "r" }, ...words, { type: "RUN_ERROR", message: "Out of tea" }],
      { threadId: "t" },
    ),
  );
  await expect(page.locator(".run-summary")).toContainText("Out of tea");
  await figure(page, "Findings").getByRole("link").click();
  await expect(options(page)).toHaveText([/^2.*TEXT_MESSAGE_START.*not_open/]);
  await expect(details(page)).toContainText("repaired: not_open");

  await page.getByLabel("Kind of event").selectOption("All events");
  await page.getByRole("listbox").press("End");
  await expect(page.getByRole("option", { selected: true, name: /^12003.*RUN_ERROR/ })).toBeInViewport();
  assert.ok((await options(page).count()) < 50);
  await page.getByLabel("Filter by any text").fill("WORD(11000)");
  await expect(page.getByText("1 of 12,003 events")).toBeVisible();
  await expect(details(page)).toContainText('delta: "word(11000) "');
});

visit("a replay steps, scrubs, plays and pauses, with chat and state restored", async ({ page, open, publish }) => {
  const start = Date.now() - 60_000;
  const state = (n) => ({ type: "STATE_SNAPSHOT", snapshot: { n } });
  const say = (delta) => ({ type: "TEXT_MESSAGE_CONTENT", messageId: "m", delta });
  const events = [
    { type: "RUN_STARTED", threadId: "t", runId: "r" },
    state(1),
    { type: "TEXT_MESSAGE_START", messageId: "m" },
    say("One"),
    state(2),
    say(" two"),
  ];
  const ending = [
    { type: "TEXT_MESSAGE_END", messageId: "m" },
    { type: "RUN_FINISHED", threadId: "t", runId: "r" },
  ];
  await page.clock.install();
  await open(
    `${await publish(
      [...events, ...ending].map((event, index) => ({ ...event, timestamp: start + 1000 * index })),
      { threadId: "t" },
    )}/replay`,
  );
  const shows = async (text, n) => {
    await expect(page.getByRole("log")).toHaveText(text, { useInnerText: true });
    await expect(page.locator(".json")).toHaveText(n ? `n: ${n}` : "{}");
  };
  await shows("One two", 2);
  await page.getByRole("slider").fill("4");
  await shows("One", 1);
  await page.keyboard.press("ArrowRight");
  await shows("One", 2);
  await button(page, "To the start").click();
  await shows("Nothing has been said at this event.");

  await page.clock.pauseAt(Date.now() + 3_600_000);
  await button(page, "Play").click();
  await page.clock.runFor(3500);
  await shows("One", 1);
  await page.keyboard.press("Space");
  await page.clock.runFor(3000);
  await expect(page.getByRole("slider")).toHaveValue("4");
  await page.getByLabel("Speed").selectOption("2");
  await button(page, "Play").click();
  await page.clock.runFor(2500);
  await shows("One two", 2);
  await expect(button(page, "Play")).toBeVisible();
});

visit("the MCP view pairs the built-in agent's requests with their replies", async ({ page, open, run }) => {
  await open(`${await run("weather", "Oslo and Atlantis?")}/mcp`);
  await expect(option(page, "tools/list")).toContainText("stations");
  await option(page, /forecast.*done/).click();
  await expect(details(page)).toContainText(/city: "Oslo".*Sleet, 2 °C/);
  await option(page, /forecast.*failed/).click();
  await expect(details(page)).toContainText("No station in Atlantis");
});

visit("screenshots and DOM snapshots stand beside the events", async ({ page, open, publish }) => {
  const captures = async (text, width) => {
    const dataUrl = await page.evaluate(
      (width) => Object.assign(document.createElement("canvas"), { width }).toDataURL("image/jpeg"),
      width,
    );
    const common = { width: 800, height: 600, url: `https://shop.example/${text}` };
    return [
      { hook: "custom", name: "runbus.screenshot", value: { ...common, dataUrl } },
      {
        hook: "custom",
        name: "runbus.dom",
        value: { ...common, html: `<style>h1 { color: red }</style><h1>${text}</h1>` },
      },
    ];
  };
  const items = [
    ...(await captures("cart", 10)),
    { hook: "text", delta: "Paid" },
    ...(await captures("receipt", 20)),
    { hook: "done" },
  ];
  await open(`${await publish(items)}/screens`);
  await expect(details(page).getByRole("img")).toHaveJSProperty("naturalWidth", 10);
  await button(page, "Next capture").click();
  await expect(details(page).getByRole("img")).toHaveJSProperty("naturalWidth", 20);
  await option(page, "RUN_FINISHED").click();
  await button(page, "DOM").click();
  const heading = () =>
    page.locator("iframe").evaluate(({ contentWindow: inner }) => {
      const h1 = inner.document.querySelector("h1");
      return h1 && `${h1.textContent} ${inner.getComputedStyle(h1).color}`;
    });
  await expect.poll(heading).toBe("receipt rgb(255, 0, 0)");
  await option(page, "Paid").click();
  await expect.poll(heading).toBe("cart rgb(255, 0, 0)");
  await tab(page, "Events");
  await expect(details(page).getByRole("img")).toHaveJSProperty("naturalWidth", 10);
});

visit(
  "every empty view says so, and a live run fills them, also across a restart of the hub",
  async ({ page, hub, open, publish }) => {
    const more = (items) => publish(items, { threadId: "live" });
    await open(await more([]));
    for (const name of [
      "Timeline",
      "Traces",
      "Events",
      "State",
      "Tools",
      "Approvals",
      "Generative UI",
      "MCP",
      "Screens",
      "Export",
    ]) {
      await tab(page, name);
      await expect(page.locator(".tabs [aria-current]")).toHaveText(name);
      await expect(page.locator(".empty h2")).toBeVisible();
    }
    await tab(page, "Tools");
    await more([{ hook: "tool_call", name: "lookup", args: {} }]);
    await expect(options(page)).toHaveText([/lookup.*running/]);
    await hub.crashAndRestart(() => expect(page.getByText("Reconnecting…")).toBeVisible());
    await more([{ hook: "tool_result", content: "Found it" }]);
    await expect(details(page)).toContainText("Found it");
    await button(page, "Stop").click();
    await expect(figure(page, "Status")).toHaveText("cancelled");
  },
);
