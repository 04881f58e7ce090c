// Each example in front of each framework: what the page shows, what the hub stores, and what the model is given.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { assistantUi, copilotKit } from "./chats.mjs";
import { bytesAt, digestOf, photo } from "./photos.mjs";
import { agents, eventually, hub, IS_FULL, PHOTO_SIDE, secondTab, threadOf, visit } from "./stage.mjs";

/** Unless `FULL` is set, the pairs share the tests, so that each test has each page and each framework once. */
const PAIRS = [
  { chat: copilotKit, agentId: "pydantic-ai", share: 1 },
  { chat: copilotKit, agentId: "langgraph", share: 0 },
  { chat: assistantUi, agentId: "pydantic-ai", share: 0 },
  { chat: assistantUi, agentId: "langgraph", share: 1 },
];
const pairsOf = (share) => PAIRS.filter((pair) => IS_FULL || pair.share === share);

/** A stored message in the words of `agents.input`. */
async function lineOf({ content, toolCalls }) {
  if (toolCalls?.length) return "(call)";
  if (typeof content === "string") return content;
  const urlOf = ({ type, value }) => (type === "url" ? value : `data:;base64,${value}`);
  const words = content.map(async ({ text, source }) => text ?? digestOf(await bytesAt(urlOf(source))));
  return (await Promise.all(words)).join(" ");
}

/** What the hub has of the thread that `page` has open. */
function storedThread(page, token) {
  const read = (route = "") => hub.json(`/v1/threads/${threadOf(page)}${route}`, { token });
  const path = async () => Promise.all((await read()).messages.map(lineOf));
  async function leaves() {
    const nodes = [];
    for (let query = ""; query !== undefined; ) {
      const { nodes: more, nextAfter } = await read(`/nodes${query}`);
      nodes.push(...more);
      query = nextAfter === null ? undefined : `?after=${nextAfter}`;
    }
    const isLeaf = ({ node }) => !nodes.some(({ parent }) => parent === node);
    return Promise.all(nodes.filter(isLeaf).map(({ message }) => lineOf(message)));
  }
  return {
    /** Asserts that the current path is `lines`, and that the model was given it up to its newest answer. */
    async is(lines) {
      await eventually(async () => assert.deepEqual(await path(), lines));
      assert.deepEqual(await agents.input(lines.at(-2).replace(/ \[.*/, "")), lines.slice(0, -1));
    },
    /** Asserts that each branch ends with one of `lines`. An answer becomes a node when its run has ended. */
    hasLeaves: (lines) => eventually(async () => assert.deepEqual(await leaves(), lines)),
  };
}

/** A tab that is held back can join the thread as it is now, but hears nothing more until it is let through. */
async function frozenStream(page, token) {
  const follow = `/v1/threads/${threadOf(page)}/events?follow=true`;
  let body = "";
  for await (const text of (await hub.request(follow, { token })).body.pipeThrough(new TextDecoderStream())) {
    body += text;
    if (/RUN_FINISHED.*\n\n$/.test(body)) break;
  }
  let thaw;
  let isFrozen = true;
  const thawed = new Promise((resolve) => (thaw = resolve));
  async function answer(route) {
    const isJoin = !("last-event-id" in route.request().headers());
    if (isFrozen && isJoin) return route.fulfill({ body, contentType: "text/event-stream" });
    await thawed;
    await route.fallback();
  }
  return {
    holdBack: (tab) => tab.route((url) => url.href === hub.url + follow, answer),
    letThrough() {
      isFrozen = false;
      thaw();
    },
  };
}

const heard = (...prompts) => `I have heard: ${prompts.join(", ")}`;

/** Waits for a `Roll N` that is not `before`, and gives it. */
const newRoll = (chat, page, before) =>
  eventually(async () => {
    const answer = (await chat.conversation(page)).at(-1);
    assert.ok(/^Roll \d+$/.test(answer) && answer !== before, answer);
    return answer;
  });

for (const { chat, agentId } of pairsOf(0)) {
  visit(chat, `${agentId}: two tabs take turns, edit, regenerate and reload`, { agentId }, async (first, { token }) => {
    const second = await secondTab(first);
    const stored = storedThread(first, token);
    async function allHave(lines) {
      for (const tab of [first, second]) await chat.shows(tab, lines);
      await stored.is(lines);
    }

    await chat.send(first, "one");
    const one = ["one", heard("one")];
    await allHave(one);
    await chat.send(second, "two");
    const two = [...one, "two", heard("one", "two")];
    await allHave(two);
    await chat.send(first, "three");
    await allHave([...two, "three", heard("one", "two", "three")]);

    await chat.edit(second, "two", "roll");
    const roll = await newRoll(chat, second);
    await allHave([...one, "roll", roll]);

    await chat.regenerate(first);
    const rolled = [...one, "roll", await newRoll(chat, first, roll)];
    await allHave(rolled);

    const gate = agents.gate();
    await chat.send(first, gate.prompt);
    await chat.shows(first, [...rolled, gate.prompt, "Before the gate."]);
    await first.reload();
    for (const tab of [first, second]) await chat.shows(tab, [...rolled, gate.prompt, "Before the gate."]);
    await gate.open();
    await allHave([...rolled, gate.prompt, "Before the gate. After it."]);
    for (const tab of [first, second]) await chat.showsPickers?.(tab, ["2 / 2", "2 / 2"]);

    await chat.edit(first, "one", "anew");
    await allHave(["anew", heard("anew")]);
    await stored.hasLeaves([heard("one", "two", "three"), roll, "Before the gate. After it.", heard("anew")]);
  });
}

for (const { chat, agentId } of pairsOf(1)) {
  visit(chat, `${agentId}: a tab that has missed a turn adds to it`, { agentId, onlyInFull: true }, async (first, { token }) => {
    await chat.send(first, "weather Oslo");
    const stored = storedThread(first, token);
    const asked = ["weather Oslo", "(call)", "sunny in Oslo", "The tool said: sunny in Oslo"];
    await first.getByText(asked.at(-1)).waitFor();
    await chat.idle(first);
    const shown = await chat.conversation(first);

    const { holdBack, letThrough } = await frozenStream(first, token);
    const second = await secondTab(first, holdBack);
    await chat.shows(second, shown);
    await chat.send(first, "missed");
    const missed = ["missed", heard("weather Oslo", "missed")];
    await chat.shows(first, [...shown, ...missed]);
    await chat.shows(second, shown);

    await chat.send(second, "late");
    const late = ["late", heard("weather Oslo", "missed", "late")];
    for (const tab of [first, second]) await chat.shows(tab, [...shown, ...missed, ...late]);
    await stored.is([...asked, ...missed, ...late]);

    letThrough();
    await chat.send(first, "last");
    const last = ["last", heard("weather Oslo", "missed", "late", "last")];
    for (const tab of [first, second]) await chat.shows(tab, [...shown, ...missed, ...late, ...last]);
    await stored.is([...asked, ...missed, ...late, ...last]);
    await stored.hasLeaves([last[1]]);
  });

  visit(chat, `${agentId}: five photos outlast a reload`, { agentId, onlyInFull: chat === copilotKit }, async (page, { token }) => {
    const stored = storedThread(page, token);
    const [prompts, shown, lines, digests] = [[], [], [], []];
    async function turn(file) {
      const prompt = `see ${randomUUID()}`;
      await chat.send(page, prompt, file);
      prompts.push(prompt);
      shown.push(prompt, heard(...prompts));
      lines.push(file ? `${prompt} ${digestOf(file.buffer)}` : prompt, heard(...prompts));
      if (file) digests.push(digestOf(file.buffer));
      await chat.shows(page, shown);
    }
    async function showsPhotos() {
      const drawn = (images) => Promise.all(images.map((image) => image.decode().then(() => image.src)));
      const urls = await chat.photos(page).evaluateAll(drawn);
      assert.deepEqual((await Promise.all(urls.map(bytesAt))).map(digestOf), digests);
      return urls;
    }

    for (const number of [1, 2, 3, 4, 5]) await turn(photo(`${number}.png`, PHOTO_SIDE));
    await stored.is(lines);
    await showsPhotos();

    await page.reload();
    await chat.shows(page, shown);
    // Together they are too large for one event, so the page has been given links.
    assert.ok((await showsPhotos()).some((url) => url.startsWith(`${hub.url}/v1/values/`)));
    await turn();
    await stored.is(lines);
    await stored.hasLeaves([lines.at(-1)]);
  });
}

for (const sentMessages of [1, 2, 3]) {
  const settings = { agentId: "pydantic-ai", sentMessages, onlyInFull: sentMessages !== 2 };
  visit(copilotKit, `a messageFilter that keeps the last ${sentMessages} loses nothing`, settings, async (page, { token }) => {
    const stored = storedThread(page, token);
    await copilotKit.send(page, "weather Oslo");
    const lines = ["weather Oslo", "(call)", "sunny in Oslo", "The tool said: sunny in Oslo"];
    await page.getByText(lines.at(-1)).waitFor();

    const prompts = ["weather Oslo"];
    // The same words twice are two messages.
    for (const prompt of ["yes", "yes"]) {
      const sending = page.waitForRequest(/\/run$/);
      await copilotKit.send(page, prompt);
      assert.ok((await sending).postDataJSON().messages.length <= lines.length, "the page sent every message");
      prompts.push(prompt);
      lines.push(prompt, heard(...prompts));
      await stored.is(lines);
    }
    await stored.hasLeaves([lines.at(-1)]);
  });
}

for (const chat of [copilotKit, assistantUi]) {
  visit(chat, "two tabs stay live through kill -9 of the hub", { agentId: "pydantic-ai" }, async (first, { token }) => {
    const gate = agents.gate();
    const tabs = [first, await secondTab(first)];
    const cutOff = [gate.prompt, "Before the gate."];
    await chat.send(first, gate.prompt);
    for (const tab of tabs) await chat.shows(tab, cutOff);

    await hub.crashAndRestart(() => Promise.all(tabs.map((tab) => tab.getByText("Reconnecting").waitFor())));
    for (const tab of tabs) {
      await tab.getByRole("alert").filter({ hasText: "hub_restarted" }).first().waitFor();
      await tab.getByText("Reconnecting").waitFor({ state: "detached" });
    }
    await chat.send(tabs[1], "next");
    const lines = [...cutOff, "next", heard(gate.prompt, "next")];
    for (const tab of tabs) await eventually(async () => assert.deepEqual(await chat.conversation(tab), lines));
    await storedThread(first, token).is(lines);
  });
}
