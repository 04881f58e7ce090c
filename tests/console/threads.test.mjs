// Branches, photos and files, and finding one's way among threads.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { button } from "../interop/lib/chromium.mjs";
import { PHOTO, card, conversation, rows, write } from "./lib/parts.mjs";
import { expect, stage } from "./lib/stage.mjs";

const visit = stage();

const messages = (page) => conversation(page).getByRole("article");

visit("editing and regenerating make branches, between which the playground switches", async ({ page, open }) => {
  await open("playground?agent=puppet");
  await write(page, "To Oslo");
  await expect(messages(page)).toHaveText(["To Oslo", "Heard 1"]);
  await write(page, "By train");
  await expect(messages(page)).toHaveCount(4);
  await button(card(page, "By train"), "Regenerate the answer").click();
  await expect(messages(page)).toHaveText(["To Oslo", "Heard 1", "By train", "Heard 3"]);
  await button(card(page, "To Oslo"), "Edit").click();
  await page.getByRole("dialog").getByLabel("Text").fill("To Lisbon");
  await button(page.getByRole("dialog"), "Send").click();
  await expect(messages(page)).toHaveText(["To Lisbon", "Heard 4"]);

  await page.getByRole("button", { name: /^Heard 2/ }).click();
  await expect(messages(page)).toHaveText(["To Oslo", "Heard 1", "By train", "Heard 2"]);
  await expect(button(page, "Send")).toBeDisabled();
  await button(page, "Make it current").click();
  await write(page, "At night");
  await expect(messages(page)).toHaveText(["To Oslo", "Heard 1", "By train", "Heard 2", "At night", "Heard 5"]);
});

visit(
  "photos and files are sent, shown and saved, and nothing is fetched from elsewhere",
  async ({ page, inputsOn, open, run }) => {
    const elsewhere = { type: "image", source: { type: "url", value: "https://photos.example/a.png" } };
    await run("puppet", [elsewhere], { threadId: "files" });
    await open("playground?thread=files");
    await expect(conversation(page).getByRole("link", { name: "image at photos.example" })).toBeVisible();
    await page.getByLabel("Photos and files").setInputFiles([
      { name: "dot.png", mimeType: "image/png", buffer: Buffer.from(PHOTO, "base64") },
      { name: "notes.txt", mimeType: "text/plain", buffer: Buffer.from("Blåbær") },
      { name: "wrong.txt", mimeType: "text/plain", buffer: Buffer.from("No") },
    ]);
    await button(page, "Remove wrong.txt").click();
    await write(page, "Look");
    await expect(conversation(page).getByRole("img", { name: "dot.png" })).toHaveJSProperty("naturalWidth", 1);
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      page.getByRole("button", { name: /^notes\.txt/ }).click(),
    ]);
    assert.equal(await readFile(await download.path(), "utf8"), "Blåbær");
    await expect(conversation(page)).toContainText("Heard 2");
    const sent = (await inputsOn("files"))[1].messages.at(-1).content;
    assert.deepEqual(
      sent.map(({ type }) => type),
      ["text", "image", "document"],
    );
  },
);

visit(
  "a search's hit is shown in its place, also on another branch of an archived thread",
  async ({ page, hub, token, open, run }) => {
    const said = (index) => ({
      id: `m${index}`,
      role: "user",
      content: index === 20 ? "The zebra crossed" : `Line ${index}`,
    });
    await run("echo", "", { threadId: "long", messages: Array.from({ length: 120 }, (_, index) => said(index)) });
    await run("echo", "", { threadId: "long", messages: [{ ...said(0), content: "Start over" }] });
    await hub.json("/v1/threads/long", { method: "PATCH", token, body: { archived: true } });
    await open("threads");
    await page.getByRole("searchbox").fill("ZEBRA");
    await expect(page.locator("tbody mark")).toHaveText("zebra");
    await rows(page).click();
    await expect(conversation(page).locator("mark")).toBeInViewport();
    await expect(card(page, /^Line 21$/)).toBeInViewport();
  },
);

visit("Back keeps a list's place", async ({ page, open, publish }) => {
  for (let index = 0; index < 70; index++)
    await publish([{ hook: "text", delta: `Thread ${index}.` }, { hook: "done" }]);
  await open("threads");
  await button(page, "Show older").click();
  await page.getByRole("link", { name: "Thread 3." }).click();
  await expect(conversation(page)).toHaveText("Thread 3.");
  await page.goBack();
  await expect(page.getByRole("link", { name: "Thread 3." })).toBeInViewport();
});

visit("the hub's base address leads to the console", async ({ page, hub }) => {
  await page.goto(hub.url);
  await expect(page).toHaveURL(`${hub.url}/console`);
  await expect(page.getByRole("heading", { name: "Overview" })).toBeVisible();
});
