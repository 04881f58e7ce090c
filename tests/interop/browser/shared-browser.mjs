// Two people who use one browser, one after the other.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { jwtFor } from "../lib/site.mjs";
import { assistantUi, copilotKit } from "./chats.mjs";
import { threadOf, visit } from "./stage.mjs";

const signIn = (page, token) => page.context().addCookies([{ name: "token", value: token, url: new URL(page.url()).origin }]);

for (const chat of [copilotKit, assistantUi]) {
  visit(chat, "the next user at the same address gets a thread of their own", {}, async (page, { token }) => {
    await chat.send(page, "first");
    await chat.shows(page, ["first", "You said: first"]);
    const [address, thread] = [page.url(), threadOf(page)];

    await signIn(page, jwtFor(randomUUID()));
    await page.reload();
    await chat.send(page, "second");
    await chat.shows(page, ["second", "You said: second"]);
    assert.notEqual(threadOf(page), thread);

    await signIn(page, token);
    await page.goto(address);
    await chat.shows(page, ["first", "You said: first"]);
  });
}
