// The requests that the built-in agent made of its MCP servers, and their replies.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Span } from "../model/outline.js" */
import { h } from "../ui/dom.js";
import { asText, clip } from "../ui/format.js";
import { empty } from "../ui/parts.js";
import { requestList } from "../ui/requests.js";

/** @param {Span} exchange */
function serverAndTool(exchange) {
  const { server, params } = exchange.start.event.value;
  return clip([server, params?.name].map(asText).filter(Boolean).join(" · "), 200);
}

/** @param {TabContext} context @returns {Tab} */
export const mcpTab = (context) =>
  requestList(context, {
    label: "MCP requests",
    spans: context.recording.outline.exchanges,
    note: serverAndTool,
    nothing: empty("plug", "No MCP traffic", [
      "Give an agent of ",
      h("code", "", 'kind = "llm"'),
      " an MCP server. Each request that it makes then shows here with its reply.",
    ]),
  });
