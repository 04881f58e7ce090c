// Telling the user that something went wrong, or can be undone.
import { h } from "./dom.js";
import { icon } from "./icons.js";

const SHOWN_MS = 8000;

/** An error as a sentence. @param {unknown} error */
export function messageOf(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.charAt(0).toUpperCase() + message.slice(1);
}

/** Shows a notice for a while, in place of the one before. @param {HTMLElement} notice */
function showForAWhile(notice) {
  document.querySelector(".toast")?.remove();
  document.body.append(notice);
  setTimeout(() => notice.remove(), SHOWN_MS);
}

/** @param {unknown} error */
export function toast(error) {
  showForAWhile(h("div", { class: "toast bad", role: "alert" }, icon("alert"), messageOf(error)));
}

/** Says what has been done, and offers to undo it. @param {string} done @param {() => Promise<unknown>} undo */
export function offerUndo(done, undo) {
  const onclick = () => undo().then(() => notice.remove(), toast);
  const notice = h(
    "div",
    { class: "toast", role: "status" },
    done,
    h("button", { class: "button small", onclick }, "Undo"),
  );
  showForAWhile(notice);
}

/** A place in a form for what is wrong with it. It takes no room while it is empty. @param {string} [text] */
export const problemLine = (text) => h("p", { class: "problem", role: "alert" }, text);
