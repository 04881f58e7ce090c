// Headless Chromium, and two ways to find things on a page.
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
