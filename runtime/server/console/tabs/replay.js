// The chat and the state as they were at any event: play, pause, step and scrub.
/** @import { Tab, TabContext } from "../pages/run.js" */
import { onKey } from "../app/keys.js";
import { Player } from "../model/player.js";
import { rewinder } from "../model/rewinder.js";
import { question } from "../ui/answer-form.js";
import { screenshot } from "../ui/captures.js";
import { SHOWN_MESSAGES, chat } from "../ui/chat.js";
import { fill, h, fillIfChanged, fillIfOther, updating } from "../ui/dom.js";
import { eventType, eventSummary } from "../ui/events.js";
import { findingNote } from "../ui/finding.js";
import { count, duration } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { jsonTree } from "../ui/json.js";
import { iconButton, section, select } from "../ui/parts.js";

/** @type {[string, string][]} */
const SPEEDS = [
  ["0.25", "0.25×"],
  ["0.5", "0.5×"],
  ["1", "1×"],
  ["2", "2×"],
  ["8", "8×"],
];

/** @param {TabContext} context @returns {Tab} */
export function replayTab({ recording, signal, loader }) {
  const player = new Player(recording);
  let size = SHOWN_MESSAGES;
  const threadAt = rewinder(recording, signal);
  const conversation = chat(() => ((size *= 2), load()));
  const page = h("div", "contents");
  const state = h("div");
  const notes = h("div", "contents");
  const choices = new Map();

  const aside = h(
    "aside",
    { class: "detail", "aria-label": "At this event", tabindex: "0" },
    notes,
    page,
    section("State", state),
  );
  const scene = h("div", "split narrow", conversation.element, aside);

  async function showThread() {
    const { seq, messages, messageCount, interrupts, ...thread } = await threadAt(recording.seq, { last: size });
    const calls = messages.flatMap(({ toolCalls }) => toolCalls ?? []);
    const fillFoot = () =>
      fillIfChanged(conversation.foot, [interrupts, messageCount === 0], () => [
        messageCount === 0 && h("p", "faint", "Nothing has been said at this event."),
        interrupts.map((interrupt) => h("div", "panel padded approval pending", question(interrupt, calls))),
      ]);
    conversation.show(messages.slice(-size), messageCount, { fillFoot });
    fillIfOther(state, thread.state, () => jsonTree(thread.state, choices));
    conversation.element.dataset.seq = String(seq);
  }
  const load = loader(() => updating(scene, showThread));

  /** @param {number} position */
  function jump(position) {
    player.pause();
    player.seek(position);
  }
  function toggle() {
    if (player.isPlaying) player.pause();
    else player.play();
    draw();
  }
  const play = h("button", { class: "button primary round", onclick: toggle });
  const slider = h("input", {
    type: "range",
    min: 0,
    "aria-label": "Event",
    oninput: () => jump(slider.valueAsNumber),
  });
  const now = h("div", "now");
  const clock = h("span", "clock");

  function draw() {
    const { entries, outline, trace, findings } = recording;
    // A replay opens at its end, and the other views are to open there too.
    if (recording.cursor === undefined && !recording.isLive) return player.seek(Infinity);
    const { position, isPlaying } = player;
    const entry = entries[position - 1];
    const label = isPlaying ? "Pause" : "Play";
    if (play.ariaLabel !== label) fill(play, icon(isPlaying ? "pause" : "play"));
    play.ariaLabel = label;
    slider.max = String(entries.length);
    slider.value = String(position);
    slider.ariaValueText = `Event ${position} of ${entries.length}`;
    clock.textContent = `${duration(trace.timesOf(entry?.seq ?? 0)?.time ?? 0)} · ${count(position)} / ${count(entries.length)}`;
    fill(
      now,
      entry
        ? [eventType(entry.event), h("span", "gist mono", eventSummary(entry.event))]
        : h("span", "faint", "As the run began"),
    );
    const shot = outline.screenshots[recording.positionIn(outline.screenshots)];
    fillIfChanged(page, shot?.seq, () => shot && section("Page", screenshot(shot)));
    const noted = findings.about(recording.seq);
    fillIfChanged(notes, noted, () => noted.map((finding) => findingNote(recording, finding)));
    load();
  }

  onKey((key, event) => {
    const step = (Number(key === "ArrowRight") - Number(key === "ArrowLeft")) * (event.shiftKey ? 10 : 1);
    const plays = key === " " && !(/** @type {Element} */ (event.target).closest("button, summary"));
    if (step) jump(player.position + step);
    if (plays) toggle();
    return step || plays;
  }, signal);
  signal.addEventListener("abort", () => player.pause());

  const element = h(
    "div",
    "contents",
    scene,
    h(
      "div",
      "player",
      slider,
      h(
        "div",
        "row",
        iconButton("first", "To the start", () => jump(0)),
        iconButton("left", "Step back", () => jump(player.position - 1)),
        play,
        iconButton("right", "Step forward", () => jump(player.position + 1)),
        iconButton("last", "To the end", () => jump(Infinity)),
        select("Speed", SPEEDS, "1", (speed) => (player.speed = Number(speed))),
        now,
        clock,
      ),
    ),
  );
  return { element, draw };
}
