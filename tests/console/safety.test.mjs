// Sign-in, and recordings that hold markup.
import assert from "node:assert/strict";
import { button } from "../interop/lib/chromium.mjs";
import { startHub } from "../interop/lib/processes.mjs";
import { TOKEN, expect, listen, stage } from "./lib/stage.mjs";

const visit = stage({ config: 'cors_origins = "*"' });

visit("the printed link signs in once, and leaves no token in the browser", async ({ t, page }) => {
  const hub = await startHub({});
  t.after(hub.stop);
  const [link] = hub.banner.match(/http:\S+#code=\S+/);
  const [first, second] = await Promise.all([0, 1].map(() => page.context().browser().newContext()));
  t.after(() => Promise.all([first.close(), second.close()]));
  const tab = await first.newPage();
  await tab.goto(link);
  await expect(tab.getByText("Operator")).toBeVisible();
  assert.equal(tab.url(), `${hub.url}/console#/`);
  assert.equal(await tab.evaluate(() => document.cookie), "");
  assert.ok(!JSON.stringify([link, await first.storageState()]).includes(TOKEN));

  const late = await second.newPage();
  await late.goto(link);
  await expect(late.getByRole("alert")).toHaveText("The link has been used");
  await late.getByLabel("Token").fill("wrong");
  await late.keyboard.press("Enter");
  await expect(late.getByRole("alert")).toHaveText("The token is not valid");
});

visit("another port of the host is sent the cookie, and can do nothing with it", async ({ t, page, hub, publish }) => {
  await publish([{ hook: "done" }], { threadId: "kept" });
  let cookie;
  const neighbour = await listen((request, response) => {
    cookie ??= request.headers.cookie;
    response.end();
  });
  t.after(neighbour.stop);
  const tab = await page.context().newPage();
  await tab.goto(neighbour.url);
  assert.match(cookie, /^runbus_session/);
  assert.equal((await fetch(`${hub.url}/v1/threads`, { headers: { cookie } })).status, 401);
  const url = `${hub.url}/v1/threads/kept/runs/forged/events`;
  const answered = tab.waitForResponse(url);
  await tab.evaluate(
    (url) => void fetch(url, { method: "POST", mode: "no-cors", credentials: "include", body: "[]" }),
    url,
  );
  assert.equal((await answered).status(), 401);
});

/** The headers with which whoever has copied both halves of the page's session would use it. */
async function copiedSession(page) {
  const { cookies, origins } = await page.context().storageState();
  const key = origins.flatMap(({ localStorage }) => localStorage).find(({ name }) => name.startsWith("runbus.session"));
  return { cookie: cookies.map(({ name, value }) => `${name}=${value}`).join("; "), "x-runbus-session": key.value };
}

visit("signing out ends the session, also for whoever has a copy of it", async ({ page, hub }) => {
  await expect(page.getByText("Live", { exact: true })).toBeVisible();
  const headers = await copiedSession(page);
  const feed = await fetch(`${hub.url}/v1/feed`, { headers });
  assert.equal(feed.status, 200);
  await button(page, "Sign out").click();
  await page.getByLabel("Token").waitFor();
  await expect(page.locator(".problem")).toHaveText("");
  assert.equal((await fetch(`${hub.url}/v1/threads`, { headers })).status, 401);
  await feed.text();
});

visit("a sign-out that does not reach the hub says so", async ({ page }) => {
  await expect(page.getByText("Live", { exact: true })).toBeVisible();
  await page.route("**/v1/session", (route) =>
    route.request().method() === "DELETE" ? route.abort() : route.fallback(),
  );
  await button(page, "Sign out").click();
  await expect(page.getByRole("alert")).toContainText("the hub has not ended the session");
});

visit("a named origin sends the cookie, and can neither use nor replace the console's session", async ({ t, page }) => {
  const app = await listen((request, response) => response.end());
  t.after(app.stop);
  const hub = await startHub({ config: `cors_origins = ["${new URL(app.url).origin}"]` });
  t.after(hub.stop);
  const context = await page.context().browser().newContext();
  t.after(() => context.close());
  const operator = await context.newPage();
  await operator.goto(hub.banner.match(/http:\S+#code=\S+/)[0]);
  await expect(operator.getByText("Operator")).toBeVisible();
  const { token } = await hub.json("/v1/tokens", { method: "POST", body: { scopes: ["read"] } });

  const tab = await context.newPage();
  await tab.goto(app.url);
  const call = (method, path, headers) =>
    tab.evaluate(
      async ([url, init]) => (await fetch(url, init)).status,
      [hub.url + path, { method, headers, credentials: "include" }],
    );
  const sent = tab.waitForRequest(`${hub.url}/v1/threads`);
  assert.equal(await call("GET", "/v1/threads", {}), 401);
  assert.match((await (await sent).allHeaders()).cookie, /runbus_session/);
  assert.equal(await call("POST", "/v1/session", { "X-Runbus-Session": "" }), 401);
  const own = { Authorization: `Bearer ${token}` };
  assert.deepEqual([await call("POST", "/v1/session", own), await call("DELETE", "/v1/session", own)], [200, 204]);
  await operator.reload();
  await expect(operator.getByText("Operator")).toBeVisible();
});

visit("revoking the token signs its open console out", async ({ page, hub, tokenId }) => {
  await expect(page.getByText("Live", { exact: true })).toBeVisible();
  await hub.request(`/v1/tokens/${tokenId}`, { method: "DELETE" });
  await expect(page.getByRole("alert")).toHaveText("The session has ended; sign in again");
});

visit(
  "markup stays text in every view, and a DOM snapshot neither runs nor fetches",
  async ({ t, page, open, publish, faults }) => {
    const asked = [];
    const witness = await listen((request, response) => response.end(void asked.push(request.url)));
    t.after(witness.stop);
    const markup = `"'><img id=injected src=${witness.url}/img onerror="top.ran=1"><script>top.ran=1</script>`;
    const html = `<meta http-equiv=refresh content="0;${witness.url}/refresh"><link rel=stylesheet href=${witness.url}/css>
    <body onload="top.ran=1"><h1>Snapshot</h1>${markup}<iframe src=${witness.url}/frame></iframe><img name=querySelector>
    <style>@import url(${witness.url}/import); h1 { background: url(${witness.url}/background) }</style>
    <svg onload="top.ran=1"><image href="${witness.url}/svg"/></svg><video autoplay src=${witness.url}/video></video>`;
    const odd = { toString: 1, length: markup };
    const custom = (name, value) => ({ hook: "custom", name, value });
    const place = await publish(
      [
        { hook: "step", name: markup },
        { hook: "subagent", name: markup },
        { hook: "reasoning", delta: markup },
        { hook: "text", delta: `${markup} **${markup}** \`${markup}\`` },
        { hook: "subagent_end" },
        { hook: "tool_call", name: markup, id: markup, args: { [markup]: markup } },
        { hook: "tool_result", content: markup },
        { hook: "state", state: { [markup]: markup, constructor: odd } },
        { hook: "activity", name: markup, content: { title: markup, status: markup, [markup]: [odd] } },
        { type: markup, delta: odd, timestamp: odd },
        custom("runbus.mcp", { server: markup, direction: "request", id: odd, method: markup, params: { name: odd } }),
        custom("runbus.mcp", { server: odd, direction: "response", method: odd, toolCallId: odd, error: markup }),
        custom("runbus.mcp", null),
        custom("runbus.screenshot", { dataUrl: `${witness.url}/screenshot`, url: markup }),
        custom("runbus.dom", { html, width: odd, height: 1e9, url: markup }),
        { hook: "interrupt", reason: markup, message: markup, toolCallId: markup },
      ],
      { threadId: markup, runId: markup, project: markup },
    );

    const views = [
      "timeline",
      "replay",
      "traces",
      "events",
      "state",
      "tools",
      "approvals",
      "ui",
      "mcp",
      "screens",
      "export",
    ];
    const pages = [
      "",
      "threads",
      "runs",
      "approvals",
      place.split("/runs/")[0],
      `playground?thread=${encodeURIComponent(markup)}`,
    ];
    for (const view of [...pages, ...views.map((name) => `${place}/${name}`)]) {
      await page
        .locator("main")
        .evaluate((main) => main.querySelector(".tab, .page-body, .split")?.setAttribute("data-old", ""));
      await open(view === "" ? "?minutes=60" : view);
      await expect(
        page
          .locator(":is(.tab > *, .page > :is(.page-body, .split)):not([data-old])")
          .filter({ hasText: "<img id=injected" })
          .first(),
        view,
      ).toBeAttached();
      assert.equal(await page.locator("#injected").count(), 0, view);
    }
    assert.deepEqual(faults, []);

    await open(`${place}/screens`);
    await expect(page.getByText("This screenshot is not a picture.")).toBeVisible();
    await button(page, "DOM").click();
    await expect
      .poll(() =>
        page.locator("iframe").evaluate((frame) => frame.contentDocument.getElementById("injected")?.complete),
      )
      .toBe(true);
    assert.equal(await page.evaluate(() => window.ran), undefined);
    await assert.rejects(
      page.evaluate(() => (document.body.innerHTML = "<b>")),
      /TrustedHTML/,
    );
    assert.deepEqual(asked, []);
    // The browser has reported what the policies stopped.
    page.removeAllListeners("console");
    assert.ok(faults.splice(0).some((fault) => /Content Security Policy/.test(fault)));
  },
);
