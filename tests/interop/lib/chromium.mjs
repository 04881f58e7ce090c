// Headless Chromium, and what a person does with the example's page.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

export function chromiumPath() {
  const onPath = process.env.PATH.split(delimiter).map((directory) => join(directory, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  assert.ok(executablePath, "put chromium on PATH, or set CHROMIUM to the browser's path");
  return executablePath;
}

export function launchChromium() {
  return chromium.launch({ executablePath: chromiumPath(), args: ["--disable-gpu", "--disable-quic"] });
}

export const button = (within, name) => within.getByRole("button", { name, exact: true });

/** Waits until the page shows exactly `text` somewhere. */
export const sees = (page, text) => page.getByText(text, { exact: true }).waitFor();

/** The button that sends a message, or that stops the answer while there is one. */
export const sendOrStop = (page) => page.getByTestId("copilot-send-button");

/** Waits until no answer is running, when an empty input leaves nothing to send or stop. */
export const idle = (page) => sendOrStop(page).and(page.locator(":disabled")).waitFor();

export async function send(page, text) {
  await idle(page);
  await page.getByTestId("copilot-chat-textarea").fill(text);
  await sendOrStop(page).click();
}

/** The text of each message that has some. */
export async function conversation(page) {
  const messages = page.getByTestId(/^copilot-(user|assistant)-message$/);
  return (await messages.allInnerTexts()).map((text) => text.trim()).filter(Boolean);
}

export const threadOf = (page) => new URL(page.url()).searchParams.get("thread");
