// Modal dialogs.
/** @import { Child } from "./dom.js" */
import { h } from "./dom.js";
import { messageOf, problemLine } from "./notices.js";
import { field } from "./parts.js";

/**
 * Shows a dialog. With an action, it stays open until that has succeeded, and says why if it fails.
 * @param {string} title @param {Child} body
 * @param {{label: string, isDangerous?: boolean, run: () => Promise<unknown>}} [action]
 */
export function showDialog(title, body, action) {
  const problem = problemLine();
  const confirm = action && h("button", `button ${action.isDangerous ? "danger" : "primary"}`, action.label);
  async function submit(/** @type {Event} */ event) {
    event.preventDefault();
    if (!confirm || confirm.ariaDisabled) return;
    confirm.ariaDisabled = "true";
    await action.run().then(
      () => dialog.close(),
      (error) => (problem.textContent = messageOf(error)),
    );
    confirm.ariaDisabled = null;
  }
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h(
      "form",
      { class: "stack", onsubmit: submit },
      h("h2", "", title),
      body,
      problem,
      h(
        "div",
        "row end",
        h("button", { class: "button", type: "button", onclick: () => dialog.close() }, action ? "Cancel" : "Close"),
        confirm,
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Asks for `name` to be typed before something is erased for good.
 * @param {string} title @param {Child} warning @param {string} name @param {() => Promise<unknown>} erase */
export function showErasure(title, warning, name, erase) {
  const typed = h("input", { required: true, dir: "auto", autocomplete: "off", spellcheck: "false" });
  // A field drops line breaks, and nobody can see which kind of space a name has.
  const letters = (/** @type {string} */ text) => text.replace(/[\s\p{C}]/gu, "");
  async function run() {
    if (letters(typed.value) !== letters(name)) throw new Error("that is not the name");
    await erase();
  }
  const body = [h("p", "muted", warning), field("Type the name to confirm", typed)];
  showDialog(title, body, { label: "Erase", isDangerous: true, run });
}

/** Asks before something is done. @param {string} title @param {Child} body @param {string} label @returns {Promise<boolean>} */
export function confirmed(title, body, label) {
  return new Promise((resolve) => {
    const dialog = showDialog(title, body, { label, run: async () => resolve(true) });
    dialog.addEventListener("close", () => resolve(false));
  });
}
