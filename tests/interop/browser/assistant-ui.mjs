// examples/assistant-ui: Stop, the branch picker, frontend tools and approvals.
import assert from "node:assert/strict";
import { button } from "../lib/chromium.mjs";
import { assistantUi } from "./chats.mjs";
import { agents, hub, screenshot, secondTab, threadOf, visit } from "./stage.mjs";

const { edit, idle, send, shows, showsPickers, stop } = assistantUi;

visit(assistantUi, "Stop reaches the model, also after a reload", { agentId: "pydantic-ai" }, async (page) => {
  const [prompts, messages] = [[], []];
  for (const reloads of [false, true]) {
    const gate = agents.gate();
    await send(page, gate.prompt);
    prompts.push(gate.prompt);
    messages.push(gate.prompt, "Before the gate.");
    await shows(page, messages);
    if (reloads) await page.reload();
    await stop(page);
    await Promise.all([gate.abandoned(), idle(page)]);
    await shows(page, messages);
  }
  await send(page, "next");
  await shows(page, [...messages, "next", `I have heard: ${prompts.join(", ")}, next`]);
  await showsPickers(page, []);
  assert.deepEqual(await agents.input("next"), [...messages, "next"]);
});

visit(
  assistantUi,
  "after a reload, the picker leads to an old branch, which goes on",
  { agentId: "langgraph" },
  async (page) => {
    await send(page, "tea");
    await shows(page, ["tea", "I have heard: tea"]);
    await edit(page, "tea", "coffee");
    await shows(page, ["coffee", "I have heard: coffee"]);
    await page.reload();
    await showsPickers(page, ["2 / 2"]);
    await button(page, "Previous branch").click();
    await send(page, "milk");
    const messages = ["tea", "I have heard: tea", "milk", "I have heard: tea, milk"];
    await shows(page, messages);
    assert.deepEqual(await agents.input("milk"), messages.slice(0, -1));
    await page.reload();
    await shows(page, messages);
    await showsPickers(page, ["1 / 2"]);
  },
);

visit(assistantUi, "only the tab that asked runs a frontend tool", { onlyInFull: true }, async (page, { token }) => {
  const tab = await secondTab(page);
  await send(page, "Make it teal");
  const messages = ["Make it teal", "set_accent(teal)", "Done. The page answered: the accent is teal"];
  for (const each of [page, tab]) await shows(each, messages);
  const accentOf = (each) => each.locator("html").getAttribute("style");
  assert.deepEqual([await accentOf(page), await accentOf(tab)], ["--brand: teal;", null]);
  assert.equal((await hub.json(`/v1/runs?threadId=${threadOf(page)}`, { token })).runs.length, 2);
  await page.reload();
  await shows(page, messages);
  assert.equal(await accentOf(page), null);
});

visit(
  assistantUi,
  "an approval that one tab asked for is given in another",
  { agentId: "pydantic-ai" },
  async (page) => {
    await send(page, "deploy canary");
    await button(page, "Approve").waitFor();
    const tab = await secondTab(page);
    await button(tab, "Approve").waitFor();
    await screenshot(tab, "assistant-ui asks");
    await button(tab, "Approve").click();
    for (const each of [page, tab]) {
      await shows(each, ["deploy canary", "deploy(canary)", "The tool said: deployed to canary"]);
      assert.equal(await button(each, "Approve").count(), 0);
    }
    assert.equal(await agents.deployments("canary"), 1);
  },
);

visit(assistantUi, "leaving a thread does not stop its answer", { agentId: "pydantic-ai" }, async (page) => {
  const gate = agents.gate();
  await send(page, gate.prompt);
  // The page leaves first as the tab that asked, and then as one that only watches.
  for (let left = 0; left < 2; left++) {
    await shows(page, [gate.prompt, "Before the gate."]);
    await button(page, "New thread").click();
    await page.getByText("Ask for a story").waitFor();
    await page.goBack();
  }
  await gate.open();
  await shows(page, [gate.prompt, "Before the gate. After it."]);
});
