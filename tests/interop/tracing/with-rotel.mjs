// What a real collector decodes of the parts of an export that Phoenix does not keep: links and the resource.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { startOpenAi } from "../lib/openai.mjs";
import { DEADLINE, startHub } from "../lib/processes.mjs";
import { eventually } from "../lib/waiting.mjs";
import { startRotel } from "./rotel.mjs";
import { saying, turn } from "./turn.mjs";

const MCP_SERVER = fileURLToPath(new URL("mcp-server.mjs", import.meta.url));

let rotel, model, hub;

before(async () => {
  [rotel, model] = await Promise.all([startRotel(), startOpenAi()]);
  hub = await startHub({
    config: `[agents.default]
kind = "llm"
model = "scripted"
base_url = "${model.url}"
mcp.mirror = { command = ${JSON.stringify([process.execPath, MCP_SERVER])}, approve = true }
`,
    env: {
      OTEL_EXPORTER_OTLP_ENDPOINT: rotel.url,
      OTEL_BSP_SCHEDULE_DELAY: "50",
      OTEL_SERVICE_NAME: "support",
      OTEL_RESOURCE_ATTRIBUTES: "deployment.environment.name=staging",
    },
  });
}, DEADLINE);
after(() => Promise.all([rotel?.stop(), model?.stop(), hub?.stop()]));

/** What the collector has printed of the run's own span. */
const spanOf = ({ traceId }) =>
  eventually(() => rotel.spansOf(traceId).find((span) => span.includes("runbus.run.status")) ?? assert.fail("no span has come"));

test("the run that brings an approval has a link to the one that asked", DEADLINE, async () => {
  const asking = await turn(hub, "/", { threadId: "approval", ...saying("reflect word hello") });
  const resume = [{ interruptId: asking.last.outcome.interrupts[0].id, status: "resolved", payload: { approved: true } }];
  const resuming = await turn(hub, "/", { threadId: "approval", messages: [], resume });

  const [, askingId] = /^ +ID +: (\w+)$/m.exec(await spanOf(asking));
  assert.match(await spanOf(resuming), new RegExp(`SpanLink #0\\s+-> Trace ID: ${asking.traceId}\\s+-> ID: ${askingId}\\n`));
  assert.doesNotMatch(await spanOf(asking), /SpanLink/);
});

test("the resource is what the variables say", DEADLINE, async () => {
  await spanOf(await turn(hub, "/", saying("Hello")));
  assert.match(rotel.output(), /-> service\.name: Str\(support\)/);
  assert.match(rotel.output(), /-> deployment\.environment\.name: Str\(staging\)/);
});
