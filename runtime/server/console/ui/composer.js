// Where a message is written: to start a run, or to steer the one that is live.
/** @import { Part } from "./attachments.js" */
import { readAttachment } from "./attachments.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { toast } from "./notices.js";
import { button, iconButton } from "./parts.js";

const MAX_FILES = 20;
const HINTS = {
  ready: "Write a message",
  starting: "Starting…",
  steering: "Steer the agent while it works",
  waiting: "This agent takes no steering. Wait, or stop it",
  elsewhere: "Make this branch current to go on from it",
};

/** @typedef {{text: string, parts: Part[]}} Draft */

/** @param {{send: (draft: Draft) => Promise<boolean>, stop: () => Promise<void>}} actions `send` says whether it has. */
export function composer(actions) {
  const text = h("textarea", {
    rows: 1,
    dir: "auto",
    "aria-label": "Message",
    "data-search": true,
    "data-first": true,
  });
  const send = h("button", "button primary");
  const stop = button("stop", "Stop", actions.stop);
  const picker = h("input", { type: "file", multiple: true, hidden: true, "aria-label": "Photos and files" });
  const attach = iconButton("clip", "Attach a photo or a file", () => picker.click());
  const attached = h("div", "row attached");
  /** @type {Part[]} */
  let parts = [];
  /** @type {keyof typeof HINTS | undefined} */
  let mode;

  /** @param {Part[]} next */
  function setParts(next) {
    const chip = (/** @type {Part} */ part) =>
      h(
        "span",
        "tag",
        h("span", "", part.metadata.filename),
        iconButton("close", `Remove ${part.metadata.filename}`, () =>
          setParts(parts.filter((other) => other !== part)),
        ),
      );
    parts = next;
    fill(attached, parts.map(chip));
  }

  /** @param {File[]} files */
  async function add(files) {
    if (parts.length + files.length > MAX_FILES) throw new Error(`a message can have ${MAX_FILES} files`);
    const added = await Promise.all(files.map(readAttachment));
    setParts([...parts, ...added]);
  }

  async function submit(/** @type {Event} */ event) {
    event.preventDefault();
    const draft = { text: text.value, parts };
    if (!(draft.text.trim() || parts.length) || send.disabled) return;
    text.value = "";
    setParts([]);
    if (await actions.send({ ...draft, text: draft.text.trim() }).catch(toast)) return;
    text.value = draft.text + text.value;
    setParts([...draft.parts, ...parts]);
  }
  text.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && submit(event),
  );
  text.addEventListener("paste", ({ clipboardData }) => add(Array.from(clipboardData?.files ?? [])).catch(toast));
  picker.addEventListener("change", () => {
    add(Array.from(picker.files ?? [])).catch(toast);
    picker.value = "";
  });

  /** @param {keyof typeof HINTS} next */
  function show(next) {
    if (next === mode) return;
    if (next === "ready" && document.activeElement === stop) text.focus();
    mode = next;
    text.placeholder = HINTS[next];
    send.disabled = next !== "ready" && next !== "steering";
    stop.hidden = next !== "steering" && next !== "waiting";
    fill(send, icon("send"), next === "steering" ? "Steer" : "Send");
  }
  show("ready");
  return {
    element: h("form", { class: "composer", onsubmit: submit }, attached, picker, attach, text, stop, send),
    show,
    focus: () => text.focus(),
  };
}
