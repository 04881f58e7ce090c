// An MCP server on stdio, whose one tool answers with the `traceparent` of its call.
import { serveTool } from "../lib/mcp.mjs";

await serveTool({
  server: "mirror",
  tool: "reflect",
  call: ({ _meta }) => ({ content: [{ type: "text", text: String(_meta?.traceparent) }] }),
});
