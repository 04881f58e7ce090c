// An unmodified `HttpAgent` over a real connection.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { mock } from "node:test";
import { HttpAgent } from "@ag-ui/client";
import { TOKEN } from "./processes.mjs";

export const client = (url, { token = TOKEN, ...config } = {}) =>
  new HttpAgent({ url, headers: { Authorization: `Bearer ${token}` }, ...config });

/** A client whose run is the stream that a GET of `path` gives. */
export const viewer = (hub, path, config) => client(hub.url, { fetch: () => hub.request(path), ...config });

/** Runs `agent`, after adding a user's `prompt` if there is one. Gives the events. */
export async function run(agent, prompt, parameters) {
  if (prompt) agent.addMessage({ id: randomUUID(), role: "user", content: prompt });
  const events = [];
  await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
  assert.equal(events.at(-1).type, "RUN_FINISHED", JSON.stringify(events.at(-1)));
  return events;
}

/** Starts a `run`, and resolves once the agent's last message is `text`. `running` is the rest of it. */
export async function runUntil(text, agent, ...rest) {
  const reached = new Promise((resolve) => {
    agent.subscribe({ onMessagesChanged: ({ messages }) => void (messages.at(-1)?.content === text && resolve(true)) });
  });
  const running = run(agent, ...rest);
  assert.equal(await Promise.race([reached, running]), true, `the run ended before ${text}`);
  return { running };
}

/** Messages, state and interrupts, as plain JSON. */
export const held = ({ messages, state, pendingInterrupts }) =>
  JSON.parse(JSON.stringify({ messages, state, interrupts: pendingInterrupts }));

/** Gives a check that the client, which warns of what it has to skip, has not done so. */
export function watchWarnings() {
  const { mock: warn } = mock.method(console, "warn", () => {});
  return () => {
    const warnings = warn.calls.map((call) => call.arguments.join(" "));
    warn.resetCalls();
    assert.deepEqual(warnings, []);
  };
}

/** Asserts that the hub mended and flagged nothing on the agent's thread, and stored what the agent holds. */
export async function assertKeptAsSent(hub, agent) {
  const { runs } = await hub.json(`/v1/runs?threadId=${agent.threadId}`);
  assert.ok(runs.length > 0);
  for (const { id } of runs) {
    assert.deepEqual((await hub.json(`/v1/threads/${agent.threadId}/runs/${id}`)).findings, []);
  }
  const { messages, state, interrupts } = await hub.json(`/v1/threads/${agent.threadId}`);
  assert.deepEqual({ messages, state, interrupts }, held(agent));
}
