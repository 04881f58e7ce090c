// Lets the user stand in for the frontend's tools.
/** @import { Message, ToolCall } from "../app/types.js" */
import { newId } from "../model/values.js";
import { h } from "./dom.js";
import { messageOf, problemLine } from "./notices.js";
import { field } from "./parts.js";
import { guarded } from "./pointer.js";

/** The calls since the user last spoke that have no result. @param {Message[]} messages */
export function unansweredCalls(messages) {
  const turn = messages.slice(messages.findLastIndex(({ role }) => role === "user") + 1);
  const answered = new Set(turn.map(({ toolCallId }) => toolCallId));
  return turn.flatMap(({ toolCalls }) => toolCalls ?? []).filter(({ id }) => !answered.has(id));
}

/** @param {ToolCall[]} calls @param {(results: Message[]) => Promise<unknown>} send */
export function resultForm(calls, send) {
  const inputs = calls.map(() => h("input", { value: "ok", dir: "auto" }));
  const problem = problemLine();
  const all = h(
    "fieldset",
    "stack",
    h("p", "muted", "The agent left this for the frontend to run. Answer in its place."),
    calls.map((call, index) => field(`Result of ${call.function.name}`, inputs[index])),
    h("div", "", guarded(`answer ${calls.map(({ id }) => id)}`, h("button", "button primary", "Send the result"))),
    problem,
  );
  function submit(/** @type {Event} */ event) {
    event.preventDefault();
    all.disabled = true;
    send(
      calls.map(({ id }, index) => ({ id: newId(), role: "tool", toolCallId: id, content: inputs[index].value })),
    ).catch((error) => {
      problem.textContent = messageOf(error);
      all.disabled = false;
    });
  }
  return h("form", { class: "panel padded", onsubmit: submit }, all);
}
