// examples/copilotkit, with the hub as its runtime on another origin.
import assert from "node:assert/strict";
import { button, sees } from "../lib/chromium.mjs";
import { jwtFor } from "../lib/site.mjs";
import { copilotKit } from "./chats.mjs";
import { photo } from "./photos.mjs";
import { agents, eventually, hub, screenshot, secondTab, threadOf, visit as visitExample } from "./stage.mjs";

const { conversation, idle, send, shows, stop } = copilotKit;
/** Unless a test asks for `live`, the page is plain CopilotKit, with no help from `@runbus/browser`. */
const visit = (name, settings, act) => visitExample(copilotKit, name, { live: false, ...settings }, act);

for (const [mode, singleRoute] of [["routes", false], ["single route", true]]) {
  const variant = { singleRoute, onlyInFull: singleRoute };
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

  visit(`${mode}: Stop reaches the model, and the thread goes on`, { ...variant, agentId: "pydantic-ai" }, async (page) => {
    const gate = agents.gate();
    await send(page, gate.prompt);
    await shows(page, [gate.prompt, "Before the gate."]);
    await stop(page);
    await gate.abandoned();
    await send(page, "next");
    const messages = [gate.prompt, "Before the gate.", "next", `I have heard: ${gate.prompt}, next`];
    await shows(page, messages);
    await page.reload();
    await shows(page, messages);
  });

  visit(`${mode}: suggestions leave no thread behind`, variant, async (page, { token }) => {
    // In single-route mode CopilotKit also shows a set that it has given up on, if that came quickly.
    await button(page, "Make the page teal").last().click();
    await sees(page, "Done. The page answered: the accent is teal");
    await button(page, "Tell me a story").last().waitFor();
    const listed = async () => (await hub.json("/v1/threads?archived=all", { token })).threads;
    await eventually(async () => assert.equal((await listed()).length, 1));
    assert.equal((await listed())[0].threadId, threadOf(page));
    assert.equal(await page.getByRole("navigation").getByRole("listitem").count(), 1);
  });

  visit(`${mode}: the list opens, renames, archives and deletes threads`, variant, async (page, { token }) => {
    const entry = (text) => page.getByRole("navigation").getByRole("listitem").filter({ hasText: text });
    async function change(listed, action, answer, isStored) {
      if (action === "Rename" || action === "Delete") page.once("dialog", (dialog) => dialog.accept(answer));
      await button(listed, action).click();
      await eventually(async () => assert.ok(await isStored()));
    }
    const stored = async (id) => (await hub.request(`/v1/threads/${id}`, { token })).json();
    const ids = {};
    for (const name of ["First", "Second"]) {
      await button(page, "New thread").click();
      await page.getByTestId("copilot-user-message").waitFor({ state: "detached" });
      await send(page, `${name}?`);
      await shows(page, [`${name}?`, `You said: ${name}?`]);
      ids[name] = threadOf(page);
      const current = page.locator("li[aria-current=true]");
      await change(current, "Rename", name, async () => (await stored(ids[name])).name === name);
    }
    await button(entry("First"), "First").click();
    await shows(page, ["First?", "You said: First?"]);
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
  const variant = { agentId, onlyInFull: agentId !== "langgraph" };
  visit(`${agentId}: a reload and a second tab join the answer in the middle`, variant, async (page) => {
    const gate = agents.gate();
    await send(page, gate.prompt);
    await shows(page, [gate.prompt, "Before the gate."]);
    await page.reload();
    const tabs = [page, await secondTab(page)];
    for (const tab of tabs) await shows(tab, [gate.prompt, "Before the gate."]);
    await gate.open();
    for (const tab of tabs) await shows(tab, [gate.prompt, "Before the gate. After it."]);

    // The second tab misses a turn, and the hub catches it up.
    await send(page, "missed");
    const missed = [gate.prompt, "Before the gate. After it.", "missed", `I have heard: ${gate.prompt}, missed`];
    await shows(page, missed);
    await send(tabs[1], "late");
    await shows(tabs[1], [...missed, "late", `I have heard: ${gate.prompt}, missed, late`]);
    assert.deepEqual(await agents.input("late"), [...missed, "late"]);
  });
}

visit("a live tab shows the other's tool call without running it, and its approval", { live: true }, async (page) => {
  const tab = await secondTab(page);
  await send(page, "Make it teal");
  const messages = ["Make it teal", "set_accent(teal)", "Done. The page answered: the accent is teal"];
  for (const each of [page, tab]) await shows(each, messages);
  assert.doesNotMatch((await tab.locator("html").getAttribute("style")) ?? "", /teal/);
  await send(page, "deploy");
  await button(tab, "Approve").click();
  for (const each of [page, tab]) {
    await shows(each, [...messages, "deploy", "That needs your approval.", "Deployed, or so I pretend."]);
    assert.equal(await button(each, "Approve").count(), 0);
  }
});

visit("an edit keeps the message's photo", { live: true, onlyInFull: true }, async (page) => {
  await send(page, "look", photo("noise.png", 16));
  await shows(page, ["look", "You said: look (a photo)"]);
  await copilotKit.edit(page, "look", "see");
  await shows(page, ["see", "You said: see (a photo)"]);
});

visit("Stop in a second tab ends the answer in both", { agentId: "pydantic-ai" }, async (page) => {
  const gate = agents.gate();
  await send(page, gate.prompt);
  await shows(page, [gate.prompt, "Before the gate."]);
  const tab = await secondTab(page);
  await shows(tab, [gate.prompt, "Before the gate."]);
  await stop(tab);
  await Promise.all([gate.abandoned(), idle(page), idle(tab)]);
  await shows(page, [gate.prompt, "Before the gate."]);
});

for (const [agentId, reply] of [
  ["default", "Deployed, or so I pretend."],
  ["pydantic-ai", "The tool said: deployed to staging"],
  ["langgraph", "The tool said: deployed to staging"],
]) {
  const variant = { agentId, onlyInFull: agentId !== "langgraph" };
  visit(`${agentId}: an approval survives kill -9 of the hub`, variant, async (page) => {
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
