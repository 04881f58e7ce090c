// Telling the user that something went wrong.
import { h } from "./dom.js";
import { icon } from "./icons.js";

const SHOWN_MS = 8000;

/** An error as a sentence. @param {unknown} error */
export function messageOf(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.charAt(0).toUpperCase() + message.slice(1);
}

/** Shows an error for a while, in place of the one before. @param {unknown} error */
export function toast(error) {
  const notice = h("div", { class: "toast", role: "alert" }, icon("alert"), messageOf(error));
  document.querySelector(".toast")?.remove();
  document.body.append(notice);
  setTimeout(() => notice.remove(), SHOWN_MS);
}

/** A place in a form for what is wrong with it. It takes no room while it is empty. @param {string} [text] */
export const problemLine = (text) => h("p", { class: "problem", role: "alert" }, text);
