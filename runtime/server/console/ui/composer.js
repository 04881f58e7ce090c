// Where a message is written: to start a run, or to steer the one that is live.
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { toast } from "./notices.js";
import { button } from "./parts.js";

const HINTS = {
  ready: "Write a message",
  starting: "Starting…",
  steering: "Steer the agent while it works",
  waiting: "This agent takes no steering. Wait, or stop it",
};

/** @param {{send: (text: string) => Promise<void>, stop: () => Promise<void>}} actions */
export function composer(actions) {
  const text = h("textarea", { rows: 1, "aria-label": "Message", "data-search": true, "data-first": true });
  const send = h("button", "button primary");
  const stop = button("stop", "Stop", actions.stop);
  /** @type {keyof typeof HINTS | undefined} */
  let mode;

  function submit(/** @type {Event} */ event) {
    event.preventDefault();
    const written = text.value;
    if (!written.trim() || send.disabled) return;
    text.value = "";
    actions.send(written.trim()).catch((error) => {
      text.value = written + text.value;
      toast(error);
    });
  }
  text.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && submit(event),
  );

  /** @param {keyof typeof HINTS} next */
  function show(next) {
    if (next === mode) return;
    if (next === "ready" && document.activeElement === stop) text.focus();
    mode = next;
    text.placeholder = HINTS[next];
    send.disabled = next === "starting" || next === "waiting";
    stop.hidden = next === "starting" || next === "ready";
    fill(send, icon("send"), next === "steering" ? "Steer" : "Send");
  }
  show("ready");
  return {
    element: h("form", { class: "composer", onsubmit: submit }, text, stop, send),
    show,
    focus: () => text.focus(),
  };
}
