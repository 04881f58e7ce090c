// The overview, the lists, the playground and approvals, on real runs.
import assert from "node:assert/strict";
import { json } from "node:stream/consumers";
import { button } from "../interop/lib/chromium.mjs";
import { startHub } from "../interop/lib/processes.mjs";
import { conversation, rows, write } from "./lib/parts.mjs";
import { expect, listen, signIn, stage, stream, withRuns } from "./lib/stage.mjs";

const visit = stage();

visit(
  "the overview says what to do first, then charts the tenant's own runs as they come",
  async ({ page, hub, publish }) => {
    await hub.publish([{ hook: "error", message: "Another tenant's" }]);
    await expect(page.getByRole("heading", { name: "No runs yet" })).toBeVisible();
    await publish([{ hook: "text", delta: "Still going" }]);
    await publish([{ hook: "error", message: "Out of tea" }]);
    await publish([{ hook: "done", usage: [{ inputTokens: 1200, outputTokens: 300 }] }]);

    const chart = (name) => page.getByRole("region", { name });
    await expect(chart("Tokens")).toContainText("1.5K1.2K in · 300 out");
    await expect(chart("Errors")).toContainText("1of 3 runs");
    await expect(chart("Active runs")).toContainText("1now");
    await expect(chart("Events a second")).toContainText("7 in all");
    await expect(page.locator(".gauge").first()).toHaveText("Concurrent runs1 of 5");
    await button(page, "24 hours").click();
    await page.reload();
    await expect(button(page, "24 hours")).toHaveAttribute("aria-pressed", "true");

    await page.getByRole("link", { name: "All runs" }).click();
    await page.getByLabel("Filter by status").selectOption("failed");
    await expect(page.locator("tbody tr")).toHaveText([/Out of tea/]);
  },
);

visit("a thread with no messages says so, and one that is missing is titled so", async ({ page, open, publish }) => {
  await publish([{ hook: "done" }], { threadId: "silent" });
  await open("threads/silent");
  await expect(page.getByRole("log")).toHaveText(/Nothing has been said in this thread/);
  await publish([{ hook: "text", delta: "At last" }, { hook: "done" }], { threadId: "silent", runId: "next" });
  await expect(page.getByRole("log")).toContainText("At last");
  await expect(page.getByRole("log")).not.toContainText("Nothing has been said");

  await open("threads/missing");
  await expect(page).toHaveTitle("Not found · runbus");
});

visit("a thread's other branches can be read, and made current", async ({ page, open, run }) => {
  for (const content of ["To Oslo", "To Lisbon"])
    await run("echo", "", { threadId: "trip", messages: [{ id: "question", role: "user", content }] });
  await open("threads/trip");
  await expect(conversation(page)).toContainText("You said: To Lisbon");
  await page.getByRole("button", { name: /To Oslo/ }).click();
  await expect(conversation(page)).toContainText("You said: To Oslo");
  await expect(conversation(page)).not.toContainText("Lisbon");
  await button(page, "Make it current").click();
  await expect(page.getByRole("button", { name: /To Oslo current/ })).toBeVisible();
  await page.reload();
  await expect(conversation(page)).toContainText("You said: To Oslo");
});

visit(
  "threads are searched, filtered, renamed, archived, exported, imported and deleted",
  async ({ page, open, run }) => {
    await open("threads");
    await expect(page.getByRole("heading", { name: "No threads yet" })).toBeVisible();
    await run("echo", "Where is my parcel?", { threadId: "a/b?c #1%", project: "support" });
    await run("backend_tool_rendering", "Weather in Oslo");
    await expect(rows(page)).toHaveText(["Weather in Oslo", "Where is my parcel?"]);

    await page.keyboard.press("/");
    await page.keyboard.type("SUNNY");
    await expect(page.locator("tbody tr")).toHaveText([/Weather in Oslo.*sunny/]);
    await page.reload();
    await expect(page.locator("tbody tr")).toHaveText([/Weather in Oslo.*sunny/]);
    await page.getByRole("link", { name: "support" }).click();
    await expect(rows(page)).toHaveText(["Where is my parcel?"]);

    await button(page, "Rename").click();
    await page.keyboard.type("Lost parcel");
    await page.keyboard.press("Enter");
    await expect(rows(page)).toHaveText(["Lost parcel"]);
    const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Export").click()]);
    await button(page, "Archive").click();
    await expect(page.getByRole("heading", { name: "No threads match" })).toBeVisible();
    await page.getByLabel("Filter by archive").selectOption("true");
    await button(page, "Bring back").click();

    await page.getByLabel("A thread's export").setInputFiles(await download.path());
    await page.getByLabel("Thread id").fill("copy");
    await page.keyboard.press("Enter");
    await expect(conversation(page)).toContainText("You said: Where is my parcel?");
    await button(page, "Delete").click();
    await button(page.getByRole("dialog"), "Delete").click();
    await expect(rows(page)).toHaveText(["Weather in Oslo", "Lost parcel"]);
    await rows(page).last().click();
    await expect(page.getByRole("complementary").last()).toContainText("a/b?c #1%");

    await page.getByRole("link", { name: "support" }).click();
    await button(page, "Delete project").click();
    await button(page.getByRole("dialog"), "Delete").click();
    await expect(rows(page)).toHaveText(["Weather in Oslo"]);
    await page
      .getByLabel("A thread's export")
      .setInputFiles({ name: "notes.txt", mimeType: "text/plain", buffer: Buffer.from("Hello") });
    await expect(page.getByRole("alert")).toContainText("not a line of an export");
    await open("threads/copy");
    await expect(page.getByRole("link", { name: "Show all threads" })).toBeVisible();
  },
);

visit("the playground steers, approves and stops, and a reload loses nothing", async ({ page, open }) => {
  await open("playground?agent=planner");
  await expect(page.getByRole("heading", { name: "Chat with planner" })).toBeVisible();
  await expect(page.getByRole("option", { name: "Any AG-UI URL…" })).toHaveCount(0);
  await write(page, "Plan a trip, and wait");
  await expect(conversation(page)).toContainText("Anything else?");
  await page.reload();
  await expect(button(page, "Steer")).toBeVisible();
  await write(page, "No hills");
  await expect(conversation(page)).toContainText("Noted: No hills");

  await page.getByRole("combobox", { name: "Seat" }).selectOption("aisle");
  await button(page, "Approve").click();
  await expect(conversation(page)).toContainText("Booked, with a seat by the aisle.");
  await expect(page.getByRole("complementary").last()).toContainText("finished");
  await write(page, "Another, and wait");
  await button(page, "Stop").click();
  await expect(conversation(page)).toContainText("This run was stopped.");
});

visit(
  "in the playground the user stands in for a frontend's tool, and bad input loses no message",
  async ({ page, open }) => {
    await open("playground?agent=agentic_chat");
    await page.getByLabel("More input").fill("{tools");
    await write(page, "Use paint");
    await expect(page.getByRole("alert")).toContainText("must hold a JSON object");
    await page.getByLabel("More input").fill(JSON.stringify({ tools: [{ name: "paint", description: "Paints" }] }));
    await button(page, "Send").click();
    await page.getByLabel("Result of paint").fill("blue");
    await page.keyboard.press("Enter");
    await expect(conversation(page)).toContainText("Your tool answered: blue");
  },
);

visit("the operator chats with any AG-UI URL, and its key is not stored", async ({ t, page, hub, open }) => {
  const agent = await listen(async (request, response) => {
    const { threadId, runId } = await json(request);
    const chunk = {
      type: "TEXT_MESSAGE_CHUNK",
      messageId: "m",
      delta: `Key of ${request.headers.authorization.length}`,
    };
    stream(response, [{ type: "RUN_STARTED", threadId, runId }, chunk, { type: "RUN_FINISHED", threadId, runId }]);
  });
  t.after(agent.stop);
  await button(page, "Sign out").click();
  await page.getByLabel("Token").waitFor();
  await signIn(page, hub);
  await open("playground");
  await page.getByRole("combobox", { name: "Agent" }).selectOption("Any AG-UI URL…");
  await page.getByLabel("URL", { exact: true }).fill(agent.url);
  await page.getByLabel("Key (optional)").fill("sesame");
  await write(page, "Hello");
  await expect(conversation(page)).toContainText(`Key of ${"Bearer sesame".length}`);
  assert.doesNotMatch(
    await page.evaluate(() => JSON.stringify([localStorage, sessionStorage, location.href])),
    /sesame/,
  );
});

visit(
  "approvals are listed as they come, answered here, and kept with their answers",
  async ({ page, hub, token, open, run, publish }) => {
    await open("approvals");
    await expect(page.getByRole("heading", { name: "Nothing is waiting for you" })).toBeVisible();
    await run("human_in_the_loop", "Refund", { threadId: "refund" });
    await run("human_in_the_loop", "Erase", { threadId: "erase" });
    await publish([{ hook: "interrupt", reason: "approval", message: "Recorded elsewhere?" }]);
    await expect(page.getByRole("link", { name: "Approvals" })).toContainText("3");

    const card = (text) => page.getByRole("article").filter({ hasText: text });
    await expect(card("Recorded elsewhere?")).toContainText("no agent to resume");
    await button(card("Erase"), "Decline").click();
    await expect(card("Erase")).toContainText("declined");
    await button(card("Refund"), "Approve").click();
    await expect(card("Refund")).toContainText("approved");
    const lastWords = async (id) => (await hub.json(`/v1/threads/${id}`, { token })).messages.at(-1).content;
    await expect
      .poll(() => Promise.all(["refund", "erase"].map(lastWords)))
      .toEqual(["Approved, and done.", "Declined, so I did nothing."]);

    await card("Refund").getByRole("link", { name: "Run that resumed" }).click();
    await page.getByRole("navigation", { name: "Views of the run" }).getByRole("link", { name: "Approvals" }).click();
    await expect(page.getByRole("heading", { level: 1 })).toContainText("Run 2 of 2");
    await expect(card("Refund")).toContainText("approved");
  },
);

visit(
  "on a hub without authentication, an answer that never reached its agent can be given again",
  async ({ t, page }) => {
    const asking = await listen(async (request, response) => {
      const { threadId, runId, resume } = await json(request);
      const outcome = { type: "interrupt", interrupts: [{ id: "i", reason: "approval" }] };
      if (resume) response.writeHead(503).end();
      else
        stream(response, [
          { type: "RUN_STARTED", threadId, runId },
          { type: "RUN_FINISHED", threadId, runId, outcome },
        ]);
    });
    t.after(asking.stop);
    const hub = withRuns(await startHub({ args: ["--no-auth", "--upstream", asking.url] }));
    t.after(hub.stop);
    await hub.run("default", "Hello");
    const tab = await page.context().newPage();
    await tab.goto(`${hub.url}/console/#/approvals`);
    await button(tab, "Approve").click();
    await expect(tab.getByRole("alert")).toContainText("HTTP 503");
    await expect(button(tab, "Approve")).toBeEnabled();
  },
);

visit("keys alone lead from the overview to an event, and switch the theme", async ({ page, run }) => {
  await run("backend_tool_rendering", "Weather in Oslo");
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await press("g", "t");
  await expect(page.getByRole("heading", { name: "Threads" })).toBeVisible();
  await expect(rows(page)).toHaveCount(1);
  await press("j", "Enter");
  await expect(page.getByRole("link", { name: /Run 1/ })).toBeVisible();
  await press("j", "Enter");
  for (const tab of ["Timeline", "Replay", "Traces"]) {
    await expect(page.locator(".tabs [aria-current]")).toHaveText(tab);
    await press("]");
  }
  await expect(page.getByRole("option", { name: /RUN_STARTED/ })).toBeVisible();
  await press("j", "Home", "ArrowDown");
  await expect(page.getByRole("region", { name: "Details" })).toContainText('toolCallName: "get_weather"');

  await press("?");
  await expect(page.getByRole("dialog", { name: "Keyboard" })).toBeVisible();
  await press("Escape");
  await expect(page.getByRole("listbox")).toBeFocused();
  await button(page, "Switch theme").press("Enter");
  await page.reload();
  await expect(page.locator("body")).toHaveCSS("background-color", "rgb(13, 15, 20)");
});
