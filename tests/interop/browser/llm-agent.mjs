// The hub's LLM agent, with a scripted model and an MCP tool, `forecast`, that needs approval.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

const MCP_SERVER = fileURLToPath(new URL("../../console/agents/mcp-server.mjs", import.meta.url));

export const SUGGESTION = "Ask about the weather";

function call(name, values) {
  return { tool_calls: [{ index: 0, id: randomUUID(), function: { name, arguments: JSON.stringify(values) } }] };
}

function replyTo({ messages, tools }) {
  const isOffered = (name) => tools.some((tool) => tool.function.name === name);
  const { role, content } = messages.at(-1);
  if (isOffered("copilotkitSuggest")) {
    // Given the chance, this model looks something up and suggests nothing.
    if (isOffered("forecast")) return call("forecast", { city: "Oslo" });
    return call("copilotkitSuggest", { suggestions: [{ title: SUGGESTION, message: "weather" }] });
  }
  if (role === "tool") return { content: `The tool said: ${content}` };
  if (content === "weather") return call("forecast", { city: "Oslo" });
  const results = messages.filter((message) => message.role === "tool").map((result) => result.content);
  return { content: `I remember: ${results.join("; ")}` };
}

export async function startModel() {
  const server = createServer(async (request, response) => {
    const delta = replyTo(await json(request));
    const choice = { delta, finish_reason: delta.tool_calls ? "tool_calls" : "stop" };
    response.writeHead(200, { "Content-Type": "text/event-stream" });
    response.end(`data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    /** The hub's settings for the agent `llm`. */
    table: `[agents.llm]
kind = "llm"
model = "scripted"
base_url = "http://127.0.0.1:${server.address().port}"
mcp.weather = { command = ${JSON.stringify([process.execPath, MCP_SERVER])}, approve = true }
`,
    stop() {
      server.close();
      server.closeAllConnections();
    },
  };
}
