// The console does what its user meant, and nothing else.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { button } from "../interop/lib/chromium.mjs";
import { asking, card, conversation, messageField, middleOf, rows, write } from "./lib/parts.mjs";
import { expect, signIn, stage } from "./lib/stage.mjs";

const visit = stage();

const pending = (page) => page.locator(".approval.pending");

/** Clicks where the pointer is, as soon as something else has come under it. */
async function clickAgainOnce(page, hasMoved) {
  await page.waitForFunction(hasMoved, undefined, { polling: "raf" });
  await page.mouse.down();
  await page.mouse.up();
}

visit("a double click approves one request, and a new request moves none", async ({ page, inputsOn, open, run }) => {
  for (const threadId of ["twice-1", "twice-2"]) await run("puppet", threadId, { threadId, ...asking() });
  await open("approvals");
  await expect(pending(page)).toHaveCount(2);
  const place = await middleOf(button(card(page, "twice-1"), "Approve"));
  await page.mouse.move(...place);
  await run("puppet", "twice-3", { threadId: "twice-3", ...asking() });
  await expect(pending(page)).toHaveCount(3);
  assert.deepEqual(await middleOf(button(card(page, "twice-1"), "Approve")), place);

  await page.mouse.dblclick(...place);
  await clickAgainOnce(page, () => document.querySelectorAll(".approval.pending").length === 2);
  assert.deepEqual(await middleOf(button(card(page, "twice-2"), "Approve")), place);
  await expect(card(page, "twice-1")).toContainText("approved");
  await button(card(page, "twice-3"), "Decline").click();
  await expect(card(page, "twice-3")).toContainText("declined");
  assert.deepEqual([(await inputsOn("twice-1")).length, (await inputsOn("twice-2")).length], [2, 1]);
});

visit("a second click archives no other thread, and archiving can be undone", async ({ page, open, run }) => {
  for (const text of ["Older", "Newer"]) await run("echo", text);
  await open("threads");
  await expect(rows(page)).toHaveText(["Newer", "Older"]);
  await page.mouse.click(...(await middleOf(button(page, "Archive").first())));
  await clickAgainOnce(page, () => document.querySelectorAll("tbody tr").length === 1);
  await button(page, "Undo").click();
  await expect(rows(page)).toHaveText(["Newer", "Older"]);
});

visit("a double click sends one result", async ({ page, inputsOn, open, run }) => {
  const script = [{ hook: "tool_call", name: "paint", args: {} }, { hook: "done" }];
  await run("puppet", "Paint", { threadId: "result", forwardedProps: { script } });
  await open("playground?thread=result");
  await button(page, "Send the result").dblclick({ delay: 60 });
  await expect(conversation(page).locator("details.call")).toHaveCount(2);
  await expect(button(page, "Send the result")).toBeEnabled();
  assert.equal((await inputsOn("result")).length, 2);
});

visit("a message that is sent before its thread has loaded waits for it", async ({ page, inputsOn, open, run }) => {
  await run("puppet", "First", { threadId: "early" });
  const held = {};
  held.promise = new Promise((resolve) => (held.resolve = resolve));
  await page.route("**/v1/runs?*", (route) => held.promise.then(() => route.fallback()));
  await open("playground?thread=early");
  await write(page, "Second");
  await setTimeout(300);
  assert.equal((await inputsOn("early")).length, 1);
  held.resolve();
  await expect(conversation(page).getByRole("article")).toHaveText(["First", "Heard 1", "Second", "Heard 2"]);
});

visit("an answer that does not fit is refused, and Enter approves nothing", async ({ page, inputsOn, open, run }) => {
  const properties = { amount: { type: "integer", title: "Amount", maximum: 100 }, note: { type: "string" } };
  await run("puppet", "Pay", { threadId: "fit", ...asking({ responseSchema: { properties, required: ["amount"] } }) });
  await open("playground?thread=fit");
  const refuses = async (reason) => {
    await button(page, "Approve").click();
    await expect(page.getByRole("alert")).toHaveText(reason);
  };
  await refuses("Amount must be given");
  await page.getByLabel("Amount").fill("5000");
  await refuses("Amount must be at most 100");
  await page.getByLabel("Amount").fill("50");
  await page.getByLabel("note").press("Enter");
  await page.getByRole("combobox", { name: "Agent" }).selectOption("echo");
  await refuses("Pick the agent that asked, puppet, to answer this");
  assert.equal((await inputsOn("fit")).length, 1);

  await page.getByRole("combobox", { name: "Agent" }).selectOption("puppet");
  await button(page, "Approve").click();
  await expect(conversation(page)).toContainText("Heard 2");
  assert.deepEqual((await inputsOn("fit"))[1].resume, [
    { interruptId: "i", status: "resolved", payload: { amount: 50 } },
  ]);
});

visit("a request that expires on screen can only be declined", async ({ page, inputsOn, open, run }) => {
  await open("approvals");
  await run("puppet", "Soon", {
    threadId: "expiring",
    ...asking({ expiresAt: new Date(Date.now() + 4000).toISOString() }),
  });
  await expect(button(page, "Expired")).toBeDisabled();
  await button(page, "Decline").click();
  await expect(card(page, "Soon")).toContainText("declined");
  assert.deepEqual((await inputsOn("expiring"))[1].resume, [{ interruptId: "i", status: "cancelled" }]);
});

visit("a message declines a pending request only once the user agrees", async ({ page, inputsOn, open, run }) => {
  await run("puppet", "Ask", { threadId: "typed", ...asking() });
  await open("playground?thread=typed");
  await write(page, "Wait, what?");
  await button(page.getByRole("dialog"), "Cancel").click();
  await expect(messageField(page)).toHaveValue("Wait, what?");
  assert.equal((await inputsOn("typed")).length, 1);
  await button(page, "Send").click();
  await button(page, "Decline and send").click();
  await expect(conversation(page)).toContainText("Heard 2");
  assert.deepEqual((await inputsOn("typed"))[1].resume, [{ interruptId: "i", status: "cancelled" }]);
});

visit("LangGraph's question takes the value that the user writes, once", async ({ page, inputsOn, open, run }) => {
  const script = [{ hook: "custom", name: "on_interrupt", value: "Deploy?" }, { hook: "done" }];
  await run("puppet", "Go", { threadId: "graph", forwardedProps: { script } });
  await open("approvals");
  await card(page, "Deploy?").getByRole("textbox").fill('{"approved": true}');
  await button(page, "Send the answer").click();
  await expect(page.getByRole("heading", { name: "Nothing is waiting for you" })).toBeVisible();
  await open("playground?thread=graph");
  await expect(conversation(page)).toContainText("Heard 2");
  await write(page, "Crash");
  await expect(conversation(page)).toContainText("Out of tea");
  const commands = (await inputsOn("graph")).map(({ forwardedProps }) => forwardedProps.command);
  assert.deepEqual(commands, [undefined, { resume: { approved: true } }, undefined]);
});

visit("a session that can only read is offered nothing else", async ({ page, hub, tenant, open, run, publish }) => {
  await run("puppet", "Ask", { threadId: "read-only", ...asking() });
  const live = await publish([{ hook: "text", delta: "Going" }]);
  const { token } = await hub.json("/v1/tokens", { method: "POST", body: { tenant, scopes: ["read"] } });
  await button(page, "Sign out").click();
  await page.getByLabel("Token").waitFor();
  await signIn(page, hub, token);
  const shows = {
    threads: "running",
    "threads/read-only": "waiting for an answer",
    approvals: "cannot answer",
    [live]: "Run 1 of 1",
  };
  for (const [place, text] of Object.entries(shows)) {
    await open(place);
    await expect(page.getByRole("main")).toContainText(text);
    await expect(page.getByRole("button", { name: /Approve|Decline|Stop|Rename|Archive|Delete|Import/ })).toHaveCount(
      0,
    );
    await expect(page.getByRole("link", { name: /playground|Continue|^Answer$/i })).toHaveCount(0);
  }
});
