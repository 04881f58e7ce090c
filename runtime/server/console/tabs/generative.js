// What a frontend would draw: activities and its own tools' payloads, at each step of their making.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Entry, Span } from "../model/outline.js" */
/** @import { Recording } from "../model/recording.js" */
import { readSnapshot } from "../app/api.js";
import { coalesced } from "../app/live.js";
import { streamed } from "../model/outline.js";
import { parsePartialJson } from "../model/values.js";
import { listAndDetail } from "../ui/list-and-detail.js";
import { fill, h } from "../ui/dom.js";
import { offsetOf } from "../ui/events.js";
import { clip, count, plural } from "../ui/format.js";
import { jsonTree } from "../ui/json.js";
import { empty, section } from "../ui/parts.js";
import { preview } from "../ui/preview.js";

/** @typedef {{name: string, start: Entry, versions: Entry[], call?: Span}} Item */

/** A call is the frontend's if the input offers its tool, or if the run finished without its result.
 * @param {Recording} recording @returns {Item[]} */
function itemsOf({ outline, input, run }) {
  const offered = new Set(input.tools?.map(({ name }) => name));
  const calls = outline.calls.filter(
    (call) => call.deltas.length && (offered.has(call.name) || (run.status === "finished" && !call.result)),
  );
  return [
    ...[...outline.activities.values()].map((versions) => ({
      name: versions[0].event.activityType,
      start: versions[0],
      versions,
    })),
    ...calls.map((call) => ({ name: call.name, start: call.start, versions: call.deltas, call })),
  ].sort((one, other) => one.start.seq - other.start.seq);
}

/** @param {TabContext} context @returns {Tab} */
export function generativeTab(context) {
  const { recording, signal, fail } = context;
  const view = listAndDetail(context, {
    label: "Activities and frontend tools",
    kind: "slim",
    rowHeight: 54,
    seqOf: (/** @type {Item} */ { start }) => start.seq,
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
  /** The version that was picked. Without one, the newest is shown. @type {number | undefined} */
  let picked;
  let shown = 0;
  const choices = new Map();
  const title = h("h2");
  const position = h("span", "faint");
  const content = h("div", "beside");
  const slider = h("input", { type: "range", min: 0, "aria-label": "Version" });
  slider.addEventListener("input", () => {
    picked = slider.value === slider.max ? undefined : slider.valueAsNumber;
    draw();
  });
  view.detail.append(h("header", "heading", title, position), slider, content);

  const load = coalesced(async () => {
    const index = slider.valueAsNumber;
    const call = item?.call;
    const version = item?.versions[slider.valueAsNumber];
    if (!version || version.seq === shown) return;
    const value = call
      ? parsePartialJson(streamed(call, Infinity, index + 1))
      : (await readSnapshot(recording.run, { seq: version.seq, messageId: version.event.messageId }, signal))
          .messages[0]?.content;
    shown = version.seq;
    fill(
      content,
      section("Preview", h("div", "card", preview(value ?? {}))),
      section("Payload", jsonTree(value ?? {}, choices)),
    );
  }, fail);

  function draw() {
    const next = view.show(itemsOf(recording));
    if (next?.start !== item?.start) picked = undefined;
    item = next;
    if (!item) return;
    const { name, versions } = item;
    const index = picked ?? versions.length - 1;
    slider.max = String(versions.length - 1);
    slider.hidden = versions.length < 2;
    slider.value = String(index);
    title.textContent = clip(name, 200);
    position.textContent = `Version ${count(index + 1)} of ${count(versions.length)} · ${offsetOf(recording, versions[index])}`;
    load();
  }
  return { element: view.element, draw };
}
