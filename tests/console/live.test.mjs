// Windows that share one stream, and views that are cut off from the hub.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { button } from "../interop/lib/chromium.mjs";
import { conversation, figure, middleOf, write } from "./lib/parts.mjs";
import { expect, stage } from "./lib/stage.mjs";

const visit = stage();

/** The numbers of the words on screen. */
const wordsOn = async (page) =>
  Array.from((await conversation(page).innerText()).matchAll(/\bw(\d+)/g), ([, number]) => Number(number));

const lastWordOn = async (page) => (await wordsOn(page)).at(-1) ?? 0;

/** Waits for further words, and checks that none is missing or repeated. */
async function goesOn(page, count = 3) {
  const before = await lastWordOn(page);
  await expect.poll(() => lastWordOn(page)).toBeGreaterThan(before + count);
  const numbers = await wordsOn(page);
  assert.deepEqual(
    numbers,
    numbers.map((_, index) => numbers[0] + index),
  );
}

visit("seven windows follow live runs over one connection, and each Stop works", async ({ page, open, openWindow }) => {
  const chats = [page, ...(await Promise.all([0, 1, 2].map(() => openWindow(""))))];
  for (const chat of chats) {
    await open("playground?agent=puppet", chat);
    await write(chat, "Talk on");
    await goesOn(chat);
  }
  const run = (await page.getByRole("link", { name: "Inspect the run" }).getAttribute("href")).slice("#/".length);
  const watchers = await Promise.all([0, 1, 2].map(() => openWindow(run.replace(/timeline$/, "replay"))));
  for (const window of [...chats, ...watchers]) await goesOn(window);
  for (const chat of chats) {
    await button(chat, "Stop").click();
    await expect(conversation(chat)).toContainText("This run was stopped.");
  }
  for (const watcher of watchers) await expect(figure(watcher, "Status")).toHaveText("cancelled");
});

visit("a streaming answer costs no requests, in the chat or in its run's views", async ({ page, open, openWindow }) => {
  await open("playground?agent=puppet");
  await write(page, "Talk on");
  await goesOn(page);
  const run = (await page.getByRole("link", { name: "Inspect the run" }).getAttribute("href")).slice("#/".length);
  const replay = await openWindow(run.replace(/timeline$/, "replay"));
  await goesOn(replay);
  let requests = 0;
  page.context().on("request", () => requests++);
  await goesOn(replay, 50);
  assert.ok(requests <= 5, `${requests} requests`);
  await button(page, "Stop").click();
});

visit("a browser with no shared workers still follows a thread", async ({ page, open, publish }) => {
  await page.addInitScript(() => delete window.SharedWorker);
  await publish([{ hook: "text", delta: "One" }], { threadId: "t" });
  await open("threads/t");
  await page.reload();
  await expect(conversation(page)).toHaveText("One");
  await publish([{ hook: "text", delta: " two" }], { threadId: "t" });
  await expect(conversation(page)).toHaveText("One two");
});

visit("buttons take clicks while a message streams", async ({ page, open }) => {
  await open("playground?agent=puppet");
  await write(page, "Talk on");
  await goesOn(page);
  const call = conversation(page).locator("details.call");
  for (let click = 1; click <= 8; click++) {
    await page.mouse.move(...(await middleOf(call.locator("> summary"))));
    await page.mouse.down();
    await setTimeout(120);
    await page.mouse.up();
    assert.equal(await call.evaluate(({ open }) => open), click % 2 === 1);
  }
  await button(page, "Stop").click();
});

visit(
  "in an outage views say that they are stale, and afterwards they catch up",
  async ({ page, hub, open, openWindow, publish }) => {
    const words = ["One", " two", " three"].map((delta) => ({ hook: "text", delta }));
    await open(`${await publish([...words, { hook: "done" }])}/replay`);
    await expect(conversation(page)).toHaveText("One two three");
    await publish(words, { threadId: "live" });
    const chat = await openWindow("threads/live");
    await expect(conversation(chat)).toHaveText("One two three");

    await hub.crashAndRestart(async () => {
      await page.getByRole("slider").fill("3");
      for (const window of [page, chat])
        await expect(window.getByRole("alert")).toContainText(/not up to date.*Trying again/);
      await expect(page.locator(".prose")).toBeHidden();
    });
    await publish([{ hook: "text", delta: " four" }], { threadId: "live" });
    await expect(conversation(page)).toHaveText("One");
    await expect(conversation(chat)).toHaveText("One two three four");
    for (const window of [page, chat]) await expect(window.getByRole("alert")).toHaveCount(0);
  },
);

visit("a page that fails to load says so, and tries again", async ({ page, open, publish }) => {
  const place = await publish([{ hook: "text", delta: "Hello" }, { hook: "done" }]);
  await page.route("**/trace", (route) =>
    route.fulfill({ status: 503, json: { error: { message: "the hub is busy" } } }),
  );
  await open(`${place}/traces`);
  await expect(page.getByRole("alert")).toContainText("The hub is busy. Trying again");
  await page.unroute("**/trace");
  await expect(page.getByRole("option")).toHaveText([/^run/, /^Hello/]);
  await expect(page.getByRole("alert")).toHaveCount(0);

  await page.route("**/v1/session", (route) => route.abort(), { times: 1 });
  await page.reload();
  await expect(page.getByRole("alert")).toContainText("cannot be reached. Trying again");
  await expect(page.getByRole("option")).toHaveCount(2);
});

visit("a deleted thread leaves every window that shows it", async ({ page, hub, token, open, openWindow, run }) => {
  const place = await run("echo", "A secret", { threadId: "t" });
  await open("threads/t");
  const windows = [page, await openWindow("playground?thread=t"), await openWindow(`${place}/replay`)];
  for (const window of windows) await expect(conversation(window)).toContainText("A secret");
  await hub.request("/v1/threads/t", { method: "DELETE", token });
  for (const window of windows) {
    await expect(window).toHaveTitle("Not found · runbus");
    await expect(window.getByText("A secret")).toHaveCount(0);
  }
});

visit(
  "every window follows a sign-out, and a sign-in as someone else",
  async ({ page, hub, open, openWindow, run }) => {
    await run("echo", "A secret", { threadId: "t" });
    await open("threads/t");
    await expect(conversation(page)).toContainText("A secret");
    const other = await openWindow("");
    await button(other, "Sign out").click();
    await page.getByLabel("Token").waitFor();
    await expect(page.getByText("A secret")).toHaveCount(0);

    const { token } = await hub.json("/v1/tokens", { method: "POST", body: { scopes: ["read"] } });
    await other.getByLabel("Token").fill(token);
    await other.keyboard.press("Enter");
    await expect(page.locator(".who")).toHaveText("Tenantdefault");
    await expect(page).toHaveTitle("Not found · runbus");
  },
);
