// A thread's recording as a Playwright test.
//
// Whatever was recorded or typed enters the test through `literal` alone, and never in a comment.
/** @import { AgUiEvent, Approval, Input, Run } from "../app/types.js" */
import { read, readInput, readLog, readSnapshot, runPath } from "../app/api.js";
import { isObject } from "./json.js";
import { textOf } from "./values.js";

const CAPTURES = ["runbus.screenshot", "runbus.dom"];
const RECENT_MESSAGES = 100;

/** What Markdown does not show as text: a picture, a link's target or its definition, and HTML. */
const TARGET = String.raw`(?:\((?:[^()\n]|\([^()\n]*\))*\)|\[[^\]\n]*\])`;
const NOT_SHOWN = new RegExp(
  String.raw`!\[[^\]\n]*\]${TARGET}?|\]${TARGET}|^ *\[[^\]\n]+\]:.*|<[^<>\n]*>|^ *${"`"}{3}.*`,
  "gm",
);

/**
 * @typedef {object} Turn
 * @property {string} [said] What the user wrote to begin it.
 * @property {string} [decision] Or how they answered an interrupt.
 * @property {string[]} shown Phrases that the page then shows.
 * @property {AgUiEvent[]} events
 * @typedef {{title: string, url: string, field: string, approve: string, decline: string}} Settings
 */

/** @param {unknown} value */
const literal = (value) =>
  JSON.stringify(value).replace(/[\u2028\u2029]/g, (end) => `\\u${end.charCodeAt(0).toString(16)}`);

/** The longest part of an answer that looks the same whether or not its Markdown is rendered.
 * @param {string} text @param {string} said The user's words, which would be on the page anyway. */
function plainPhrase(text, said) {
  const pieces = text.replace(NOT_SHOWN, "\n").split(/^[ \t]*(?:[-+]|\d+[.)])\s|[\n*_`#>|~[\]<&\\$]/m);
  const telling = pieces
    .map((piece) => piece.trim())
    .filter((piece) => /[\p{L}\p{N}]/u.test(piece) && !said.includes(piece));
  return [...telling.reduce((best, piece) => (piece.length > best.length ? piece : best), "")].slice(0, 120).join("");
}

/** @param {Run} run @param {AbortSignal} signal */
async function agentsEvents(run, signal) {
  const events = [];
  for (let after = /** @type {number | null} */ (0); after !== null;) {
    const page = await readLog(run, after, 10_000, signal);
    for (const { event } of page.events) {
      if (event.type === "RAW" || (event.type === "CUSTOM" && CAPTURES.includes(event.name))) continue;
      // Times, deadlines and the input were the recorded run's own.
      for (const field of ["timestamp", "rawEvent", ...(event.type === "RUN_STARTED" ? ["input", "parentRunId"] : [])])
        delete event[field];
      if (event.type === "RUN_FINISHED")
        for (const interrupt of event.outcome?.interrupts ?? []) delete interrupt.expiresAt;
      events.push(event);
    }
    after = page.nextAfter;
  }
  return events;
}

/** The button that gave a run's answer. One that only its agent understands, such as a filled-in form, goes ahead.
 * @param {Run} run @param {AbortSignal} signal */
async function decisionOf(run, signal) {
  /** @type {{approvals: Approval[]}} */
  const { approvals } = await read(`${runPath(run)}/approvals`, { signal });
  const answer = approvals.find(({ answeredBy }) => answeredBy === run.id)?.answers[0];
  return answer?.kind === "declined" ? "decline" : "approve";
}

/** @param {Run} run @param {Input} input @param {AbortSignal} signal @returns {Promise<Pick<Turn, "said" | "decision">>} */
async function promptOf(run, { messages, resume, forwardedProps }, signal) {
  const last = messages?.at(-1);
  const command = isObject(forwardedProps) ? forwardedProps.command?.resume : undefined;
  if (resume?.length || command !== undefined) return { decision: await decisionOf(run, signal) };
  // After a tool's result the app goes on by itself. A published run does not say what it was asked.
  return last?.role === "tool" ? {} : { said: last?.role === "user" ? textOf(last.content) : "Hello" };
}

/** @param {Run} run @param {AbortSignal} signal @returns {Promise<Turn>} */
export async function readTurn(run, signal) {
  const [input, events, before, after] = await Promise.all([
    readInput(run, signal),
    agentsEvents(run, signal),
    readSnapshot(run, { seq: 0, last: RECENT_MESSAGES }, signal),
    readSnapshot(run, { last: RECENT_MESSAGES }, signal),
  ]);
  const prompt = await promptOf(run, input, signal);
  const old = new Set([...before.messages, ...(input.messages ?? [])].map(({ id }) => id));
  const answers = after.messages.filter(({ id, role }) => role === "assistant" && !old.has(id));
  return {
    ...prompt,
    events,
    shown: answers.map(({ content }) => plainPhrase(textOf(content), prompt.said ?? "")).filter(Boolean),
  };
}

/** @param {Turn} turn @param {number} index @param {Settings} settings */
function steps({ said, decision, shown }, index, settings) {
  const lines = [];
  if (said !== undefined) lines.push(`await say(page, ${literal(said)});`);
  if (decision) {
    const name = decision === "approve" ? settings.approve : settings.decline;
    lines.push(`await page.getByRole("button", { name: ${literal(name)} }).last().click();`);
  }
  lines.push(`await expect.poll(() => inputs.length).toBeGreaterThanOrEqual(${index + 1});`);
  if (said !== undefined) lines.push(`expect(lastUserText(inputs[${index}])).toBe(${literal(said.trim())});`);
  if (decision) lines.push(`expect(hasAnswer(inputs[${index}])).toBe(true);`);
  lines.push(
    ...shown.map(
      (phrase) => `await expect(page.locator("body")).toContainText(${literal(phrase)}, { useInnerText: true });`,
    ),
  );
  return lines.map((line) => `  ${line}`).join("\n");
}

/** @param {Turn[]} turns @param {Settings} settings */
export function playwrightTest(turns, settings) {
  const field = settings.field ? `page.locator(${literal(settings.field)})` : 'page.getByRole("textbox").last()';
  const runs = turns.map(({ events }) => `  [\n${events.map((event) => `    ${literal(event)},\n`).join("")}  ],\n`);
  const afterResults = turns.flatMap(({ said, decision }, index) => (said === undefined && !decision ? index : []));
  return `// Exported from runbus. It serves the app a recording,
// so it needs no agent and no model.
import { expect, test } from "@playwright/test";

test(${literal(settings.title)}, async ({ page }) => {
  const inputs = await serveRecording(page);
  await page.goto(process.env.APP_URL ?? ${literal(settings.url)});

${turns.map((turn, index) => steps(turn, index, settings)).join("\n\n")}

  expect(inputs).toHaveLength(${turns.length});
});

async function say(page, text) {
  const field = ${field};
  await field.fill(text);
  // An app may ignore Enter until it has finished with the last answer.
  await expect(async () => {
    await field.press("Enter");
    await expect(field).toBeEmpty({ timeout: 1000 });
  }).toPass();
}

function hasAnswer({ resume, forwardedProps }) {
  return resume?.length > 0 || forwardedProps?.command?.resume !== undefined;
}

function lastUserText({ messages }) {
  const { content } = messages.findLast(({ role }) => role === "user");
  return (Array.isArray(content) ? content.map((part) => part.text ?? "").join("") : content).trim();
}

/** Answers each run that the page starts with the next recorded one. Gives the list of their inputs. */
async function serveRecording(page) {
  const inputs = [];
  await page.route("**", (route) => {
    const input = runInput(route.request());
    if (!input) return route.fallback();
    const ids = { threadId: input.threadId, runId: input.runId };
    // An app goes on by itself after one of its tools has run, even where the recording does not.
    const isUnrecorded = input.messages.at(-1)?.role === "tool" && !hasAnswer(input) && !AFTER_RESULTS.includes(inputs.length);
    const events = isUnrecorded ? EMPTY_RUN : (RUNS[inputs.push(input) - 1] ?? NO_RUN);
    const frame = (event) => \`data: \${JSON.stringify("runId" in event ? { ...event, ...ids } : event)}\\n\\n\`;
    return route.fulfill({ contentType: "text/event-stream", body: events.map(frame).join("") });
  });
  return inputs;
}

/** The input, if this request starts a run at an AG-UI endpoint or a CopilotKit runtime. */
function runInput(request) {
  if (!request.postData()?.startsWith("{") || /\\/(connect|suggest)$/.test(request.url())) return undefined;
  const sent = JSON.parse(request.postData());
  const input = sent.method === "agent/run" ? sent.body : sent;
  const isForSuggestions = input.tools?.some?.(({ name }) => name === "copilotkitSuggest");
  return input.threadId && Array.isArray(input.messages) && !isForSuggestions ? input : undefined;
}

const EMPTY_RUN = [{ type: "RUN_STARTED", runId: "" }, { type: "RUN_FINISHED", runId: "" }];
const NO_RUN = [{ type: "RUN_ERROR", message: "The recording has ended" }];

/** The positions of the runs that a tool's result began. */
const AFTER_RESULTS = ${literal(afterResults)};

const RUNS = [
${runs.join("")}];
`;
}
