// One thread: its conversation beside its branches and its runs.
/** @import { Context } from "../app/main.js" */
/** @import { Run } from "../app/types.js" */
/** @import { ThreadState } from "../model/thread.js" */
/** @import { Hit } from "../ui/chat.js" */
import { read, threadPath } from "../app/api.js";
import { mayRun, maySeeUsers } from "../app/permissions.js";
import { link, runLink, userLink } from "../app/routes.js";
import { isActive, titleOf, watchThread } from "../model/thread.js";
import { branchPicker } from "../ui/branch-picker.js";
import { h, fillList, fillIfChanged, fillIfOther } from "../ui/dom.js";
import { plural, runDuration } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { jsonTree } from "../ui/json.js";
import { agentName, badge, facts, linkButton, pageHeader, section, when } from "../ui/parts.js";
import { drawing } from "../ui/pointer.js";
import { threadActions } from "../ui/thread-actions.js";
import { threadChat } from "../ui/thread-chat.js";

/** @param {{run: Run, number: number}} numbered */
const runCard = ({ run, number }) =>
  h(
    "a",
    { class: "run-card", href: runLink(run), "data-row": true },
    h("strong", "", `Run ${number}`),
    badge(run.status),
    h(
      "span",
      "faint",
      [
        !isActive(run) && plural(run.lastSeq, "event"),
        runDuration(run),
        run.findingCount && plural(run.findingCount, "finding"),
      ]
        .filter(Boolean)
        .join(" · "),
    ),
    h("span", "faint", when(run.createdAt)),
  );

/** @param {Context} context @param {ThreadState} state */
function waitingBanner({ identity }, { thread: { threadId }, approvals: [asking] }) {
  if (!asking) return undefined;
  const href = asking.askedBy ? runLink({ threadId, id: asking.askedBy }, "approvals") : "#/approvals";
  return h(
    "p",
    "banner warn",
    icon("shield"),
    h("span", "", "The agent is waiting for an answer."),
    h("a", { href }, mayRun(identity, asking.agent) ? "Answer" : "See the request"),
  );
}

/** @param {Context} context @param {ThreadState["thread"]} thread @param {string} title */
const threadHeader = ({ identity }, thread, title) =>
  pageHeader(
    [
      h("a", { href: "#/threads" }, "Threads"),
      icon("right"),
      h("span", "", title),
      thread.archived && h("span", "tag", "archived"),
    ],
    threadActions(identity, thread, { deleted: () => (location.hash = "#/threads") }),
    mayRun(identity, thread.agent) &&
      linkButton("flask", "Continue", link(["playground"], { thread: thread.threadId })),
  );

/** @param {Context} context */
export function threadPage(context) {
  const { segments, query, signal } = context;
  const [, threadId] = segments;
  const header = h("div");
  const about = h("div");
  const cards = h("div", "run-cards");
  const state = h("div");
  const choices = new Map();
  const conversation = threadChat((shown) => waitingBanner(context, shown));
  /** @type {ThreadState | undefined} */
  let current;
  /** The message in which a search has found its words. @type {Hit | undefined} */
  let hit;
  const foundNode = Number(query.get("node")) || undefined;

  const draw = drawing(() => {
    if (!current) return;
    const { thread, runs, messages } = current;
    const { agent, project, user } = thread;
    const title = titleOf(thread, messages);
    context.setTitle(title);
    fillIfChanged(header, [title, thread.name, agent, thread.archived], () => threadHeader(context, thread, title));
    fillIfChanged(about, [agent, project, user], () =>
      facts({
        Agent: agentName(agent),
        Project: project,
        User: user && maySeeUsers(context.identity) ? h("a", { href: userLink(user) }, user) : user,
        Id: h("span", "mono", threadId),
      }),
    );
    fillList(cards, runs.map((run, index) => ({ run, number: index + 1 })).reverse(), (numbered) => numbered, runCard);
    fillIfOther(state, current.state, () => jsonTree(current?.state, choices));
    conversation.show(current, branches.other(), hit);
  }, signal);
  const branches = branchPicker(context, threadId, draw, foundNode);

  watchThread(context, threadId, (next) => {
    current = next;
    branches.update(next);
    draw();
  });
  if (foundNode) {
    context.once(async () => {
      const { nodes } = await read(`${threadPath(threadId)}/nodes`, {
        query: { after: foundNode - 1, limit: 1 },
        signal,
      });
      hit = nodes[0] && { message: nodes[0].message, search: query.get("search") ?? "" };
      draw();
    });
  }

  const aside = { class: "detail", "aria-label": "About the thread" };
  return h(
    "div",
    "page",
    header,
    h(
      "div",
      "split narrow",
      conversation.element,
      h("aside", aside, about, branches.element, section("Runs", cards), section("State", state)),
    ),
  );
}
