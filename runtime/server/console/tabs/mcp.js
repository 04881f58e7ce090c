// The requests that the built-in agent made of its MCP servers, and their replies.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Entry } from "../model/outline.js" */
import { h } from "../ui/dom.js";
import { asText, clip } from "../ui/format.js";
import { empty } from "../ui/parts.js";
import { requestList } from "../ui/requests.js";

/** @param {Entry | undefined} request */
function serverAndTool(request) {
  const { server, params } = request?.event.value ?? {};
  return clip([server, params?.name].map(asText).filter(Boolean).join(" · "), 200);
}

/** @param {TabContext} context @returns {Tab} */
export const mcpTab = (context) =>
  requestList(context, {
    label: "MCP requests",
    spans: context.recording.trace.exchanges,
    note: ({ firstSeq }) => serverAndTool(context.recording.entryAt(firstSeq)),
    nothing: empty("plug", "No MCP traffic", [
      "Give an agent of ",
      h("code", "", 'kind = "llm"'),
      " an MCP server. Each request that it makes then shows here with its reply.",
    ]),
  });
