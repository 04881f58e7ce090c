// One thread: its conversation beside its branches and its runs.
/** @import { Context } from "../app/main.js" */
/** @import { Run } from "../app/types.js" */
import { link, runLink } from "../app/routes.js";
import { titleOf, watchThread } from "../model/thread.js";
import { branchPicker } from "../ui/branch-picker.js";
import { h, fillList, fillIfChanged } from "../ui/dom.js";
import { plural, runDuration } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { jsonTree } from "../ui/json.js";
import { agentName, badge, facts, linkButton, pageHeader, section, when } from "../ui/parts.js";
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
      [plural(run.lastSeq, "event"), runDuration(run), run.findingCount && plural(run.findingCount, "finding")]
        .filter(Boolean)
        .join(" · "),
    ),
    h("span", "faint", when(run.createdAt)),
  );

/** @param {Context} context */
export function threadPage(context) {
  const [, threadId] = context.segments;
  const header = h("div");
  const about = h("div");
  const cards = h("div", "run-cards");
  const state = h("div");
  const choices = new Map();
  const conversation = threadChat(({ thread, runs }) => {
    const asking = thread.interrupts.length > 0 && runs.findLast(({ status }) => status === "interrupted");
    return (
      asking &&
      h(
        "p",
        "banner warn",
        icon("shield"),
        h("span", "", "The agent is waiting for an answer."),
        h("a", { href: runLink(asking, "approvals") }, "Answer"),
      )
    );
  });

  const branches = branchPicker(threadId, context.signal, () => refresh());
  const refresh = watchThread(context, threadId, ({ thread, runs }) => {
    const { agent, project, user, archived } = thread;
    const title = titleOf(thread);
    context.setTitle(title);
    fillIfChanged(header, [title, agent, archived], () =>
      pageHeader(
        [
          h("a", { href: "#/threads" }, "Threads"),
          icon("right"),
          h("span", "", title),
          archived && h("span", "tag", "archived"),
        ],
        threadActions(
          thread,
          () => refresh(),
          () => (location.hash = "#/threads"),
        ),
        agent && linkButton("flask", "Continue", link(["playground"], { thread: threadId })),
      ),
    );
    fillIfChanged(about, [agent, project, user], () =>
      facts({ Agent: agentName(agent), Project: project, User: user, Id: h("span", "mono", threadId) }),
    );
    fillList(cards, runs.map((run, index) => ({ run, number: index + 1 })).reverse(), (numbered) => numbered, runCard);
    fillIfChanged(state, thread.state, () => jsonTree(thread.state, choices));
    branches.update({ thread, runs });
    const other = branches.other();
    if (other) conversation.showOther(other);
    else conversation.show({ thread, runs });
  });

  return h(
    "div",
    "page",
    header,
    h(
      "div",
      "split narrow",
      conversation.element,
      h("aside", "detail", about, branches.element, section("Runs", cards), section("State", state)),
    ),
  );
}
