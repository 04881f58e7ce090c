// Trading a token for a session.
import { signIn } from "../app/api.js";
import { h } from "../ui/dom.js";
import { logo } from "../ui/icons.js";
import { messageOf, problemLine } from "../ui/notices.js";
import { field } from "../ui/parts.js";

/** @param {string} reason Why the last session or link did not work. @param {() => void} signedIn */
export function signInPage(reason, signedIn) {
  const token = h("input", { type: "password", required: true, autocomplete: "current-password", placeholder: "rb_…" });
  const problem = problemLine(reason);
  function submit(/** @type {Event} */ event) {
    event.preventDefault();
    signIn({ token: token.value }).then(signedIn, (error) => (problem.textContent = messageOf(error)));
  }
  document.title = "Sign in · runbus";
  document.body.replaceChildren(
    h(
      "main",
      "sign-in",
      h(
        "form",
        { class: "panel stack", onsubmit: submit },
        logo(),
        h("h1", "", "Sign in to runbus"),
        h("p", "muted", "See, replay and debug every run."),
        field("Token", token),
        problem,
        h("button", "button primary", "Sign in"),
      ),
      h(
        "p",
        "muted",
        "Open the link that ",
        h("code", "", "runbus serve"),
        " prints, or paste a token. The operator's is in ",
        h("code", "", "runbus-data/token"),
        " or ",
        h("code", "", "RUNBUS_TOKEN"),
        ". This browser keeps only a session of eight hours.",
      ),
    ),
  );
  token.focus();
}
