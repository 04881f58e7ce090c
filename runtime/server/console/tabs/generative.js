// What a frontend would draw: activities and its own tools' payloads, at each step of their making.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Entry } from "../model/outline.js" */
/** @import { Recording } from "../model/recording.js" */
/** @import { Span } from "../model/trace.js" */
import { parsePartialJson } from "../model/json.js";
import { rewinder } from "../model/rewinder.js";
import { listAndDetail } from "../ui/list-and-detail.js";
import { fill, h, updating } from "../ui/dom.js";
import { offsetOf } from "../ui/events.js";
import { clip, count, plural } from "../ui/format.js";
import { jsonTree } from "../ui/json.js";
import { empty, section } from "../ui/parts.js";
import { preview } from "../ui/preview.js";

/** @typedef {{name: string, firstSeq: number, versions: Entry[], call?: Span}} Item */

/** A call is the frontend's if the input offers its tool, or if the run finished without its result.
 * @param {Recording} recording @returns {Item[]} */
function itemsOf({ outline, trace, input }) {
  const offered = new Set(input.tools?.map(({ name }) => name));
  const calls = trace.calls.filter(({ name, status }) => offered.has(name) || status === "unanswered");
  const items = [
    ...[...outline.activities.values()].map((versions) => ({
      name: versions[0].event.activityType,
      firstSeq: versions[0].seq,
      versions,
    })),
    ...calls.map((call) => ({ name: call.name, firstSeq: call.firstSeq, versions: outline.deltasOf(call), call })),
  ];
  return items.filter(({ versions }) => versions.length).sort((one, other) => one.firstSeq - other.firstSeq);
}

/** @param {TabContext} context @returns {Tab} */
export function generativeTab(context) {
  const { recording, signal, loader } = context;
  const threadAt = rewinder(recording, signal);
  /** @type {Item[]} */
  let items = [];
  function atCursor() {
    const { seq } = recording;
    const span = recording.spanAtCursor();
    const hasEvent = (/** @type {Item} */ { versions }) => versions[recording.positionIn(versions)]?.seq === seq;
    return items.find(hasEvent) ?? items.find(({ call }) => call && call === span);
  }
  const view = listAndDetail(context, {
    label: "Activities and frontend tools",
    kind: "slim",
    rowHeight: 54,
    atCursor,
    seqOf: (/** @type {Item} */ { firstSeq }) => firstSeq,
    cursorFor: ({ versions }) => versions[versions.length - 1].seq,
    row: ({ name, versions, call }) => [
      h("i", `dot ${call ? "tool" : "activity"}`),
      h(
        "span",
        "lines",
        h("strong", "", clip(name, 200)),
        h("span", "gist", `${call ? "Frontend tool" : "Activity"} · ${plural(versions.length, "version")}`),
      ),
    ],
    nothing: empty("layout", "Nothing for a frontend to draw", [
      "Activities, and calls of a frontend's tools, show here as they take shape. With ",
      h("code", "", "runbus serve --demo"),
      ", try the agent ",
      h("code", "", "tool_based_generative_ui"),
      ".",
    ]),
  });
  /** @type {Item | undefined} */
  let item;
  let shown = 0;
  const choices = new Map();
  const title = h("h2");
  const position = h("span", "faint");
  const content = h("div", "beside");
  const slider = h("input", { type: "range", min: 0, "aria-label": "Version" });
  slider.addEventListener("input", () => recording.moveTo(item?.versions[slider.valueAsNumber].seq));
  view.detail.append(h("header", "heading", title, position), slider, content);

  async function showVersion() {
    const index = slider.valueAsNumber;
    const call = item?.call;
    const version = item?.versions[slider.valueAsNumber];
    if (!version || version.seq === shown) return;
    const { messageId } = version.event;
    const value = call
      ? parsePartialJson(recording.outline.streamed(call, index + 1))
      : (await threadAt(version.seq, { messageId })).messages.find(({ id }) => id === messageId)?.content;
    shown = version.seq;
    fill(
      content,
      section("Preview", h("div", "card", preview(value ?? {}))),
      section("Payload", jsonTree(value ?? {}, choices)),
    );
  }
  const load = loader(() => updating(content, showVersion));

  function draw() {
    items = itemsOf(recording);
    item = view.show(items);
    if (!item) return;
    const { name, versions } = item;
    const index = Math.max(0, recording.positionIn(versions));
    slider.max = String(versions.length - 1);
    slider.hidden = versions.length < 2;
    slider.value = String(index);
    title.textContent = clip(name, 200);
    position.textContent = `Version ${count(index + 1)} of ${count(versions.length)} · ${offsetOf(recording, versions[index])}`;
    load();
  }
  return { element: view.element, draw };
}
