// An MCP server on stdio, whose one tool answers with the `traceparent` of its call.
import { createInterface } from "node:readline";

const results = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "mirror", version: "1" },
  }),
  "tools/list": () => ({ tools: [{ name: "reflect", inputSchema: { type: "object" } }] }),
  "tools/call": ({ _meta }) => ({ content: [{ type: "text", text: String(_meta?.traceparent) }] }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const reply = results[method]
    ? { result: results[method](params) }
    : { error: { code: -32601, message: "Method not found" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
}
