// One run through the hub, with no client library.
import assert from "node:assert/strict";

/** Posts `body` to `path`. Gives the run's trace id, its text and its last event. */
export async function turn(hub, path, body, headers) {
  const response = await hub.request(path, { method: "POST", body, headers });
  assert.equal(response.status, 200);
  const events = [...(await response.text()).matchAll(/^data: (.*)$/gm)].map(([, json]) => JSON.parse(json));
  const text = events.map(({ type, delta }) => (type === "TEXT_MESSAGE_CONTENT" ? delta : "")).join("");
  return { traceId: events[0].metadata.traceId, text, last: events.at(-1) };
}

/** The input in which a user says `content`. */
export const saying = (content) => ({ messages: [{ role: "user", content }] });
