// A hub with agents and a browser for a file's tests, and a signed-in page for each test.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { delimiter, join } from "node:path";
import { json } from "node:stream/consumers";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { expect as hasty, firefox } from "@playwright/test";
import { launchChromium } from "../../interop/lib/chromium.mjs";
import { DEADLINE, TOKEN, startHub } from "../../interop/lib/processes.mjs";
import { puppet } from "../agents/puppet.mjs";

export { TOKEN };
export const expect = hasty.configure({ timeout: DEADLINE.timeout / 3 });

const program = (name) =>
  JSON.stringify([process.execPath, fileURLToPath(new URL(`../agents/${name}`, import.meta.url))]);

/** Starts the system's own Firefox, which Playwright drives over WebDriver BiDi. */
export function launchFirefox() {
  const names = ["firefox", "firefox-esr"];
  const onPath = process.env.PATH.split(delimiter).flatMap((directory) => names.map((name) => join(directory, name)));
  const executablePath = process.env.FIREFOX ?? onPath.find(existsSync);
  assert.ok(executablePath, "put firefox on PATH, or set FIREFOX to the browser's path");
  return firefox.launch({ channel: "moz-firefox", executablePath });
}

/** Serves `handle` on a free loopback port. */
export async function listen(handle) {
  const server = createServer(handle).listen(0, "127.0.0.1");
  await once(server, "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, stop: () => server.close().closeAllConnections() };
}

/** Answers with these values as server-sent events. */
export function stream(response, values) {
  response.writeHead(200, { "Content-Type": "text/event-stream" });
  response.end(
    values.map((value) => `data: ${typeof value === "string" ? value : JSON.stringify(value)}\n\n`).join(""),
  );
}

/** A model that asks for two forecasts, and then sums them up. */
async function model(request, response) {
  const call = (city, index) => ({
    index,
    id: `call-${city}`,
    function: { name: "forecast", arguments: JSON.stringify({ city }) },
  });
  const hasAsked = (await json(request)).messages.at(-1).role === "tool";
  const delta = hasAsked
    ? { content: "Sleet in Oslo. Atlantis has no station." }
    : { tool_calls: ["Oslo", "Atlantis"].map(call) };
  stream(response, [{ choices: [{ delta, finish_reason: hasAsked ? "stop" : "tool_calls" }] }, "[DONE]"]);
}

/** A hub with the demo agents, `planner`, `puppet`, and `weather`, which has a model and an MCP server. */
export async function startFullHub({ config = "", pace = 0.02 } = {}) {
  const provider = await listen(model);
  const { handle, inputs } = puppet();
  const upstream = await listen(handle);
  const hub = await startHub({
    args: ["--demo"],
    config: `${config}
      [agents.planner]
      kind = "stdio"
      description = "Plans a trip, and asks before it books"
      command = ${program("planner.mjs")}
      env = { PACE = "${pace}" }
      [agents.puppet]
      kind = "upstream"
      url = "${upstream.url}"
      [agents.weather]
      kind = "llm"
      model = "scripted"
      base_url = "${provider.url}/v1"
      mcp.stations.command = ${program("mcp-server.mjs")}`,
  });
  return {
    ...withRuns(hub),
    puppetInputs: inputs,
    stop: () => Promise.all([hub.stop(), provider.stop(), upstream.stop()]),
  };
}

/** `hub`, with ways to make runs. Each gives the run's place in the console. */
export function withRuns(hub) {
  async function placeOf(response) {
    const body = await response.text();
    assert.ok(response.ok, body);
    return response.headers.get("content-location").replace("/v1/", "");
  }
  const inProject = (project) => (project ? `?project=${encodeURIComponent(project)}` : "");
  return {
    ...hub,
    async run(agent, content, { token, project, headers, ...input } = {}) {
      const body = { protocolVersion: "1.0", messages: [{ role: "user", content }], ...input };
      return placeOf(
        await hub.request(`/agents/${agent}${inProject(project)}`, { method: "POST", token, headers, body }),
      );
    },
    async publish(body, { token, project, headers, threadId = randomUUID(), runId = "r" } = {}) {
      const path = `/v1/threads/${encodeURIComponent(threadId)}/runs/${encodeURIComponent(runId)}/events${inProject(project)}`;
      return placeOf(await hub.request(path, { method: "POST", token, headers, body }));
    },
  };
}

export async function signIn(page, hub, token = TOKEN) {
  await page.goto(`${hub.url}/console`);
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("navigation", { name: "Pages" }).waitFor();
}

/**
 * Call it once in a file. Gives a function that declares a test, whose page is signed in to a tenant
 * of its own. The test also fails if the page throws, breaks its policy, or asks for anything elsewhere.
 */
export function stage({ launch = launchChromium, ...options } = {}) {
  let hub, browser;
  before(async () => ([hub, browser] = await Promise.all([startFullHub(options), launch()])), DEADLINE);
  after(() => Promise.all([hub?.stop(), browser?.close()]));

  return (name, act) =>
    test(name, DEADLINE, async (t) => {
      const tenant = randomUUID();
      await hub.json(`/v1/tenants/${tenant}`, { method: "PUT", body: { maxConcurrentRuns: 5 } });
      const scopes = ["run", "read", "publish", "admin"];
      const { token, id: tokenId } = await hub.json("/v1/tokens", { method: "POST", body: { tenant, scopes } });
      const context = await browser.newContext({ viewport: { width: 1280, height: 720 }, reducedMotion: "reduce" });
      t.after(() => context.close());
      context.setDefaultTimeout(DEADLINE.timeout / 3);
      const faults = [];
      async function newWindow() {
        const page = await context.newPage();
        page.on("pageerror", (error) => faults.push(error.stack));
        page.on(
          "response",
          (response) =>
            /^(data:|blob:)/.test(response.url()) ||
            response.url().startsWith(`${hub.url}/`) ||
            faults.push(response.url()),
        );
        page.on(
          "console",
          (message) => /Content.Security.Policy|Trusted/.test(message.text()) && faults.push(message.text()),
        );
        return page;
      }
      const page = await newWindow();
      const open = (place, window = page) => window.goto(`${hub.url}/console#/${place}`).then(() => window);
      await signIn(page, hub, token);
      await act({
        t,
        hub,
        page,
        token,
        tokenId,
        faults,
        tenant,
        /** What the agent `puppet` has been given on a thread. It knows the thread by another id. */
        async inputsOn(threadId) {
          const { runs } = await hub.json(`/v1/runs?threadId=${threadId}`, { token });
          return hub.puppetInputs.filter((input) => runs.some(({ runId }) => runId === input.runId));
        },
        open,
        /** Signs in with another credential. */
        async become(credential) {
          await page.getByRole("button", { name: "Sign out" }).click();
          await page.getByRole("heading", { name: "Sign in to runbus" }).waitFor();
          await signIn(page, hub, credential);
        },
        /** Opens a place as the operator does who looks into this test's tenant. */
        lookInto: (place) => page.goto(`${hub.url}/console?tenant=${tenant}#/${place}`),
        openWindow: async (place) => open(place, await newWindow()),
        run: (agent, content, more) => hub.run(agent, content, { token, ...more }),
        publish: (items, more) => hub.publish(items, { token, ...more }),
      });
      assert.deepEqual(faults, []);
    });
}
