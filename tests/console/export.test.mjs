// What the console exports, run against an app that uses the official client.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtemp, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { build } from "esbuild";
import { button, chromiumPath } from "../interop/lib/chromium.mjs";
import { startHub } from "../interop/lib/processes.mjs";
import { TOKEN, expect, listen, stage } from "./lib/stage.mjs";

const visit = stage();
const here = (path) => fileURLToPath(new URL(path, import.meta.url));

/** Whatever would end a string, a template, a comment or a line. */
const QUOTES = `It's "so" \`\${process.exit(7)}\` \\ */ "); process.exit(7); (" \u2028 </script> end`;

async function serveApp(t) {
  const { outputFiles } = await build({
    entryPoints: [here("app/chat.js")],
    nodePaths: [here("../interop/node_modules")],
    bundle: true,
    write: false,
  });
  const app = await listen(({ url }, response) => {
    response.setHeader(
      "Content-Type",
      url === "/chat.js" ? "text/javascript; charset=utf-8" : "text/html; charset=utf-8",
    );
    response.end(
      url === "/chat.js"
        ? outputFiles[0].text
        : '<ul></ul><p hidden><button>Go ahead</button></p><input><script src="/chat.js"></script>',
    );
  });
  t.after(app.stop);
  return app;
}

/** Downloads the test and the recording from the view that `openView` opens, and gives a way to run that test. */
async function exported(t, page, openView, approveButton) {
  const app = await serveApp(t);
  const directory = await mkdtemp(join(tmpdir(), "runbus-export-"));
  t.after(() => rm(directory, { recursive: true }));
  await openView();
  await page.getByLabel("Your app's URL").fill(app.url);
  if (approveButton) await page.getByLabel("Name of its button to approve").fill(approveButton);
  for (const name of ["Download the test", "Download the recording"]) {
    const [download] = await Promise.all([page.waitForEvent("download"), button(page, name).click()]);
    await download.saveAs(join(directory, download.suggestedFilename()));
  }

  await symlink(here("node_modules"), join(directory, "node_modules"));
  async function playwright(timeout, env) {
    const config = { timeout: 60_000, expect: { timeout }, use: { launchOptions: { executablePath: chromiumPath() } } };
    await writeFile(join(directory, "playwright.config.mjs"), `export default ${JSON.stringify(config)}`);
    const options = { cwd: directory, env: { ...process.env, ...env } };
    return promisify(execFile)(here("node_modules/.bin/playwright"), ["test", "t.spec.js"], options);
  }
  return { app, directory, playwright };
}

visit(
  "the exported test passes with pictures and links, and with runs that end in the app's own tool",
  async ({ t, page, open, run }) => {
    const answer = [
      "![A very long description of the picture](https://maps.example/a_(b).png)",
      'See [the map](https://maps.example/Lisbon_(city)/and/a/long/way/further "with a title") or [this][1].',
      "",
      "[1]: https://maps.example/a/definition/that/is/longer/than/any/phrase",
    ];
    const script = [
      { hook: "text", delta: answer.join("\n") },
      { hook: "tool_call", name: "paint", args: {} },
      { hook: "done" },
    ];
    await run("puppet", "First", { threadId: "t", forwardedProps: { script } });
    const place = await run("puppet", "Second", { threadId: "t", forwardedProps: { script } });
    const { playwright } = await exported(t, page, () => open(`${place}/export`));
    assert.match((await playwright(30_000)).stdout, /1 passed/);
  },
);

visit("the exported test presses the button that the hub takes each answer for", async ({ page, open, run }) => {
  const interrupts = [{ id: "i", reason: "approval" }];
  const script = [{ type: "RUN_FINISHED", outcome: { type: "interrupt", interrupts } }];
  const answers = [
    ["Decline", { status: "resolved", payload: '{"approved": false}' }],
    ["Approve", { status: "resolved", payload: '{"approved": true}' }],
    ["Decline", { status: "resolved", payload: "false" }],
    ["Approve", { status: "resolved", payload: { city: "Lisbon" } }],
    ["Decline", { status: "cancelled" }],
  ];
  let place;
  for (const [, answer] of answers) {
    await run("puppet", "Go", { threadId: "t", forwardedProps: { script } });
    place = await run("puppet", "", { threadId: "t", messages: [], resume: [{ interruptId: "i", ...answer }] });
  }
  await open(`${place}/export`);
  const source = await page.getByRole("region", { name: "The test", exact: true }).textContent();
  assert.deepEqual(
    [...source.matchAll(/"button", \{ name: "(\w+)"/g)].map(([, name]) => name),
    answers.map(([name]) => name),
  );
});

visit(
  "the exported test passes on the app and fails on a broken one, and the recording serves it too",
  async ({ t, page, hub, token, open, run, publish }) => {
    const thread = () => hub.json("/v1/threads/t", { token });
    await run("human_in_the_loop", QUOTES, { threadId: "t" });
    const { messages, interrupts } = await thread();
    await run("human_in_the_loop", "", {
      threadId: "t",
      messages,
      resume: [{ interruptId: interrupts[0].id, status: "resolved" }],
    });
    const answer = `**Bold** and then: don't "quote" me on ${"'".repeat(3)} that, process.exit(7) */`;
    const place = await publish([{ hook: "text", delta: answer }, { hook: "done" }], { threadId: "t" });

    const { app, directory, playwright } = await exported(t, page, () => open(`${place}/export`), "Go ahead");
    assert.match((await playwright(30_000)).stdout, /1 passed/);
    await assert.rejects(
      playwright(2000, { APP_URL: `${app.url}/?broken` }),
      ({ code, stdout }) => code === 1 && /I need your approval first/.test(stdout),
    );

    const replaying = await startHub({
      config: `[agents.default]\nkind = "replay"\nspeed = 0\nfile = ${JSON.stringify(join(directory, "t.ndjson"))}`,
    });
    t.after(replaying.stop);
    const tab = await page.context().newPage();
    await tab.route("**/agent", async (route) => {
      const headers = { Authorization: `Bearer ${TOKEN}` };
      await route.fulfill({ response: await route.fetch({ url: replaying.url, headers }) });
    });
    await tab.goto(app.url);
    await tab.getByRole("textbox").pressSequentially("Anything\n");
    await button(tab, "Go ahead").click();
    await expect(tab.getByRole("listitem")).toHaveText([
      "Anything",
      "I need your approval first.",
      "Approved, and done.",
    ]);
  },
);
