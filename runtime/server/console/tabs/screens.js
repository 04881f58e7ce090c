// What the user's page looked like, beside the events.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Entry } from "../model/outline.js" */
import { remember } from "../app/routes.js";
import { browser } from "../ui/browser.js";
import { domFrame, screenshot } from "../ui/captures.js";
import { h, refill } from "../ui/dom.js";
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
  const view = browser(context, {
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
      remember({ as: (wanted = kind) });
      draw();
    },
  );
  const [caption, address, picture, frame] = [h("h2"), h("p", "address mono"), h("div"), domFrame(signal)];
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
    const [capture, isDom] = [captures()[position()], captures() === doms];
    view.show(capture ? recording.entries : []);
    if (!capture) return;
    caption.textContent = `Capture ${count(position() + 1)} of ${count(captures().length)} · ${offsetOf(recording, capture)}`;
    address.textContent = clip(asText(capture.event.value.url), 300);
    [choice.hidden, picture.hidden, frame.element.hidden] = [!doms.length || !screenshots.length, isDom, !isDom];
    if (isDom) frame.show(capture);
    else refill(picture, capture.seq, () => screenshot(capture));
  }
  return { element: view.element, draw };
}
