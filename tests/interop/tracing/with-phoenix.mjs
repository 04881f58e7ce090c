// What a real backend makes of the hub's spans, alone and beside those of OpenTelemetry's SDK for Python.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { TOKENS, startOpenAi } from "../lib/openai.mjs";
import { DEADLINE, launch, programIn, startHub } from "../lib/processes.mjs";
import { startServer } from "../lib/servers.mjs";
import { outline, startPhoenix } from "./phoenix.mjs";
import { saying, turn } from "./turn.mjs";

const here = (file) => fileURLToPath(new URL(file, import.meta.url));
const PROMPTLY = { OTEL_BSP_SCHEDULE_DELAY: "50" };
const PROGRAM = JSON.stringify([programIn("PYTHON"), here("program.py")]);

/** A run in which a tool starts a subagent, which calls a tool of its own. */
const DELEGATION = [
  { type: "RUN_STARTED", threadId: "t", runId: "r" },
  { type: "TOOL_CALL_START", toolCallId: "outer", toolCallName: "delegate" },
  { type: "TOOL_CALL_END", toolCallId: "outer" },
  { type: "SUBAGENT_STARTED", subagentRunId: "s", name: "researcher", parentToolCallId: "outer" },
  { type: "TOOL_CALL_START", subagentRunId: "s", toolCallId: "inner", toolCallName: "search" },
  { type: "TOOL_CALL_END", subagentRunId: "s", toolCallId: "inner" },
  { type: "TOOL_CALL_RESULT", subagentRunId: "s", toolCallId: "inner", messageId: "m1", content: "found" },
  { type: "SUBAGENT_FINISHED", subagentRunId: "s" },
  { type: "TOOL_CALL_RESULT", toolCallId: "outer", messageId: "m2", content: "done" },
  { type: "RUN_FINISHED", threadId: "t", runId: "r" },
];

let phoenix, model, upstream, tracedAgent, config, hub;

before(async () => {
  [phoenix, model] = await Promise.all([startPhoenix(), startOpenAi()]);
  upstream = await startServer((_, response) => {
    response.writeHead(200, { "Content-Type": "text/event-stream" });
    response.end(DELEGATION.map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""));
  });
  const env = { ...phoenix.env, ...model.env, ...PROMPTLY };
  tracedAgent = await launch(programIn("PYTHON"), ["-m", "uvicorn", "agent:app", "--port", "0"], { cwd: here("."), env });
  config = `[agents]
delegator = { kind = "upstream", url = "${upstream.url}" }
traced = { kind = "upstream", url = "${tracedAgent.url}", traces_itself = true }
program = { kind = "stdio", command = ${PROGRAM} }
trusted = { kind = "stdio", command = ${PROGRAM}, env.OTEL_EXPORTER_OTLP_HEADERS = "\${OTEL_EXPORTER_OTLP_HEADERS}" }

[agents.llm]
kind = "llm"
model = "scripted"
base_url = "${model.url}"
mcp.mirror.command = ${JSON.stringify([process.execPath, here("mcp-server.mjs")])}
`;
  hub = await startHub({ config, env: { ...phoenix.env, ...PROMPTLY } });
}, DEADLINE);
after(() => Promise.all([phoenix?.stop(), model?.stop(), upstream?.stop(), tracedAgent?.kill(), hub?.stop()]));

const ofKind = (kind, spans) => spans.filter(({ span_kind }) => span_kind === kind);
const traceparentOf = ({ context }) => `00-${context.trace_id}-${context.span_id}-01`;

test("an upstream's tools and subagent form a tree, in the user's session", DEADLINE, async () => {
  const input = { threadId: "delegation", ...saying("Hello") };
  const { traceId } = await turn(hub, "/agents/delegator", input, { "X-Runbus-User": "ada" });
  const spans = await phoenix.spansOf(traceId, 4);
  assert.deepEqual(outline(spans), [
    "AGENT invoke_agent delegator",
    "  TOOL execute_tool delegate",
    "    AGENT invoke_agent researcher",
    "      TOOL execute_tool search",
  ]);
  for (const { attributes } of spans) assert.deepEqual([attributes["user.id"], attributes["session.id"]], ["ada", "delegation"]);
});

test("the LLM agent's requests have their tokens, and the model and the MCP server are told their spans", DEADLINE, async () => {
  const { traceId, text } = await turn(hub, "/agents/llm", saying("reflect word private"));
  const spans = await phoenix.spansOf(traceId, 4);
  const [root, ...children] = outline(spans);
  assert.equal(root, "AGENT invoke_agent llm");
  assert.deepEqual(children.sort(), ["  LLM chat scripted", "  LLM chat scripted", "  TOOL execute_tool reflect"]);

  const requests = ofKind("LLM", spans);
  assert.deepEqual(model.headers.slice(-2).map(({ traceparent }) => traceparent), requests.map(traceparentOf));
  assert.equal(text, `The tool said: ${traceparentOf(ofKind("TOOL", spans)[0])}`);
  for (const { attributes } of requests) {
    const read = ["model_name", "token_count.total", "token_count.prompt_details.cache_read"].map((name) => attributes[`llm.${name}`]);
    assert.deepEqual(read, ["scripted", TOKENS.totalTokens, TOKENS.cachedInputTokens]);
  }
  assert.equal(await phoenix.tokensOf(traceId), 2 * TOKENS.totalTokens);
  assert.doesNotMatch(JSON.stringify(spans), /private|The tool said/);
});

test("a failure is an error with its code, and without its text", DEADLINE, async () => {
  const spans = await phoenix.spansOf((await turn(hub, "/agents/llm", saying("fail"))).traceId, 2);
  for (const { status_code, attributes } of spans) assert.deepEqual([status_code, attributes["error.type"]], ["ERROR", "model_failed"]);
  assert.doesNotMatch(JSON.stringify(spans), /own words/);
});

test("an agent that traces itself nests under the run, and nothing counts twice", DEADLINE, async () => {
  const { traceId } = await turn(hub, "/agents/traced", saying("get_weather city Oslo"));
  assert.deepEqual(outline(await phoenix.spansOf(traceId, 6)), [
    "AGENT invoke_agent traced",
    "  UNKNOWN POST /",
    "    AGENT invoke_agent forecaster",
    "      LLM chat scripted",
    "      TOOL execute_tool get_weather",
    "      LLM chat scripted",
  ]);
  assert.equal(await phoenix.tokensOf(traceId), 2 * TOKENS.totalTokens);
});

test("a program's span nests under the run, if its table gives it the collector's headers", DEADLINE, async () => {
  const refused = await turn(hub, "/agents/program", saying("Hello"));
  const taken = await turn(hub, "/agents/trusted", saying("Hello"));
  assert.deepEqual([refused.text, taken.text], ["no headers", "headers"]);
  assert.deepEqual(outline(await phoenix.spansOf(taken.traceId, 2)), ["AGENT invoke_agent trusted", "  UNKNOWN think"]);
  assert.deepEqual(outline(await phoenix.spansOf(refused.traceId, 1)), ["AGENT invoke_agent program"]);
});

test("a published run joins its publisher's trace", DEADLINE, async () => {
  const [traceId, parentId] = ["4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"];
  const body = [{ hook: "tool_call", name: "search", args: {} }, { hook: "tool_result", content: "found" }, { hook: "done" }];
  const headers = { traceparent: `00-${traceId}-${parentId}-01` };
  await hub.json("/v1/threads/published/runs/r/events", { method: "POST", body, headers });
  assert.deepEqual(outline(await phoenix.spansOf(traceId, 2), parentId), ["AGENT invoke_agent", "  TOOL execute_tool search"]);
});

test("content is read as messages and arguments, from a compressed export at SIGTERM", DEADLINE, async (t) => {
  const env = {
    ...phoenix.env,
    OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT: "true",
    OTEL_EXPORTER_OTLP_COMPRESSION: "gzip",
    OTEL_BSP_SCHEDULE_DELAY: String(DEADLINE.timeout),
  };
  const stopping = await startHub({ config, env });
  t.after(stopping.stop);
  const { traceId, text } = await turn(stopping, "/agents/llm", saying("reflect word 🌞"));
  assert.equal(await stopping.terminate(), 0);

  const spans = await phoenix.spansOf(traceId, 4);
  const [run, call] = ["AGENT", "TOOL"].map((kind) => ofKind(kind, spans)[0].attributes);
  assert.equal(run["llm.input_messages.0.message.content"], "reflect word 🌞");
  assert.equal(run["llm.output_messages.0.message.content"], text);
  assert.deepEqual([call["tool.parameters.word"], `The tool said: ${call["output.value"]}`], ["🌞", text]);
});

test("a key that the backend refuses is logged as that, and not quoted", DEADLINE, async (t) => {
  const env = { ...phoenix.env, OTEL_EXPORTER_OTLP_HEADERS: "authorization=Bearer%20the-wrong-key" };
  const refused = await startHub({ env });
  t.after(refused.stop);
  await turn(refused, "/", saying("Hello"));
  assert.equal(await refused.terminate(), 0);
  assert.match(refused.output(), /spans were lost .*\b401\b/);
  assert.doesNotMatch(refused.output(), /the-wrong-key/);
});
