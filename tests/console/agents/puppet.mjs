// An upstream agent that does what a test tells it to, and keeps its inputs.
import { json } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";

/** What it does for a message that names one of these. */
const SCRIPTS = {
  "Talk on": [
    { hook: "tool_call", name: "lookup", args: { q: 1 } },
    { hook: "tool_result", content: "Found" },
    { talk: true },
  ],
  Crash: [
    { hook: "text", delta: "Half of an" },
    { hook: "error", message: "Out of tea" },
  ],
};

/**
 * Its script is `forwardedProps.script`, unless the input answers something. A step is an event, a hook,
 * `{pause: milliseconds}`, or `{talk: true}`, which says numbered words until the run is stopped.
 */
export function puppet() {
  const inputs = [];
  async function handle(request, response) {
    const input = await json(request);
    const { threadId, runId, messages, resume, forwardedProps } = input;
    const said = messages.at(-1)?.content;
    const send = (item) => response.write(`data: ${JSON.stringify(item)}\n\n`);
    const echo = [
      { hook: "text", delta: `Heard ${inputs.filter((one) => one.threadId === threadId).length + 1}` },
      { hook: "done" },
    ];
    const isAnswer = resume?.length || forwardedProps.command;
    inputs.push(input);
    response.writeHead(200, { "Content-Type": "text/event-stream" });
    send({ type: "RUN_STARTED", threadId, runId });
    for (const step of (!isAnswer && (SCRIPTS[said] ?? forwardedProps.script)) || echo) {
      if (step.pause) await setTimeout(step.pause);
      else if (!step.talk) send(step.type === "RUN_FINISHED" ? { ...step, threadId, runId } : step);
      for (let word = 1; step.talk && !response.destroyed; word++) {
        send({ hook: "text", delta: `w${word} ` });
        await setTimeout(80);
      }
    }
    response.end();
  }
  return { handle, inputs };
}
