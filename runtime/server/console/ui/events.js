// An event as a row, and a finding as a note.
/** @import { AgUiEvent, Finding } from "../app/types.js" */
/** @import { Entry } from "../model/outline.js" */
/** @import { Recording } from "../model/recording.js" */
import { isObject } from "../model/values.js";
import { h } from "./dom.js";
import { asText, clip, duration, plural } from "./format.js";
import { icon } from "./icons.js";

export const EVENT_ROW_HEIGHT = 28;

/** Each family of events: its colour and filter, its name, and how its types begin. */
export const FAMILIES = [
  ["run", "Run", "RUN_"],
  ["message", "Text", "TEXT_"],
  ["reasoning", "Reasoning", "REASONING_"],
  ["tool", "Tool calls", "TOOL_"],
  ["state", "State", "STATE_"],
  ["step", "Steps", "STEP_"],
  ["subagent", "Subagents", "SUBAGENT_"],
  ["activity", "Activities", "ACTIVITY_"],
  ["other", "Custom and other", ""],
];

/** @param {AgUiEvent} event */
export const familyOf = ({ type }) => FAMILIES.find(([, , start]) => type.startsWith(start))?.[0] ?? "other";

/** @param {{op: string, path: string}[]} patch */
const operations = (patch) =>
  patch
    .slice(0, 5)
    .map(({ op, path }) => `${op} ${path}`)
    .join(", ");

/** What tells this event from others of its type. @param {AgUiEvent} event @returns {unknown} */
function describeEvent(event) {
  switch (event.type) {
    case "TEXT_MESSAGE_CONTENT":
    case "REASONING_MESSAGE_CONTENT":
      return JSON.stringify(event.delta.slice(0, 200));
    case "STATE_DELTA":
      return operations(event.delta);
    case "STATE_SNAPSHOT":
      return isObject(event.snapshot) ? Object.keys(event.snapshot).slice(0, 20).join(", ") : event.snapshot;
    case "ACTIVITY_DELTA":
      return `${event.activityType}: ${operations(event.patch)}`;
    case "MESSAGES_SNAPSHOT":
      return plural(event.messages.length, "message");
    case "RUN_FINISHED":
      return event.outcome?.type ?? "success";
    case "CUSTOM":
      return event.name === "runbus.mcp"
        ? `${event.name} ${asText(event.value?.direction)} ${asText(event.value?.method)}`
        : event.name;
    default: {
      const fields = [
        "delta",
        "toolCallName",
        "stepName",
        "message",
        "name",
        "activityType",
        "content",
        "role",
        "runId",
        "source",
        "toolCallId",
        "messageId",
      ];
      return event[fields.find((field) => event[field] !== undefined) ?? ""];
    }
  }
}

/** @param {AgUiEvent} event */
export const eventSummary = (event) => clip(asText(describeEvent(event)), 200);

/** @param {AgUiEvent} event */
export const eventType = (event) =>
  h("span", `type ${event.type.endsWith("_ERROR") ? "error" : familyOf(event)}`, clip(event.type, 60));

/** @param {Recording} recording @param {Entry} entry */
export const offsetOf = (recording, entry) => duration(entry.time - recording.start);

/** @param {Recording} recording @param {Entry} entry */
export function eventRow(recording, entry) {
  const findings = recording.findings.get(entry.seq);
  return [
    h("span", "seq", entry.seq),
    h("span", "offset", offsetOf(recording, entry)),
    eventType(entry.event),
    h("span", "gist mono", eventSummary(entry.event)),
    findings &&
      h("span", "tag warn", icon("alert"), findings[0].code, findings.length > 1 && ` +${findings.length - 1}`),
  ];
}

/** @param {Finding} finding */
export const findingNote = ({ action, code, message }) =>
  h(
    "div",
    `finding banner ${action === "refused" ? "bad" : "warn"}`,
    icon("alert"),
    h("span", "", h("strong", "", `${action}: `), h("code", "", code), h("br"), message),
  );
