// Messages and state, as the events of a valid stream build them.
//
// It has what views show, and leaves out the rest, such as metadata and encrypted values. So it is
// never sent to an agent. A message or a state that changes becomes a new object.
/** @import { AgUiEvent, Interrupt, Message, ToolCall, Transcript } from "../app/types.js" */
import { patched } from "./patch.js";

export class Conversation {
  /** @type {Message[]} */
  messages;
  /** @type {unknown} */
  state;
  /** @type {Interrupt[]} */
  interrupts;
  /** The calls that have been started a second time, and whose next arguments replace the earlier ones. */
  #restarted = new Set();

  /** @param {Partial<Transcript>} [start] */
  constructor({ messages = [], state = {}, interrupts = [] } = {}) {
    this.messages = messages;
    this.state = state;
    this.interrupts = interrupts;
  }

  /** @param {AgUiEvent} event */
  apply(event) {
    switch (event.type) {
      case "TEXT_MESSAGE_START":
      case "REASONING_MESSAGE_START":
        return this.#startMessage(event);
      case "TEXT_MESSAGE_CONTENT":
      case "REASONING_MESSAGE_CONTENT":
        return this.#change(event.messageId, ({ role, content }) =>
          role === "activity" ? {} : { content: (typeof content === "string" ? content : "") + event.delta },
        );
      case "TOOL_CALL_START":
        return this.#startCall(event);
      case "TOOL_CALL_ARGS": {
        const isAnew = this.#restarted.delete(event.toolCallId);
        return this.#changeCall(event.toolCallId, (call) => ({
          arguments: (isAnew ? "" : call.arguments) + event.delta,
        }));
      }
      case "TOOL_CALL_END":
        return void this.#restarted.delete(event.toolCallId);
      case "TOOL_CALL_RESULT":
        return this.#addResult(event);
      case "ACTIVITY_SNAPSHOT":
        return this.#setActivity(event);
      case "ACTIVITY_DELTA":
        return this.#change(event.messageId, ({ role, content }) =>
          role === "activity" ? { content: patched(content, event.patch), activityType: event.activityType } : {},
        );
      case "STATE_SNAPSHOT":
        return void (this.state = event.snapshot);
      case "STATE_DELTA":
        return void (this.state = patched(this.state, event.delta));
      case "MESSAGES_SNAPSHOT":
        return void (this.messages = reconciled(this.messages, event));
      case "RUN_STARTED":
        return this.#addMissing(event.input?.messages ?? []);
      case "RUN_FINISHED":
        return void (this.interrupts = event.outcome?.type === "interrupt" ? event.outcome.interrupts : []);
    }
  }

  /** @param {string} id */
  #indexOf(id) {
    return this.messages.findLastIndex((message) => message.id === id);
  }

  /** @param {string} id */
  #indexOfCaller(id) {
    return this.messages.findLastIndex(({ toolCalls }) => toolCalls?.some((call) => call.id === id));
  }

  /** @param {string} id @param {(message: Message) => Partial<Message>} changesOf */
  #change(id, changesOf) {
    const at = this.#indexOf(id);
    if (at >= 0) this.messages[at] = { ...this.messages[at], ...changesOf(this.messages[at]) };
  }

  /** @param {string} id @param {(call: ToolCall["function"]) => Partial<ToolCall["function"]>} changesOf */
  #changeCall(id, changesOf) {
    const at = this.#indexOfCaller(id);
    const toolCalls = this.messages[at]?.toolCalls?.map((call) =>
      call.id === id ? { ...call, function: { ...call.function, ...changesOf(call.function) } } : call,
    );
    if (toolCalls) this.messages[at] = { ...this.messages[at], toolCalls };
  }

  /** @param {Message[]} messages */
  #addMissing(messages) {
    const held = new Set(this.messages.map(({ id }) => id));
    for (const message of messages) if (!held.has(message.id)) this.messages.push(message);
  }

  /** @param {AgUiEvent} event */
  #startMessage({ type, messageId: id, role = "assistant", name, subagentRunId }) {
    if (this.#indexOf(id) >= 0) return;
    const author = type === "REASONING_MESSAGE_START" ? { role: "reasoning" } : { role, name };
    this.messages.push({ id, ...author, content: "", subagentRunId });
  }

  /** @param {AgUiEvent} event */
  #startCall({ toolCallId: id, toolCallName: name, parentMessageId, subagentRunId }) {
    if (this.#indexOfCaller(id) >= 0) {
      this.#restarted.add(id);
      return this.#changeCall(id, () => ({ name }));
    }
    const call = { id, type: "function", function: { name, arguments: "" } };
    const parent = parentMessageId ? this.messages[this.#indexOf(parentMessageId)] : undefined;
    if (parent?.role === "assistant") {
      return this.#change(parent.id, ({ toolCalls = [] }) => ({ toolCalls: [...toolCalls, call] }));
    }
    this.messages.push({ id: (!parent && parentMessageId) || id, role: "assistant", toolCalls: [call], subagentRunId });
  }

  /** A result goes after its call, and after the results and activities that follow that. @param {AgUiEvent} event */
  #addResult({ messageId: id, toolCallId, content, subagentRunId }) {
    const result = { id, role: "tool", toolCallId, content, subagentRunId };
    const known = this.messages.findLastIndex((message) => message.id === id && message.toolCallId === toolCallId);
    if (known >= 0) return void (this.messages[known] = result);
    let at = this.#indexOfCaller(toolCallId) + 1 || this.messages.length;
    while (["tool", "activity"].includes(this.messages[at]?.role)) at++;
    this.messages.splice(at, 0, result);
  }

  /** @param {AgUiEvent} event */
  #setActivity({ messageId: id, activityType, content, replace, subagentRunId }) {
    const activity = { id, role: "activity", activityType, content, subagentRunId };
    const at = this.#indexOf(id);
    if (at < 0) this.messages.push(activity);
    else if (replace !== false) this.messages[at] = activity;
  }
}

/**
 * Messages that a snapshot lists keep their places, those that it lacks go, and new ones come last.
 * Agents seldom store reasoning or activities, so a snapshot that has none leaves those alone.
 * @param {Message[]} held @param {AgUiEvent} snapshot
 */
function reconciled(held, snapshot) {
  /** @type {Map<string, Message>} */
  const listed = new Map(snapshot.messages.map((/** @type {Message} */ message) => [message.id, message]));
  const roles = new Set([...listed.values()].map(({ role }) => role));
  const listedTypes = snapshot.metadata?.["@ag-ui/client"]?.authoritativeActivityTypes;
  const survives = (/** @type {Message} */ { role, activityType }) => {
    if (role !== "activity" || listedTypes === undefined)
      return ["reasoning", "activity"].includes(role) && !roles.has(role);
    return listedTypes !== null && !(Array.isArray(listedTypes) && listedTypes.includes(activityType));
  };
  const kept = held.flatMap((message) => listed.get(message.id) ?? (survives(message) ? message : []));
  const keptIds = new Set(kept.map(({ id }) => id));
  return kept.concat(snapshot.messages.filter((/** @type {Message} */ { id }) => !keptIds.has(id)));
}
