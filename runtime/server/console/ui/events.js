// An event as a row.
/** @import { AgUiEvent, Finding } from "../app/types.js" */
/** @import { Dropped } from "../model/findings.js" */
/** @import { Entry } from "../model/outline.js" */
/** @import { Recording } from "../model/recording.js" */
import { isObject } from "../model/json.js";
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
      return `"${event.delta.slice(0, 200).replaceAll("\n", "↵")}"`;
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

/** When an event happened in its run. @param {Recording} recording @param {Entry} entry */
export function offsetOf({ trace }, { seq }) {
  const times = trace.timesOf(seq);
  return times ? duration(times.time) : "";
}

/** @param {Finding[]} findings */
export const findingTag = (findings) =>
  h("span", "tag warn", icon("alert"), findings[0].code, findings.length > 1 && ` +${findings.length - 1}`);

/** @param {Recording} recording @param {Entry} entry */
export function eventRow(recording, entry) {
  const findings = recording.findings.byEvent.get(entry.seq);
  return [
    h("span", "seq", entry.seq),
    h("span", "offset", offsetOf(recording, entry)),
    eventType(entry.event),
    h("span", "gist mono", eventSummary(entry.event)),
    recording.findings.added.has(entry.seq) && h("span", "tag", "added"),
    findings && findingTag(findings),
  ];
}

/** @param {Dropped} dropped */
export const droppedRow = ({ findings }) => [
  h("span", "seq"),
  h("span", "offset"),
  h("span", "type other", "dropped"),
  h("s", "gist mono", clip(findings[0].sent ?? findings[0].message, 200)),
  findingTag(findings),
];
