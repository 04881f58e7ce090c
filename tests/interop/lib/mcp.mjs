// An MCP server on stdio that has one tool.
import { createInterface } from "node:readline";

/** Serves until stdin closes. `call` gives the result for the parameters of a call. */
export async function serveTool({ server, tool, call }) {
  const results = {
    initialize: ({ protocolVersion }) => ({
      protocolVersion,
      capabilities: { tools: {} },
      serverInfo: { name: server, version: "1" },
    }),
    "tools/list": () => ({ tools: [{ name: tool, inputSchema: { type: "object" } }] }),
    "tools/call": call,
  };

  for await (const line of createInterface({ input: process.stdin })) {
    const { id, method, params } = JSON.parse(line);
    const reply = results[method]
      ? { result: results[method](params) }
      : { error: { code: -32601, message: "Method not found" } };
    if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
  }
}
