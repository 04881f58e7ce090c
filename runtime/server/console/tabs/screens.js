// What the user's page looked like, beside the events.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Entry } from "../model/outline.js" */
import { saveInUrl } from "../app/routes.js";
import { listAndDetail } from "../ui/list-and-detail.js";
import { domFrame, screenshot } from "../ui/captures.js";
import { h, fillIfChanged } from "../ui/dom.js";
import { EVENT_ROW_HEIGHT, eventRow, offsetOf } from "../ui/events.js";
import { asText, clip, count } from "../ui/format.js";
import { empty, iconButton, segmented } from "../ui/parts.js";

/** @param {TabContext} context @returns {Tab} */
export function screensTab(context) {
  const { recording, query, signal } = context;
  const { screenshots, doms } = recording.outline;
  let wanted = query.get("as") ?? "screenshot";
  const captures = () => ((wanted === "dom" && doms.length) || !screenshots.length ? doms : screenshots);
  const position = () =>
    Math.max(0, recording.cursor === undefined && !recording.isLive ? 0 : recording.positionIn(captures()));
  const view = listAndDetail(context, {
    label: "Events",
    kind: "slim",
    rowHeight: EVENT_ROW_HEIGHT,
    row: (/** @type {Entry} */ entry) => eventRow(recording, entry),
    seqOf: ({ seq }) => seq,
    nothing: empty(
      "camera",
      "No screenshots or DOM snapshots",
      "A hub cannot see your page. Add the browser recorder to your app and turn its captures on, and they show here beside the events.",
    ),
  });

  const step = (/** @type {number} */ by) =>
    recording.moveTo((captures()[position() + by] ?? captures()[position()]).seq);
  const choice = segmented(
    "Kind of capture",
    [
      ["screenshot", "Screenshot"],
      ["dom", "DOM"],
    ],
    wanted,
    (kind) => {
      saveInUrl({ as: (wanted = kind) });
      draw();
    },
  );
  const caption = h("h2");
  const address = h("p", "address mono");
  const picture = h("div");
  const frame = domFrame(signal);
  view.detail.append(
    h(
      "header",
      "heading",
      caption,
      choice,
      iconButton("left", "Previous capture", () => step(-1)),
      iconButton("right", "Next capture", () => step(1)),
    ),
    address,
    picture,
    frame.element,
  );

  function draw() {
    const capture = captures()[position()];
    const isDom = captures() === doms;
    view.show(capture ? recording.entries : []);
    if (!capture) return;
    caption.textContent = `Capture ${count(position() + 1)} of ${count(captures().length)} · ${offsetOf(recording, capture)}`;
    address.textContent = clip(asText(capture.event.value.url), 300);
    choice.hidden = !doms.length || !screenshots.length;
    picture.hidden = isDom;
    frame.element.hidden = !isDom;
    if (isDom) frame.show(capture);
    else fillIfChanged(picture, capture.seq, () => screenshot(capture));
  }
  return { element: view.element, draw };
}
