// The examples' sites, the hub on another origin, the agents and Chromium, and a visit to one of the sites.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { launchChromium } from "../lib/chromium.mjs";
import { DEADLINE, startAgents, startHub } from "../lib/processes.mjs";
import { JWT_SECRET, jwtFor, startSite } from "../lib/site.mjs";
import { eventually as within } from "../lib/waiting.mjs";
import { startModel } from "./llm-agent.mjs";

const EXAMPLE_AGENT = fileURLToPath(new URL("../../../examples/copilotkit/agent.js", import.meta.url));

/** With `FULL`, photos have their real size. Otherwise they are 40 times smaller, and so are the hub's limits. */
export const IS_FULL = Boolean(process.env.FULL);
export const PHOTO_SIDE = IS_FULL ? 1000 : 160;
const LIMITS = IS_FULL ? "" : "[limits]\nmax_event_bytes = 262144\nmax_state_bytes = 209715";
const TIMEOUT_MS = DEADLINE.timeout * (IS_FULL ? 8 : 1);
const PATIENCE_MS = TIMEOUT_MS / 3;

export let agents, hub;
let browser, model;
const sites = {};

before(async () => {
  for (const example of ["copilotkit", "assistant-ui"]) sites[example] = await startSite(example);
  [agents, browser, model] = await Promise.all([startAgents(), launchChromium(), startModel()]);
  hub = await startHub({
    args: ["--", process.execPath, EXAMPLE_AGENT],
    config: [
      `cors_origins = ${JSON.stringify(Object.values(sites).map(({ url }) => url))}`,
      LIMITS,
      `[tenants.acme.jwt]\nsecret = "${JWT_SECRET}"`,
      model.table,
      agents.table("pydantic-ai"),
      `${agents.table("langgraph")}thread_per_branch = true`,
    ].join("\n"),
  });
}, DEADLINE);
after(() => {
  const servers = [hub, agents, model, ...Object.values(sites)];
  return Promise.all([browser?.close(), ...servers.map((server) => server?.stop())]);
});

/** Saves the view, if `SCREENSHOTS` names a directory. */
export async function screenshot(page, name) {
  const { SCREENSHOTS } = process.env;
  if (SCREENSHOTS) await page.screenshot({ path: join(SCREENSHOTS, `${name.replace(/\W+/g, "-")}.png`) });
}

/**
 * A test in which a new user opens the page of `chat`'s example. It also fails if the page throws, or
 * asks for anything outside the two origins. One that is `onlyInFull` is otherwise skipped.
 */
export function visit(chat, title, { token, onlyInFull, ...settings }, act) {
  const name = `${chat.example}: ${title}`;
  test(name, { timeout: TIMEOUT_MS, skip: onlyInFull && !IS_FULL && "set FULL=1" }, async () => {
    token ??= jwtFor(randomUUID());
    const site = sites[chat.example];
    const config = { tokenUrl: "/token", ...chat.config(hub.url, settings) };
    const cookies = { config: encodeURIComponent(JSON.stringify(config)), token };
    const context = await browser.newContext({ viewport: { width: 1100, height: 700 } });
    context.setDefaultTimeout(PATIENCE_MS);
    await context.addCookies(Object.entries(cookies).map(([name, value]) => ({ name, value, url: site.url })));
    const [requests, thrown] = [[], []];
    context.on("request", (request) => requests.push(request.url()));
    context.on("weberror", (error) => thrown.push(error.error().message));
    const page = await context.newPage();
    try {
      await page.goto(site.url);
      await page.waitForURL(/thread=/);
      await act(page, { token, requests });
      assert.deepEqual(thrown, []);
      assert.deepEqual(new Set(requests.map((url) => new URL(url).origin)), new Set([site.url, hub.url]));
    } finally {
      await screenshot(page, name);
      await context.close();
    }
  });
}

export const threadOf = (page) => new URL(page.url()).searchParams.get("thread");

/** `prepare` gets the new tab before it loads. */
export async function secondTab(page, prepare) {
  const tab = await page.context().newPage();
  await prepare?.(tab);
  await tab.goto(page.url());
  return tab;
}

/** Repeats `check` until it throws no more, for what the hub or a page does a moment later. */
export const eventually = (check) => within(check, PATIENCE_MS);
