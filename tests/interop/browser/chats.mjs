// What a person does with each example's page, and what they see there.
import assert from "node:assert/strict";
import { button } from "../lib/chromium.mjs";
import { eventually } from "./stage.mjs";

/** Adds what is the same for both pages. */
function chatOf(parts) {
  const chat = {
    ...parts,
    /** The text of each message that has some. */
    conversation: async (page) => (await parts.texts(page).allInnerTexts()).map((text) => text.trim()).filter(Boolean),
    /** Waits until the page shows just `messages`, and asserts that it shows no error. */
    async shows(page, messages) {
      await eventually(async () => assert.deepEqual(await chat.conversation(page), messages));
      assert.deepEqual(await page.getByRole("alert").allInnerTexts(), []);
    },
    async send(page, text, photo) {
      await parts.idle(page);
      if (photo) await parts.attach(page, photo);
      await parts.input(page).fill(text);
      await parts.sendButton(page).click();
    },
  };
  return chat;
}

const sendOrStop = (page) => page.getByTestId("copilot-send-button");

export const copilotKit = chatOf({
  example: "copilotkit",
  config: (hub, settings) => {
    return { runtimeUrl: `${hub}/copilotkit`, agentId: "default", singleRoute: false, live: true, ...settings };
  },
  texts: (page) => page.getByTestId(/^copilot-(user|assistant)-message$/),
  photos: (page) => page.getByTestId("copilot-user-message").locator("img"),
  input: (page) => page.getByTestId("copilot-chat-textarea"),
  sendButton: sendOrStop,
  stop: (page) => sendOrStop(page).click(),
  /** While no answer is running, an empty input leaves nothing to send or stop. */
  idle: (page) => sendOrStop(page).and(page.locator(":disabled")).waitFor(),
  async attach(page, photo) {
    await page.locator("input[type=file]").setInputFiles(photo);
    await page.getByTestId("copilot-attachment-queue").locator("img").waitFor();
  },
  async edit(page, text, newText) {
    await this.idle(page);
    page.once("dialog", (dialog) => dialog.accept(newText));
    const message = page.getByTestId("copilot-user-message").filter({ hasText: text });
    // The button shows only under the pointer, and the chat may still be scrolling its message away from there.
    await message.getByTestId("copilot-edit-button").dispatchEvent("click");
  },
  async regenerate(page) {
    await this.idle(page);
    await page.getByTestId("copilot-regenerate-button").last().click();
  },
});

export const assistantUi = chatOf({
  example: "assistant-ui",
  config: (hub, { agentId = "default" }) => ({ agentUrl: `${hub}/agents/${agentId}` }),
  texts: (page) => page.locator(".message .content > *"),
  photos: (page) => page.locator(".message img"),
  input: (page) => page.getByLabel("Message", { exact: true }),
  sendButton: (page) => button(page, "Send"),
  stop: (page) => button(page, "Stop").click(),
  idle: (page) => button(page, "Send").waitFor(),
  async attach(page, photo) {
    const [chooser] = await Promise.all([page.waitForEvent("filechooser"), button(page, "Photo").click()]);
    await chooser.setFiles(photo);
    await page.getByText(photo.name).waitFor();
  },
  async edit(page, text, newText) {
    await button(page.locator(".message.user").filter({ hasText: text }), "Edit").click();
    await page.getByLabel("Edited message").fill(newText);
    await button(page, "Save").click();
  },
  regenerate: (page) => button(page, "Regenerate").last().click(),
  /** What each branch picker says, from the top. */
  showsPickers: (page, pickers) =>
    eventually(async () => assert.deepEqual(await page.locator(".branches span").allInnerTexts(), pickers)),
});
