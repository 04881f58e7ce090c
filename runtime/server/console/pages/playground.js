// A chat with any agent, as a frontend would hold it.
/** @import { Context } from "../app/main.js" */
/** @import { Approval, Input, Message, Transcript } from "../app/types.js" */
/** @import { Reply } from "../model/approvals.js" */
/** @import { ThreadState } from "../model/thread.js" */
/** @import { Draft } from "../ui/composer.js" */
import { read, readInput, request, runPath, startRun, threadPath } from "../app/api.js";
import { mayChat } from "../app/permissions.js";
import { link, saveInUrl } from "../app/routes.js";
import { withReply } from "../model/approvals.js";
import { isActive, watchThread } from "../model/thread.js";
import { newId, textOf } from "../model/values.js";
import { agentPicker } from "../ui/agent-picker.js";
import { answerForm } from "../ui/answer-form.js";
import { mediaIn } from "../ui/attachments.js";
import { branchPicker } from "../ui/branch-picker.js";
import { composer } from "../ui/composer.js";
import { confirmed, showDialog } from "../ui/dialog.js";
import { h, fillIfChanged, showOnly } from "../ui/dom.js";
import { agentName, button, empty, field, iconButton, pageHeader } from "../ui/parts.js";
import { playgroundAside } from "../ui/playground-aside.js";
import { drawing, guarded } from "../ui/pointer.js";
import { resultForm, unansweredCalls } from "../ui/result-form.js";
import { threadChat } from "../ui/thread-chat.js";

/** @typedef {Transcript & {customInterrupts?: unknown[]}} StoredThread */

/** @param {Draft} draft */
const contentOf = ({ text, parts }) => (parts.length ? [...(text ? [{ type: "text", text }] : []), ...parts] : text);

function watchingOnly() {
  const advice = ["Sign in with a token that has the scope ", h("code", "", "run"), " to chat with an agent."];
  return h(
    "div",
    "page",
    pageHeader("Playground"),
    h("div", "page-body", empty("flask", "This session can only watch", advice)),
  );
}

const mayDecline = () =>
  confirmed(
    "Decline the request?",
    h("p", "muted", "The agent is waiting for an answer. If you send a message instead, its request is declined."),
    "Decline and send",
  );

/** The conversation up to a message of the user's, with `changes` to that.
 * @param {Message[]} messages @param {string} id @param {Partial<Message>} changes */
function upTo(messages, id, changes) {
  const at = messages.findIndex((message) => message.id === id);
  if (at < 0) throw new Error("that message is no longer on the current branch");
  return [...messages.slice(0, at), { ...messages[at], ...changes }];
}

/** @param {Context} context */
export function playgroundPage(context) {
  const { identity, feed, query, signal } = context;
  context.setTitle("Playground");
  if (!mayChat(identity)) return watchingOnly();

  const threadId = query.get("thread") ?? newId();
  let isStored = query.has("thread");
  /** @type {ThreadState | undefined} */
  let current;
  /** While a run is being started, the id of the one before it. @type {string | undefined} */
  let startingAfter;
  /** Nothing is sent until the agents, and the thread with its agent and its tools, have been read. */
  const loading = /** @type {PromiseWithResolvers<void>} */ (Promise.withResolvers());
  const newestId = () => current?.runs.at(-1)?.id ?? "";
  const liveRun = () => current?.runs.find(isActive);

  const draw = drawing(() => {
    const agent = picker.agent();
    const other = branches.other();
    const whileLive = agent?.steerable ? "steering" : "waiting";
    writer.show(startingAfter === newestId() ? "starting" : liveRun() ? whileLive : other ? "elsewhere" : "ready");
    if (current) {
      showOnly(stage, conversation.element);
      conversation.show(current, other);
      aside.show(current);
    } else if (!isStored) {
      const about = agent?.description || "Write a message below. Every run is recorded, to replay and debug.";
      fillIfChanged(stage, agent, () =>
        agent
          ? empty("flask", `Chat with ${agent.name}`, about)
          : empty("flask", "No agent to chat with", "This session may run none. Ask the hub's operator for one."),
      );
    }
  }, signal);
  const stage = h("div", "stage");
  const picker = agentPicker(identity, draw);
  const branches = branchPicker(context, threadId, draw);
  const aside = playgroundAside(branches.element);
  const conversation = threadChat(prompt, messageActions);
  const writer = composer({ send, stop });

  /**
   * Starts a run from the thread as the hub has it now. Says whether it has.
   * @param {(thread: StoredThread) => Promise<Input | undefined> | Input} inputFor
   */
  async function run(inputFor) {
    startingAfter = newestId();
    draw();
    let isStarted = false;
    try {
      await loading.promise;
      startingAfter = newestId();
      const target = picker.target();
      const more = aside.moreInput();
      const thread = isStored ? await read(threadPath(threadId), { signal }) : { messages: [], interrupts: [] };
      const input = await inputFor(thread);
      if (!input) return false;
      feed.keepAlive(await startRun(target, threadId, { state: thread.state, ...more, ...input }));
      isStarted = true;
    } finally {
      if (!isStarted) startingAfter = undefined;
      draw();
    }
    if (signal.aborted) return true;
    saveInUrl({ thread: threadId });
    if (!isStored) watch();
    writer.focus();
    return true;
  }

  /** @param {Draft} draft */
  async function send(draft) {
    await loading.promise;
    const active = liveRun();
    if (active && draft.parts.length) throw new Error("a message that steers can have only text");
    if (active)
      return Boolean(await request(`${runPath(active)}/steer`, { method: "POST", json: { content: draft.text } }));
    return run(async ({ messages, interrupts, customInterrupts }) => {
      if ((interrupts.length || customInterrupts?.length) && !(await mayDecline())) return undefined;
      // AG-UI wants every interrupt answered.
      const resume = interrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" }));
      const said = { id: newId(), role: "user", content: contentOf(draft) };
      return { messages: [...messages, said], resume: resume.length ? resume : undefined };
    });
  }

  async function stop() {
    const active = liveRun();
    if (active) await request(`${runPath(active)}/cancel`, { method: "POST" });
  }

  /** @param {Approval} approval @param {Reply} reply */
  function answer({ agent }, reply) {
    if (agent && agent !== picker.value())
      throw new Error(`pick the agent that asked, ${agentName(agent)}, to answer this`);
    return run(({ messages }) => withReply({ ...aside.moreInput(), messages }, reply));
  }

  /** @param {ThreadState} state */
  function prompt({ approvals, messages, runs }) {
    const form = (/** @type {Approval} */ approval) =>
      h(
        "div",
        "panel padded approval pending",
        answerForm(approval, feed, async (reply) => answer(approval, reply)),
      );
    if (approvals.length) return approvals.map(form);
    const open = runs.at(-1)?.status === "finished" && runs.at(-1)?.endedAt ? unansweredCalls(messages) : [];
    return (
      open.length > 0 &&
      resultForm(open, (results) => run((thread) => ({ messages: [...thread.messages, ...results] })))
    );
  }

  /** Both begin a branch. @param {Message} message */
  function messageActions({ id }) {
    function edit() {
      const text = h(
        "textarea",
        { rows: 4, dir: "auto", required: true },
        textOf(current?.messages.find((one) => one.id === id)?.content),
      );
      const edited = (/** @type {StoredThread} */ { messages }) => {
        const parts = mediaIn(messages.find((one) => one.id === id)?.content);
        return { messages: upTo(messages, id, { content: contentOf({ text: text.value.trim(), parts }) }) };
      };
      showDialog("Edit the message", field("Text", text), { label: "Send", run: () => run(edited) });
    }
    const regenerate = () => run(({ messages }) => ({ messages: upTo(messages, id, {}) }));
    return [
      iconButton("edit", "Edit", edit),
      guarded(`regenerate ${id}`, iconButton("again", "Regenerate the answer", regenerate)),
    ];
  }

  /** A thread that is continued here keeps its agent and its tools. @param {ThreadState} state */
  function takeOver({ thread, runs }) {
    const newest = runs.findLast(({ agent }) => agent) ?? runs[runs.length - 1];
    picker.choose(query.get("agent") ?? thread.agent);
    context.once(async () => {
      aside.carryOver(await readInput(newest, signal));
      loading.resolve();
    });
  }

  function watch() {
    isStored = true;
    watchThread(context, threadId, (next) => {
      if (!current && query.has("thread")) takeOver(next);
      current = next;
      branches.update(next);
      draw();
    });
  }

  context.once(async () => {
    picker.offer((await read("v1/agents", { signal })).agents, query.get("agent"));
    if (isStored) watch();
    else loading.resolve();
    draw();
  });

  const startAgain = () => (location.hash = link(["playground"], { agent: picker.value() }));
  return h(
    "div",
    "page",
    pageHeader("Playground", picker.element, button("plus", "New thread", startAgain)),
    picker.endpoint,
    h("div", "split narrow", h("div", "pane", stage, writer.element), aside.element),
  );
}
