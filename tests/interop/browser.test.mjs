// examples/copilotkit in headless Chromium, with the hub as its runtime on another origin.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { button, conversation, idle, launchChromium, sees, send, sendOrStop, threadOf } from "./lib/chromium.mjs";
import { DEADLINE, startAgents, startHub } from "./lib/processes.mjs";
import { JWT_SECRET, jwtFor, startSite } from "./lib/site.mjs";

const EXAMPLE_AGENT = fileURLToPath(new URL("../../examples/copilotkit/agent.js", import.meta.url));

let site, agents, hub, browser;

before(async () => {
  site = await startSite();
  agents = await startAgents();
  hub = await startHub({
    args: ["--cors-origin", site.url, "--", process.execPath, EXAMPLE_AGENT],
    config: `[tenants.acme.jwt]\nsecret = "${JWT_SECRET}"\n${agents.table("pydantic-ai")}${agents.table("langgraph")}`,
  });
  browser = await launchChromium();
}, DEADLINE);
after(() => Promise.all([browser?.close(), hub?.stop(), agents?.stop(), site?.stop()]));

/** Saves the view, if `SCREENSHOTS` names a directory. */
async function screenshot(page, name) {
  const { SCREENSHOTS } = process.env;
  if (SCREENSHOTS) await page.screenshot({ path: join(SCREENSHOTS, `${name.replace(/\W+/g, "-")}.png`) });
}

/**
 * A test in which a new user opens the page. It also fails if the page throws, or asks for anything
 * outside the two origins.
 */
function visit(name, { token = jwtFor(randomUUID()), ...settings }, act) {
  test(name, DEADLINE, async () => {
    const config = { runtimeUrl: `${hub.url}/copilotkit`, agentId: "default", tokenUrl: "/token", singleRoute: false };
    const cookies = { config: encodeURIComponent(JSON.stringify({ ...config, ...settings })), token };
    const context = await browser.newContext({ viewport: { width: 1100, height: 700 } });
    context.setDefaultTimeout(DEADLINE.timeout / 3);
    await context.addCookies(Object.entries(cookies).map(([name, value]) => ({ name, value, url: site.url })));
    const [requests, thrown] = [[], []];
    context.on("request", (request) => requests.push(request.url()));
    context.on("weberror", (error) => thrown.push(error.error().message));
    const page = await context.newPage();
    try {
      await page.goto(site.url);
      await act(page, { token, requests });
      assert.deepEqual(thrown, []);
      assert.deepEqual(new Set(requests.map((url) => new URL(url).origin)), new Set([site.url, hub.url]));
    } finally {
      await screenshot(page, name);
      await context.close();
    }
  });
}

/** Waits for the last of `messages`, and asserts that the page shows just these and no error. */
async function shows(page, messages) {
  await sees(page.getByTestId("copilot-message-list"), messages.at(-1));
  assert.deepEqual(await conversation(page), messages);
  assert.deepEqual(await page.getByRole("alert").allInnerTexts(), []);
}

async function secondTab(page) {
  const tab = await page.context().newPage();
  await tab.goto(page.url());
  return tab;
}

/** Polls, for what the hub does after it has answered. */
async function until(isSo) {
  const deadline = AbortSignal.timeout(DEADLINE.timeout / 3);
  while (!(await isSo())) deadline.throwIfAborted();
}

for (const [mode, singleRoute] of [["routes", false], ["single route", true]]) {
  visit(`${mode}: chat and a frontend tool, which a reload brings back`, { singleRoute }, async (page, { requests }) => {
    await send(page, "Hello 🌞");
    await shows(page, ["Hello 🌞", "You said: Hello 🌞"]);
    await send(page, "Make it teal");
    await sees(page, "Done. The page answered: the accent is teal");
    const before = await conversation(page);
    assert.deepEqual(before.slice(2, 4), ["Make it teal", "set_accent(teal)"]);
    assert.match(await page.locator("html").getAttribute("style"), /--brand: teal/);
    await page.reload();
    await shows(page, before);
    assert.equal(requests.some((url) => url.startsWith(`${hub.url}/copilotkit/`)), !singleRoute);
  });

  visit(`${mode}: Stop reaches the model, and the thread goes on`, { singleRoute, agentId: "pydantic-ai" }, async (page) => {
    const gate = agents.gate();
    await send(page, gate.prompt);
    await shows(page, [gate.prompt, "Before the gate."]);
    await sendOrStop(page).click();
    await gate.abandoned();
    await send(page, "next");
    const messages = [gate.prompt, "Before the gate.", "next", `I have heard: ${gate.prompt}, next`];
    await shows(page, messages);
    await page.reload();
    await shows(page, messages);
  });

  visit(`${mode}: suggestions leave no thread behind`, { singleRoute }, async (page, { token }) => {
    // In single-route mode CopilotKit also shows a set that it has given up on, if that came quickly.
    await button(page, "Make the page teal").last().click();
    await sees(page, "Done. The page answered: the accent is teal");
    await button(page, "Tell me a story").last().waitFor();
    const listed = async () => (await hub.json("/v1/threads?archived=all", { token })).threads;
    await until(async () => (await listed()).length === 1);
    assert.equal((await listed())[0].threadId, threadOf(page));
    assert.equal(await page.getByRole("navigation").getByRole("listitem").count(), 1);
  });

  visit(`${mode}: the list opens, renames, archives and deletes threads`, { singleRoute }, async (page, { token }) => {
    const entry = (text) => page.getByRole("navigation").getByRole("listitem").filter({ hasText: text });
    async function change(listed, action, answer, isStored) {
      if (action === "Rename" || action === "Delete") page.once("dialog", (dialog) => dialog.accept(answer));
      await button(listed, action).click();
      await until(isStored);
    }
    const stored = async (id) => (await hub.request(`/v1/threads/${id}`, { token })).json();
    const ids = {};
    for (const name of ["First", "Second"]) {
      await button(page, "New thread").click();
      await page.getByTestId("copilot-user-message").waitFor({ state: "detached" });
      await send(page, name);
      await shows(page, [name, `You said: ${name}`]);
      ids[name] = threadOf(page);
      const current = page.locator("li[aria-current=true]");
      await change(current, "Rename", name, async () => (await stored(ids[name])).name === name);
    }
    await button(entry("First"), "First").click();
    await shows(page, ["First", "You said: First"]);
    assert.equal(threadOf(page), ids.First);

    await change(entry("Second"), "Archive", "", async () => (await stored(ids.Second)).archived);
    await page.reload();
    await entry("First").waitFor();
    assert.equal(await entry("Second").count(), 0);
    await page.getByLabel("Show archived").check();
    await change(entry("Second"), "Restore", "", async () => !(await stored(ids.Second)).archived);
    await change(entry("First"), "Delete", "", async () => "error" in (await stored(ids.First)));
    await page.reload();
    await entry("Second").waitFor();
    assert.equal(await entry("First").count(), 0);
  });
}

for (const agentId of ["pydantic-ai", "langgraph"]) {
  visit(`${agentId}: a reload and a second tab join the answer in the middle`, { agentId }, async (page) => {
    const gate = agents.gate();
    await send(page, gate.prompt);
    await shows(page, [gate.prompt, "Before the gate."]);
    await page.reload();
    const tabs = [page, await secondTab(page)];
    for (const tab of tabs) await shows(tab, [gate.prompt, "Before the gate."]);
    await gate.open();
    for (const tab of tabs) await shows(tab, [gate.prompt, "Before the gate. After it."]);
  });
}

visit("Stop in a second tab ends the answer in both", { agentId: "pydantic-ai" }, async (page) => {
  const gate = agents.gate();
  await send(page, gate.prompt);
  await shows(page, [gate.prompt, "Before the gate."]);
  const tab = await secondTab(page);
  await shows(tab, [gate.prompt, "Before the gate."]);
  await sendOrStop(tab).click();
  await Promise.all([gate.abandoned(), idle(page), idle(tab)]);
  await shows(page, [gate.prompt, "Before the gate."]);
});

for (const [agentId, reply] of [
  ["default", "Deployed, or so I pretend."],
  ["pydantic-ai", "The tool said: deployed to staging"],
  ["langgraph", "The tool said: deployed to staging"],
]) {
  visit(`${agentId}: an approval survives kill -9 of the hub`, { agentId }, async (page) => {
    await send(page, "deploy staging");
    await button(page, "Approve").waitFor();
    await hub.crashAndRestart();
    await page.reload();
    await button(page, "Approve").waitFor();
    await screenshot(page, `${agentId} asks`);
    await button(page, "Approve").click();
    await sees(page, reply);
    await idle(page);
    const messages = await conversation(page);
    await page.reload();
    await shows(page, messages);
    await idle(page);
    assert.equal(await button(page, "Approve").count(), 0);
  });
}

visit("an answer that a crash cut off does not look whole after a reload", { agentId: "pydantic-ai" }, async (page) => {
  const gate = agents.gate();
  await send(page, gate.prompt);
  await shows(page, [gate.prompt, "Before the gate."]);
  await hub.crashAndRestart();
  await page.reload();
  await page.getByRole("alert").filter({ hasText: "hub_restarted" }).waitFor();
  await sees(page, "Before the gate.");
  assert.deepEqual(await conversation(page), [gate.prompt, "Before the gate."]);
  await button(page, "Dismiss").click();
  await send(page, "next");
  await shows(page, [gate.prompt, "Before the gate.", "next", `I have heard: ${gate.prompt}, next`]);
});

visit("an EventSource with a ticket follows a live thread", { agentId: "pydantic-ai" }, async (page, { token }) => {
  const gate = agents.gate();
  await send(page, gate.prompt);
  await shows(page, [gate.prompt, "Before the gate."]);
  const thread = `/v1/threads/${threadOf(page)}`;
  const { ticket } = await hub.json(`${thread}/ticket`, { method: "POST", token });
  await page.exposeFunction("openGate", gate.open);
  const watch = (url) =>
    new Promise((resolve) => {
      const [source, deltas] = [new EventSource(url), []];
      const end = (how) => (source.close(), resolve([...deltas, how]));
      source.onopen = () => globalThis.openGate();
      source.onerror = () => end("refused");
      source.onmessage = ({ data }) => {
        const { type, delta } = JSON.parse(data);
        if (type === "TEXT_MESSAGE_CONTENT") deltas.push(delta);
        if (type === "RUN_FINISHED") end(type);
      };
    });
  assert.deepEqual(await page.evaluate(watch, `${hub.url}${thread}/events`), ["refused"]);
  const seen = await page.evaluate(watch, `${hub.url}${thread}/events?ticket=${ticket}`);
  assert.deepEqual(seen, ["Before the gate.", " After", " it.", "RUN_FINISHED"]);
});

visit("the page can say why the hub refused it", { token: jwtFor("late", -1) }, async (page) => {
  await page.getByRole("alert").filter({ hasText: "the JWT has expired" }).waitFor();
});
