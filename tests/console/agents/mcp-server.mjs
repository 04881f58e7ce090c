// An MCP server on stdio, whose one tool knows the weather in Oslo and nowhere else.
import { serveTool } from "../../interop/lib/mcp.mjs";

await serveTool({
  server: "weather",
  tool: "forecast",
  call: ({ arguments: { city } }) => ({
    isError: city !== "Oslo",
    content: [{ type: "text", text: city === "Oslo" ? "Sleet, 2 °C" : `No station in ${city}` }],
  }),
});
