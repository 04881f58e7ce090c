// Phoenix, which takes spans only with its key, and what it makes of a trace.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { launch, programIn, requestsTo } from "../lib/processes.mjs";
import { freePort } from "../lib/servers.mjs";
import { eventually } from "../lib/waiting.mjs";

/** Phoenix wants a digit and a small letter in each secret. */
const newSecret = () => `a1-${randomUUID()}`;

export async function startPhoenix() {
  const [directory, key] = [await mkdtemp(join(tmpdir(), "runbus-phoenix-")), newSecret()];
  const env = {
    PHOENIX_HOST: "127.0.0.1",
    PHOENIX_PORT: await freePort(),
    PHOENIX_GRPC_PORT: "0",
    PHOENIX_WORKING_DIR: directory,
    PHOENIX_ENABLE_AUTH: "true",
    PHOENIX_SECRET: newSecret(),
    PHOENIX_ADMIN_SECRET: key,
    PHOENIX_DEFAULT_ADMIN_INITIAL_PASSWORD: newSecret(),
    PHOENIX_ALLOW_EXTERNAL_RESOURCES: "false",
    PHOENIX_TELEMETRY_ENABLED: "false",
  };
  const { url, kill } = await launch(programIn("PYTHON"), ["-m", "phoenix.server.main", "serve"], { env });
  const { json } = requestsTo(url);

  return {
    /** The variables that make a program send its spans here. */
    env: { OTEL_EXPORTER_OTLP_ENDPOINT: url, OTEL_EXPORTER_OTLP_HEADERS: `authorization=Bearer%20${key}` },
    /** The trace's spans in the order of their starts, once `count` of them have arrived. */
    spansOf: (traceId, count) =>
      eventually(async () => {
        const { data } = await json(`/v1/projects/default/spans?trace_id=${traceId}`, { token: key });
        assert.equal(data.length, count, `the trace has ${data.map(({ name }) => name)}`);
        return data.sort((a, b) => a.start_time.localeCompare(b.start_time));
      }),
    /** The total of tokens that Phoenix shows for the trace. */
    async tokensOf(traceId) {
      const body = { query: `{ getTraceByOtelId(traceId: "${traceId}") { rootSpan { cumulativeTokenCountTotal } } }` };
      const { data } = await json("/graphql", { method: "POST", token: key, body, headers: { "Content-Type": "application/json" } });
      return data.getTraceByOtelId.rootSpan.cumulativeTokenCountTotal;
    },
    async stop() {
      await kill();
      await rm(directory, { recursive: true });
    },
  };
}

/** A line for each span, indented under its parent, with the kind that Phoenix takes it for. */
export function outline(spans, parentId = null) {
  const children = spans.filter((span) => span.parent_id === parentId);
  return children.flatMap(({ name, span_kind, context }) => [
    `${span_kind} ${name}`,
    ...outline(spans, context.span_id).map((line) => `  ${line}`),
  ]);
}
