// Tool calls: arguments, result and duration.
/** @import { Tab, TabContext } from "../pages/run.js" */
import { h } from "../ui/dom.js";
import { empty } from "../ui/parts.js";
import { requestList } from "../ui/requests.js";
import { spanGist } from "../ui/span.js";

/** @param {TabContext} context @returns {Tab} */
export const toolsTab = (context) =>
  requestList(context, {
    label: "Tool calls",
    spans: context.recording.trace.calls,
    note: (call) => spanGist(context.recording, call),
    nothing: empty("tool", "No tool was called", [
      "Each call shows here with its arguments, result and duration. With ",
      h("code", "", "runbus serve --demo"),
      ", try the agent ",
      h("code", "", "backend_tool_rendering"),
      ".",
    ]),
  });
