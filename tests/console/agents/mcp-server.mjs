// An MCP server on stdio, whose one tool knows the weather in Oslo and nowhere else.
import { createInterface } from "node:readline";

const results = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "weather", version: "1" },
  }),
  "tools/list": () => ({ tools: [{ name: "forecast", inputSchema: { type: "object" } }] }),
  "tools/call": ({ arguments: { city } }) => ({
    isError: city !== "Oslo",
    content: [{ type: "text", text: city === "Oslo" ? "Sleet, 2 °C" : `No station in ${city}` }],
  }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const reply = results[method]
    ? { result: results[method](params) }
    : { error: { code: -32601, message: "Method not found" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
}
