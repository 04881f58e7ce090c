// What docs/production.md promises, on a hub and an agent that are set up as it says.
import assert from "node:assert/strict";
import { buffer } from "node:stream/consumers";
import { after, before, test } from "node:test";
import { client, run, runUntil } from "./lib/clients.mjs";
import { deploy } from "./lib/deployment.mjs";
import { snippet } from "./lib/manual.mjs";
import { HANGING, TOKENS } from "./lib/openai.mjs";
import { DEADLINE } from "./lib/processes.mjs";
import { startServer } from "./lib/servers.mjs";

const ORIGIN = "http://localhost:5173";
const ROUTES = "/copilotkit/agent/support";

const exportedSpans = [];
let collector, deployment, hub;

before(async () => {
  collector = await startServer(async (request, response) => {
    exportedSpans.push(await buffer(request));
    response.end();
  });
  deployment = await deploy({ collectorUrl: collector.url, origin: ORIGIN });
  ({ hub } = deployment);
}, DEADLINE);
after(() => Promise.all([collector?.stop(), deployment?.stop()]));

/** The number that the page's config gives each user as `key`. */
function limitOf(key) {
  const [, table] = snippet("production", "toml").split(".each_user]");
  return Number(new RegExp(`^${key} = (\\S+)`, "m").exec(table)[1].replaceAll("_", ""));
}

const chatOf = (user, threadId) => client(`${hub.url}${ROUTES}/run`, { token: deployment.jwtFor(user), threadId });
const textsOf = ({ messages }) => messages.map(({ content }) => content);

/** What a reloaded page has. */
async function reloaded(user, { threadId }) {
  const chat = client(`${hub.url}${ROUTES}/connect`, { token: deployment.jwtFor(user), threadId });
  await run(chat);
  chat.url = `${hub.url}${ROUTES}/run`;
  return chat;
}

/** The status and the code with which the hub refuses a message. A page must be able to read them. */
async function refusalOf(token, threadId) {
  const body = { threadId, messages: [{ id: "m", role: "user", content: "Hello" }] };
  const response = await hub.request(`${ROUTES}/run`, { method: "POST", token, body, headers: { Origin: ORIGIN } });
  assert.equal(response.headers.get("Access-Control-Allow-Origin"), ORIGIN);
  return response.ok ? "none" : `${response.status} ${(await response.json()).error.code}`;
}

test("two users chat apart, and the usage command shows each one's tokens", DEADLINE, async () => {
  const [ada, bob] = ["auth0|ada", "auth0|bob"].map((user) => chatOf(user));
  await Promise.all([run(ada, "one"), run(bob, "uno")]);
  await run(ada, "two");
  assert.deepEqual(textsOf(ada), ["one", "I have heard: one", "two", "I have heard: one, two"]);
  assert.deepEqual(textsOf(await reloaded("auth0|bob", bob)), ["uno", "I have heard: uno"]);
  assert.equal(await refusalOf(deployment.jwtFor("auth0|bob"), ada.threadId), "404 unknown_thread");

  const { rows } = JSON.parse(await deployment.execute("/v1/usage"));
  assert.deepEqual(
    rows.map(({ user, runs, unknownRuns, totalTokens }) => [user, runs, unknownRuns, totalTokens]),
    [["auth0|ada", 2, 0, 2 * TOKENS.totalTokens], ["auth0|bob", 1, 0, TOKENS.totalTokens]],
  );
});

test("a JWT that the provider made for another service is refused", DEADLINE, async () => {
  assert.match(await refusalOf(deployment.jwtFor("auth0|ada", { aud: "https://shop.acme.example" })), /^401 /);
});

test("a user who has spent the day's tokens is refused, and others are not", DEADLINE, async () => {
  const chat = chatOf("spender");
  await run(chat, `spend ${limitOf("max_tokens_per_day") - TOKENS.outputTokens - 1}`);
  await run(chat, "one token is left");
  assert.equal(await refusalOf(deployment.jwtFor("spender")), "429 out_of_tokens");
  await run(chatOf("saver"), "Hello");
});

test("a user with too many runs is refused until they stop one", DEADLINE, async () => {
  const token = deployment.jwtFor("hasty");
  const chats = Array.from({ length: limitOf("max_concurrent_runs") }, () => chatOf("hasty"));
  const runs = await Promise.all(chats.map((chat) => runUntil(HANGING, chat, "hang")));
  assert.equal(await refusalOf(token), "429 too_many_runs");
  for (const { threadId } of chats) await hub.json(`${ROUTES}/stop/${threadId}`, { method: "POST", token });
  await Promise.all(runs.map(({ running }) => running));
  await run(chatOf("hasty"), "Hello");
});

test("the backup restores the threads, the agent's memory and the usage, and no span is lost", DEADLINE, async () => {
  const chat = chatOf("restorer");
  await run(chat, "kept");
  const usage = await deployment.execute("/v1/usage");
  await deployment.execute("runbus backup");
  const [started] = await run(chat, "lost");
  await deployment.restart(() => deployment.execute("cp -a"));
  assert.ok(Buffer.concat(exportedSpans).includes(started.metadata.traceId, "hex"));

  assert.equal(await deployment.execute("/v1/usage"), usage);
  const restored = await reloaded("restorer", chat);
  await run(restored, "next");
  assert.deepEqual(textsOf(restored), ["kept", "I have heard: kept", "next", "I have heard: kept, next"]);
});
