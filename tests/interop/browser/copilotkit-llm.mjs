// examples/copilotkit in front of the LLM agent, asking for approval with `useHumanInTheLoop`.
import assert from "node:assert/strict";
import { button, sees } from "../lib/chromium.mjs";
import { copilotKit } from "./chats.mjs";
import { SUGGESTION } from "./llm-agent.mjs";
import { screenshot, secondTab, visit } from "./stage.mjs";

const { send } = copilotKit;
const SETTINGS = { agentId: "llm", approvalTool: "forecast" };
const FORECAST = "Sleet, 2 °C";
const DECLINED = "Error: the user declined this call";

for (const [mode, settings] of Object.entries({
  live: {},
  plain: { live: false, onlyInFull: true },
  "single route": { live: false, singleRoute: true, onlyInFull: true },
})) {
  visit(copilotKit, `LLM agent, ${mode}: suggestions, an approval and a refusal`, { ...SETTINGS, ...settings }, async (page) => {
    await button(page, SUGGESTION).last().click();
    await button(page, "Approve").waitFor();
    await screenshot(page, `LLM agent ${mode} asks`);
    await button(page, "Approve").click();
    await sees(page, `The tool said: ${FORECAST}`);

    await send(page, "weather");
    await button(page, "Decline").waitFor();
    await page.reload();
    await button(page, "Decline").click();
    await sees(page, `The tool said: ${DECLINED}`);

    // The page holds its own answers as the calls' results, and sends them back.
    await send(page, "and?");
    await sees(page, `I remember: ${FORECAST}; ${DECLINED}`);
    assert.deepEqual(await page.getByRole("alert").allInnerTexts(), []);
  });
}

const inFull = { ...SETTINGS, onlyInFull: true };
visit(copilotKit, "LLM agent: the tab that asked goes on after another has approved", inFull, async (page) => {
  const tab = await secondTab(page);
  await send(page, "weather");
  await button(page, "Approve").waitFor();
  await button(tab, "Approve").click();
  await sees(page, `The tool said: ${FORECAST}`);
  await send(page, "and?");
  for (const each of [page, tab]) {
    await sees(each, `I remember: ${FORECAST}`);
    assert.deepEqual(await each.getByRole("alert").allInnerTexts(), []);
  }
});
