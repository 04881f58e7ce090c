// What one run asked: the controls to answer it, or the answer that it got.
/** @import { Context } from "../app/main.js" */
/** @import { Approval } from "../app/types.js" */
import { URL_AGENT } from "../app/api.js";
import { mayRun } from "../app/permissions.js";
import { link, runLink, threadLink } from "../app/routes.js";
import { answer } from "../model/approvals.js";
import { titleOf } from "../model/thread.js";
import { answerForm, customQuestion, question } from "./answer-form.js";
import { h } from "./dom.js";
import { clip } from "./format.js";
import { icon } from "./icons.js";
import { problemLine } from "./notices.js";
import { agentName, badge, linkButton, when } from "./parts.js";

const VERDICTS = {
  approved: () => badge("finished", "approved"),
  declined: () => badge("cancelled", "declined"),
  other: () => badge("queued", "answered"),
};

/** @param {Approval["answers"][0] | undefined} given */
const verdict = (given) =>
  given && h("div", "row", VERDICTS[given.kind](), h("code", "muted", clip(JSON.stringify(given.payload) ?? "", 300)));

/** Why a pending approval has no form here. @param {Context} context @param {Approval} approval */
function whereToAnswer({ identity }, { agent, thread }) {
  if (!agent)
    return h("p", "faint", "This run was published, so the hub has no agent to resume. Answer it in its own app.");
  if (!mayRun(identity, agent)) return h("p", "faint", "This session may not run this agent, so it cannot answer.");
  return h(
    "div",
    "",
    linkButton("flask", "Answer in the playground", link(["playground"], { thread: thread.threadId })),
  );
}

/** @param {Context} context @param {Approval} approval @param {() => void} answered */
function body(context, approval, answered) {
  const { agent, interrupts, calls, status, answers } = approval;
  const { identity, feed } = context;
  if (status === "pending" && agent && agent !== URL_AGENT && mayRun(identity, agent)) {
    return answerForm(approval, feed, (reply) => answer(feed, { ...approval, agent }, reply).then(answered));
  }
  // An answer in LangGraph's form names no interrupt.
  const ofGraph = answers.find(({ interruptId }) => interruptId === "on_interrupt");
  const verdictOn = (/** @type {string} */ id) =>
    verdict(answers.find(({ interruptId }) => interruptId === id) ?? ofGraph);
  return [
    interrupts.length
      ? interrupts.map((one) => question(one, calls, verdictOn(one.id)))
      : customQuestion(approval, verdict(ofGraph)),
    status === "pending" && whereToAnswer(context, approval),
    status === "dropped" && h("p", "faint", "The thread went on without an answer."),
  ];
}

/** @param {Context} context @param {Approval} approval @param {() => void} answered */
export function approvalCard(context, approval, answered) {
  const { thread, agent, status, askedAt, askedBy, answeredBy, failure } = approval;
  const toRun = (/** @type {string | null} */ id, /** @type {string} */ name) =>
    id && h("a", { href: runLink({ threadId: thread.threadId, id }) }, name);
  return h(
    "article",
    `panel approval ${status}`,
    h(
      "header",
      "",
      icon("shield"),
      h("strong", "", agentName(agent)),
      h("a", { href: threadLink(thread.threadId), "data-row": true }, clip(titleOf(thread), 40)),
      thread.archived && h("span", "tag", "archived"),
      h("span", "faint grow", when(askedAt)),
      toRun(askedBy, "Run that asked"),
      toRun(answeredBy, "Run that resumed"),
    ),
    h(
      "div",
      "stack",
      failure && problemLine(`The thread's last run failed: ${failure.message}`),
      body(context, approval, answered),
    ),
  );
}
