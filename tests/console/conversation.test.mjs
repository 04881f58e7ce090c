// The console builds messages and state from events just as the hub does.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Conversation } from "../../runtime/server/console/model/conversation.js";
import { DEADLINE, startHub } from "../interop/lib/processes.mjs";

const SEEDS = 150;
const STEPS = 40;

let hub;
before(async () => (hub = await startHub({})), DEADLINE);
after(() => hub?.stop());

/** Any events, in any order. The hub makes a valid stream of them. */
function anyEvents(seed) {
  let state = seed;
  const below = (count) => ((state = (Math.imul(state, 1103515245) + 12345) >>> 0) >>> 8) % count;
  const pick = (...values) => values[below(values.length)];
  const path = () => pick("/a", "/b", "/list/0", "/list/-", "/list/5", "/a/b", "/list");
  const operation = () => ({
    op: pick("add", "replace", "remove", "move", "copy", "test"),
    path: path(),
    from: path(),
    value: pick(1, {}, [2]),
  });
  const call = (id) => [
    { type: "TOOL_CALL_START", toolCallId: id, toolCallName: "f", parentMessageId: pick(undefined, "m0", "m1", "new") },
    { type: "TOOL_CALL_ARGS", toolCallId: id, delta: "{}" },
    { type: "TOOL_CALL_END", toolCallId: id },
  ];
  const makers = [
    () => ({ type: "TEXT_MESSAGE_CONTENT", messageId: `m${below(3)}`, delta: `${below(9)}` }),
    () => ({ type: "TEXT_MESSAGE_END", messageId: `m${below(3)}` }),
    () => ({ type: "REASONING_MESSAGE_CONTENT", messageId: `r${below(2)}`, delta: "hm" }),
    () => call(`c${below(4)}`),
    () => ({ type: "TOOL_CALL_RESULT", toolCallId: `c${below(4)}`, messageId: `result${below(1000)}`, content: "ok" }),
    () => ({
      type: "ACTIVITY_SNAPSHOT",
      messageId: `a${below(2)}`,
      activityType: "plan",
      content: { list: [1] },
      replace: pick(true, false),
    }),
    () => ({ type: "ACTIVITY_DELTA", messageId: `a${below(2)}`, activityType: "plan", patch: [operation()] }),
    () => ({ type: "STATE_SNAPSHOT", snapshot: { a: {}, list: [below(9)] } }),
    () => ({ type: "STATE_DELTA", delta: [operation()] }),
    () => ({ type: "STATE_DELTA", delta: [operation(), operation()] }),
    () => ({
      type: "MESSAGES_SNAPSHOT",
      messages: [
        { id: "u", role: "user", content: "Hi" },
        { id: `m${below(3)}`, role: "assistant", content: "Kept" },
      ],
    }),
  ];
  return Array.from({ length: STEPS }, () => pick(...makers)()).flat();
}

const shown = ({ messages, state }) => JSON.parse(JSON.stringify({ messages, state }));

test("any stream gives the hub's messages and state", DEADLINE, async () => {
  for (let seed = 1; seed <= SEEDS; seed++) {
    const run = `/v1/threads/t${seed}/runs/r`;
    await hub.json(`${run}/events`, { method: "POST", body: [...anyEvents(seed), { hook: "done" }] });
    const conversation = new Conversation();
    for (const { event } of (await hub.json(`${run}/log`)).events) conversation.apply(event);
    assert.deepEqual(shown(conversation), shown(await hub.json(`${run}/snapshot`)), `seed ${seed}`);
  }
});
