// A hub, Chromium and the built app for a file's tests, and a thread and an agent for each test.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before } from "node:test";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { preview } from "vite";
import { launchChromium } from "../../../../tests/interop/lib/chromium.mjs";
import { DEADLINE, startHub, TOKEN } from "../../../../tests/interop/lib/processes.mjs";
import { JWT_SECRET } from "../../../../tests/interop/lib/site.mjs";
import { startAgent } from "./agents.mjs";

export { DEADLINE, TOKEN };

/** Asks until `ask` gives something. */
export async function until(ask) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await setTimeout(25)) {
    const answer = await ask();
    if (answer) return answer;
  }
  assert.fail(`this never came true: ${ask}`);
}

/** A hub that mends nothing, so that whatever it takes was valid as it was sent. */
export async function startStrictHub(more = "") {
  const tenant = `[tenants.acme]\njwt = { secret = "${JWT_SECRET}" }`;
  return startHub({ config: `cors_origins = "*"\n[publish]\nvalidation = "strict"\n${tenant}\n${more}` });
}

/** Call this once in a file. It returns the function that sets up each test. */
export function fixtures() {
  let sharedHub, browser, site;
  before(async () => {
    const root = fileURLToPath(new URL("../app", import.meta.url));
    const serving = preview({ root, logLevel: "silent", preview: { host: "127.0.0.1", port: 0 } });
    [sharedHub, browser, site] = await Promise.all([startStrictHub(), launchChromium(), serving]);
  });
  after(() => Promise.all([sharedHub.stop(), browser.close(), site.close()]));

  /** With `config`, the test has a hub of its own. */
  return async (t, config) => {
    const context = await browser.newContext({ viewport: { width: 640, height: 400 } });
    const uncaught = [];
    context.on("weberror", (error) => uncaught.push(error.error()));
    const hub = config === undefined ? sharedHub : await startStrictHub(config);
    const [agent, threadId] = [await startAgent(t), `a/thread ${randomUUID()}`];
    t.after(async () => {
      await context.close();
      if (hub !== sharedHub) await hub.stop();
      assert.deepEqual(uncaught, []);
    });
    return { hub, agent, context, threadId, ...inHub(hub, threadId), open };

    async function open(options, page) {
      page ??= await context.newPage();
      const config = { options: { hub: hub.url, token: TOKEN, ...options }, agentUrl: agent.url, threadId };
      await page.goto(
        `${site.resolvedUrls.local[0]}?config=${encodeURIComponent(JSON.stringify(config))}#secret-in-hash`,
      );
      const tab = tabOf(page, agent);
      await tab.ready();
      return tab;
    }
  };
}

function inHub(hub, threadId) {
  const path = `/v1/threads/${encodeURIComponent(threadId)}`;
  /** Oldest first. */
  const runs = async () =>
    (await hub.json(`/v1/runs?limit=1000&threadId=${encodeURIComponent(threadId)}`)).runs.reverse();
  return {
    path,
    runs,
    thread: () => hub.json(path),
    /** Each run's status, or for one that failed its code. */
    endings: async () => (await runs()).map(({ status, error }) => error?.code ?? status),
    /** Waits until the hub has `count` events of the newest run. */
    hubHas: (count) => until(async () => (await runs()).at(-1)?.lastSeq >= count),
    async log({ id }) {
      const events = [];
      for (let after = 0; after !== null;) {
        const page = await hub.json(`${path}/runs/${id}/log?limit=10000&after=${after}`);
        events.push(...page.events.map(({ event }) => event));
        after = page.nextAfter;
      }
      return events;
    },
  };
}

function tabOf(page, agent) {
  const inPage = (work, argument) => page.evaluate(work, argument);
  const tab = {
    page,
    ready: () => until(() => inPage(() => globalThis.app?.agent.subscribers.length > 0)),
    /** Says something, and gives the agent's side of the run. */
    async ask(content, parameters) {
      await inPage(
        ([content, parameters]) => {
          if (content) app.agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
          app.running = app.agent.runAgent(parameters).then(
            () => "resolved",
            () => "rejected",
          );
        },
        [content, parameters],
      );
      return agent.next();
    },
    /** Has a whole run, in which the agent sends `events`. */
    async exchange(content, events, parameters) {
      const run = await tab.ask(content, parameters);
      run.start(events);
      run.finish();
      assert.equal(await tab.ended(), "resolved");
    },
    ended: () => inPage(() => app.running),
    shows: (content) => until(() => inPage((content) => app.agent.messages.at(-1)?.content === content, content)),
    flushed: () => until(() => inPage(() => app.recorder.flush())),
    errors: () => inPage(() => [...new Set(app.errors)]),
    held: () =>
      inPage(() => ({ messages: app.agent.messages, state: app.agent.state, interrupts: app.agent.pendingInterrupts })),
    list: () => inPage(() => app.recorder.list()),
    /** The runs of all local recordings, oldest first. */
    async localRuns() {
      const load = async () =>
        JSON.stringify(await Promise.all((await app.recorder.list()).map(({ id }) => app.recorder.load(id))));
      return JSON.parse(await inPage(load))
        .reverse()
        .flatMap(({ runs }) => runs);
    },
    async reload() {
      await page.reload();
      await tab.ready();
    },
  };
  return tab;
}

export const deltasOf = (events) =>
  events.filter(({ type }) => type === "TEXT_MESSAGE_CONTENT").map(({ delta }) => delta);

export const heldBy = ({ messages, state, interrupts }) => ({ messages, state, interrupts });
