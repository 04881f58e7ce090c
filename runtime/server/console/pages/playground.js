// A chat with any agent, as a frontend would hold it.
/** @import { Context } from "../app/main.js" */
/** @import { Agent, Answer, Message, ToolCall } from "../app/types.js" */
/** @import { ThreadState } from "../model/thread.js" */
import { read, readInput, request, runPath, startRun } from "../app/api.js";
import { link, saveInUrl, runLink, threadLink } from "../app/routes.js";
import { carriedOver } from "../model/approvals.js";
import { watchThread } from "../model/thread.js";
import { isObject, newId, parseJson } from "../model/values.js";
import { agentPicker } from "../ui/agent-picker.js";
import { answerForm } from "../ui/answer-form.js";
import { composer } from "../ui/composer.js";
import { h, fillIfChanged, showOnly } from "../ui/dom.js";
import { compact, count, runDuration, tokensOf } from "../ui/format.js";
import { jsonTree } from "../ui/json.js";
import { toast } from "../ui/notices.js";
import { badge, button, empty, facts, field, linkButton, pageHeader, section } from "../ui/parts.js";
import { threadChat } from "../ui/thread-chat.js";

const NO_EXTRAS = { tools: [], context: [], forwardedProps: {} };

/** The calls since the user last spoke that have no result. @param {Message[]} messages */
function unanswered(messages) {
  const turn = messages.slice(messages.findLastIndex(({ role }) => role === "user") + 1);
  const answered = new Set(turn.map(({ toolCallId }) => toolCallId));
  return turn.flatMap(({ toolCalls }) => toolCalls ?? []).filter(({ id }) => !answered.has(id));
}

/** Lets the user stand in for the frontend's tools. @param {ToolCall[]} calls @param {(results: Message[]) => Promise<unknown>} send */
function resultForm(calls, send) {
  const inputs = calls.map(() => h("input", { value: "ok" }));
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    send(
      calls.map(({ id }, index) => ({ id: newId(), role: "tool", toolCallId: id, content: inputs[index].value })),
    ).catch(toast);
  };
  return h(
    "form",
    { class: "panel padded stack", onsubmit: submit },
    h("p", "muted", "The agent left this for the frontend to run. Answer in its place."),
    calls.map((call, index) => field(`Result of ${call.function.name}`, inputs[index])),
    h("div", "", h("button", "button primary", "Send the result")),
  );
}

/** @param {ThreadState} state */
function newestRun({ runs }) {
  const run = runs[runs.length - 1];
  const { input, output } = tokensOf(run);
  return facts({
    Status: badge(run.status),
    Events: count(run.lastSeq),
    Duration: runDuration(run),
    Tokens: input + output > 0 && `${compact(input)} in · ${compact(output)} out`,
    Findings: run.findingCount > 0 && count(run.findingCount),
  });
}

/** @param {Context} context */
export function playgroundPage(context) {
  const { identity, query, signal, fail } = context;
  context.setTitle("Playground");
  if (!identity.scopes.includes("run")) {
    const advice = ["Sign in with a token that has the scope ", h("code", "", "run"), " to chat with an agent."];
    return h(
      "div",
      "page",
      pageHeader("Playground"),
      h("div", "page-body", empty("flask", "This session can only watch", advice)),
    );
  }
  const threadId = query.get("thread") ?? newId();
  /** @type {ThreadState | undefined} */
  let current;
  /** @type {(() => void) | undefined} */
  let refresh;
  /** While a run is being started, the id of the one before it. @type {string | undefined} */
  let startingAfter;
  const newestId = () => current?.runs.at(-1)?.id ?? "";
  const liveRun = () => current?.runs.find(({ status }) => status === "running" || status === "queued");

  const stage = h("div", "stage");
  const aboutRun = h("div");
  const links = h("div");
  const state = h("div");
  const choices = new Map();
  const extras = h(
    "textarea",
    { class: "mono", rows: 7, spellcheck: "false", "aria-label": "More input" },
    JSON.stringify(NO_EXTRAS, null, 2),
  );
  const picker = agentPicker(identity, () => draw());
  const conversation = threadChat(({ thread: { interrupts, messages }, runs }) => {
    const calls = messages.flatMap(({ toolCalls }) => toolCalls ?? []);
    if (interrupts.length)
      return h(
        "div",
        "panel padded approval pending",
        answerForm(interrupts, calls, (resume) => run([], resume)),
      );
    const open = runs.at(-1)?.status === "finished" ? unanswered(messages) : [];
    return open.length > 0 && resultForm(open, run);
  });
  const writer = composer({
    async send(content) {
      const active = liveRun();
      if (active) return void (await request(`${runPath(active)}/steer`, { method: "POST", json: { content } }));
      // AG-UI wants every interrupt answered, so sending another message declines them.
      const resume = current?.thread.interrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" }));
      await run([{ id: newId(), role: "user", content }], resume?.length ? resume : undefined);
    },
    async stop() {
      const active = liveRun();
      if (active) await request(`${runPath(active)}/cancel`, { method: "POST" });
    },
  });

  /** @param {Message[]} added @param {Answer[]} [resume] */
  async function run(added, resume) {
    const more = parseJson(extras.value.trim() || "{}");
    if (!isObject(more) || Array.isArray(more)) throw new Error("the field “More input” must hold a JSON object");
    const messages = [...(current?.thread.messages ?? []), ...added];
    const starting = startRun(picker.target(), { state: current?.thread.state, ...more, threadId, messages, resume });
    startingAfter = newestId();
    draw();
    await starting.catch((error) => {
      startingAfter = undefined;
      draw();
      throw error;
    });
    if (signal.aborted) return;
    saveInUrl({ thread: threadId });
    if (refresh) refresh();
    else watch();
    writer.focus();
  }

  function draw() {
    const agent = picker.agent();
    const whileLive = agent?.steerable ? "steering" : "waiting";
    writer.show(startingAfter === newestId() ? "starting" : liveRun() ? whileLive : "ready");
    if (!current) {
      fillIfChanged(
        stage,
        agent,
        () =>
          agent &&
          empty(
            "flask",
            `Chat with ${agent.name}`,
            agent.description || "Write a message below. Every run is recorded, to replay and debug.",
          ),
      );
      return;
    }
    const shown = current;
    const newest = current.runs[current.runs.length - 1];
    showOnly(stage, conversation.element);
    conversation.show(shown);
    fillIfChanged(aboutRun, newest, () => newestRun(shown));
    fillIfChanged(links, newest.id, () =>
      h(
        "div",
        "row",
        linkButton("lanes", "Inspect the run", runLink(newest)),
        linkButton("chat", "Thread", threadLink(threadId)),
      ),
    );
    fillIfChanged(state, shown.thread.state, () => jsonTree(shown.thread.state, choices));
  }

  function watch() {
    refresh = watchThread(context, threadId, (next) => {
      // A thread that is continued here keeps its agent and its tools.
      if (!current && query.has("thread")) {
        picker.choose(query.get("agent") ?? next.thread.agent);
        readInput(next.runs[next.runs.length - 1], signal).then(
          (input) => (extras.value = JSON.stringify(carriedOver(input), null, 2)),
          fail,
        );
      }
      current = next;
      draw();
    });
  }

  fillIfChanged(aboutRun, null, () => h("p", "faint", "Its figures appear here."));
  fillIfChanged(state, {}, () => jsonTree({}));
  read("v1/agents", { signal }).then((/** @type {{agents: Agent[]}} */ { agents }) => {
    picker.offer(agents, query.get("agent"));
    if (query.has("thread")) watch();
    else if (picker.agent()) draw();
    else
      fillIfChanged(stage, null, () =>
        empty("flask", "No agent to chat with", "This session may run none. Ask the hub's operator for one."),
      );
  }, fail);

  const startAgain = () => (location.hash = link(["playground"], { agent: picker.value() }));
  return h(
    "div",
    "page",
    pageHeader("Playground", picker.element, button("plus", "New thread", startAgain)),
    picker.endpoint,
    h(
      "div",
      "split narrow",
      h("div", "pane", stage, writer.element),
      h(
        "aside",
        "detail",
        section("Newest run", aboutRun, links),
        section("State", state),
        section(
          "More input",
          h("p", "faint", "Sent with each run: frontend tools, context, props, or a state."),
          extras,
        ),
      ),
    ),
  );
}
