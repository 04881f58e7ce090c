// What one run asked: the controls to answer it, or the answer that it got.
/** @import { Approval } from "../model/approvals.js" */
/** @import { Answer } from "../app/types.js" */
import { URL_AGENT } from "../app/api.js";
import { link, runLink, threadLink } from "../app/routes.js";
import { answer, isYes } from "../model/approvals.js";
import { answerForm, question } from "./answer-form.js";
import { h } from "./dom.js";
import { clip, shortId } from "./format.js";
import { icon } from "./icons.js";
import { problemLine } from "./notices.js";
import { agentName, badge, linkButton, when } from "./parts.js";

/** @param {Answer | undefined} given */
const verdict = (given) =>
  given &&
  h(
    "div",
    "row",
    isYes(given) ? badge("finished", "approved") : badge("cancelled", "declined"),
    h("code", "muted", clip(JSON.stringify(given.payload) ?? "", 300)),
  );

/** @param {Approval} approval @param {() => void} answered */
function body({ run, interrupts, calls, state, answers }, answered) {
  const { agent } = run;
  if (state === "pending" && agent && agent !== URL_AGENT) {
    return answerForm(interrupts, calls, (resume) => answer({ ...run, agent }, resume).then(answered));
  }
  const elsewhere = agent
    ? h("div", "", linkButton("flask", "Answer in the playground", link(["playground"], { thread: run.threadId })))
    : h("p", "faint", "This run was published, so the hub has no agent to resume. Answer it in its own app.");
  return [
    interrupts.map((interrupt) =>
      question(interrupt, calls, verdict(answers.find(({ interruptId }) => interruptId === interrupt.id))),
    ),
    state === "pending" && elsewhere,
    state === "dropped" && h("p", "faint", "The thread went on without an answer."),
  ];
}

/** @param {Approval} approval @param {() => void} answered */
export function approvalCard(approval, answered) {
  const { run, state, resumedBy, failed } = approval;
  return h(
    "article",
    `panel approval ${state}`,
    h(
      "header",
      "",
      icon("shield"),
      h("strong", "", agentName(run.agent)),
      h("a", { class: "mono", href: threadLink(run.threadId), "data-row": true }, shortId(run.threadId)),
      h("span", "faint grow", when(run.endedAt ?? run.createdAt)),
      h("a", { href: runLink(run) }, "Run that asked"),
      resumedBy && h("a", { href: runLink(resumedBy) }, "Run that resumed"),
    ),
    h(
      "div",
      "stack",
      failed?.error && problemLine(`The thread's last run failed: ${failed.error.message}`),
      body(approval, answered),
    ),
  );
}
