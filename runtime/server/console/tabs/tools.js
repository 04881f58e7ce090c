// Tool calls: arguments, result and duration.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Span } from "../model/outline.js" */
import { streamed } from "../model/outline.js";
import { h } from "../ui/dom.js";
import { clip } from "../ui/format.js";
import { empty } from "../ui/parts.js";
import { requestList } from "../ui/requests.js";

/** @param {TabContext} context @returns {Tab} */
export const toolsTab = (context) =>
  requestList(context, {
    label: "Tool calls",
    spans: context.recording.outline.calls,
    note: (/** @type {Span} */ call) => clip(streamed(call, 200), 200),
    nothing: empty("tool", "No tool was called", [
      "Each call shows here with its arguments, result and duration. With ",
      h("code", "", "runbus serve --demo"),
      ", try the agent ",
      h("code", "", "backend_tool_rendering"),
      ".",
    ]),
  });
