// The thread up to this run as a Playwright test, or as an agent that replays it.
/** @import { Tab, TabContext } from "../pages/run.js" */
/** @import { Settings, Turn } from "../model/playwright.js" */
import { read, runsOf, threadPath } from "../app/api.js";
import { playwrightTest, readTurn } from "../model/playwright.js";
import { titleOf } from "../model/thread.js";
import { download, fill, h } from "../ui/dom.js";
import { clip, fileName, plural } from "../ui/format.js";
import { button, copyButton, empty, field, section, snippet } from "../ui/parts.js";
import { exportName, exportThread } from "../ui/thread-actions.js";

const SHOWN_LETTERS = 12_000;
const APP_URL = "runbus.app-url";

/** @param {Turn[]} turns @param {string} title @param {string} threadId */
function exporter(turns, title, threadId) {
  /** @type {Settings} */
  const settings = {
    title: clip(title, 80),
    url: localStorage.getItem(APP_URL) ?? "http://localhost:3000/",
    field: "",
    approve: "Approve",
    decline: "Decline",
  };
  const name = `${fileName(threadId)}.spec.js`;
  const code = h("pre", { tabindex: "0", role: "region", "aria-label": "The test" });
  const source = () => playwrightTest(turns, settings);
  const show = () => void (code.textContent = clip(source(), SHOWN_LETTERS));
  const setting = (/** @type {keyof Settings} */ key, /** @type {string} */ label, placeholder = "") => {
    const input = h("input", { value: settings[key], placeholder });
    input.addEventListener("input", () => {
      settings[key] = input.value.trim();
      localStorage.setItem(APP_URL, settings.url);
      show();
    });
    return field(label, input);
  };
  const decides = (/** @type {string} */ decision) => turns.some((turn) => turn.decision === decision);
  show();
  return h(
    "div",
    "split slim",
    h(
      "div",
      "detail",
      section(
        "A Playwright test",
        h(
          "p",
          "muted",
          `It opens your app, says what the user said, serves ${plural(turns.length, "recorded run")} in place of the agent, and checks that the answers appear.`,
        ),
        setting("url", "Your app's URL"),
        setting("field", "Selector of its message field", "By default, the last text box"),
        decides("approve") && setting("approve", "Name of its button to approve"),
        decides("decline") && setting("decline", "Name of its button to decline"),
        h(
          "div",
          "",
          button(
            "download",
            "Download the test",
            () => download(name, new Blob([source()], { type: "text/javascript" })),
            "primary",
          ),
        ),
        snippet(`npx playwright test ${name}`),
      ),
      section(
        "An agent that replays it",
        h(
          "p",
          "muted",
          "Any frontend can then be tried against this thread, with no model. Put the file beside your config.",
        ),
        h(
          "div",
          "",
          button("download", "Download the recording", () => exportThread(threadId)),
        ),
        snippet(`[agents.recorded]\nkind = "replay"\nfile = "${exportName(threadId)}"`),
      ),
    ),
    h("div", "pane source", h("div", "list-head", h("span", "mono grow", name), copyButton(source)), code),
  );
}

/** @param {TabContext} context @returns {Tab} */
export function exportTab({ recording, signal, once }) {
  const element = h("div", "contents");
  /** @type {boolean | undefined} */
  let wasLive;

  async function load() {
    const { id, threadId } = recording.run;
    const [runs, thread] = await Promise.all([runsOf(threadId, signal), read(threadPath(threadId), { signal })]);
    const turns = [];
    for (const run of runs.slice(0, runs.findIndex((other) => other.id === id) + 1)) {
      if (!run.skipped) turns.push(await readTurn(run, signal));
    }
    fill(element, exporter(turns, titleOf(thread, thread.messages), threadId));
  }

  function draw() {
    if (wasLive === recording.isLive) return;
    wasLive = recording.isLive;
    if (wasLive)
      fill(
        element,
        empty(
          "code",
          "The run is still going",
          "Once it has ended, export it here as a Playwright test, or as an agent that replays it.",
        ),
      );
    else once(load);
  }
  return { element, draw };
}
