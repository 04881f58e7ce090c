// The operator's day: looking into tenants, and managing tenants, users, tokens and usage.
//
// The operator sees the whole hub, so the tests that need their own tenant empty come first.
import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { text } from "node:stream/consumers";
import { after } from "node:test";
import { button } from "../interop/lib/chromium.mjs";
import { by, conversation, figure, rows, using } from "./lib/parts.mjs";
import { TOKEN, expect, listen, stage } from "./lib/stage.mjs";

const notices = [];
const receiver = await listen(async (request, response) => {
  notices.push({ headers: request.headers, body: await text(request) });
  response.end();
});
after(receiver.stop);
const visit = stage({ config: `allowed_webhooks = ["${receiver.url}/"]\n[tenants.fixed]\nmax_concurrent_runs = 7` });

const ODD_NAME = `<img src=x onerror=alert(1)> a/b?c#d %2F "é'`;
const HELLO = [{ hook: "text", delta: "Hello" }, { hook: "done" }];

const dialog = (page) => page.getByRole("dialog");
const link = (within, name) => within.getByRole("link", { name, exact: true });
const pages = (page) => page.getByRole("navigation", { name: "Pages" }).getByRole("link");
const row = (page, name) => page.locator("tbody tr").filter({ hasText: name });
const cells = (page, name) => row(page, name).getByRole("cell");
const day = (offset = 0) => new Date(Date.now() + offset * 86_400_000).toISOString().slice(0, 10);

/** Presses a dialog's button, and waits until that has worked. */
async function confirm(page, label) {
  await button(dialog(page), label).click();
  await expect(dialog(page)).toHaveCount(0);
}

async function downloaded(page, label) {
  const [file] = await Promise.all([page.waitForEvent("download"), button(page, label).click()]);
  return { name: file.suggestedFilename(), text: await text(await file.createReadStream()) };
}

function jwt(secret, tenant, sub) {
  const parts = [{ alg: "HS256" }, { tenant, sub, exp: Math.floor(Date.now() / 1000) + 600 }];
  const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return `${signed}.${createHmac("sha256", secret).update(signed).digest("base64url")}`;
}

const statusWith = async (hub, token) => (await hub.request("/v1/session", { token })).status;

visit(
  "an empty list leads to the tenants that have runs, where the operator can read but not run",
  async ({ page, hub, tenant, become, open, publish }) => {
    await publish(HELLO, { threadId: "ended" });
    const live = await publish([{ hook: "text", delta: "Going" }]);
    await become(TOKEN);
    const elsewhere = page.getByRole("region", { name: "Other tenants" });
    await expect(elsewhere.getByRole("link")).toHaveText([`${tenant} 2 runs`, "All tenants"]);
    await open("runs");
    await page.getByRole("heading", { name: "Runs", exact: true }).waitFor();
    await elsewhere.getByRole("link", { name: tenant }).click();
    await expect(rows(page)).toHaveCount(2);
    assert.equal(page.url(), `${hub.url}/console?tenant=${tenant}#/runs`);
    await expect(pages(page)).toHaveText([
      /Overview/,
      /Threads/,
      /Runs/,
      /Approvals/,
      "Usage",
      "Users",
      "Tokens",
      "Tenants",
    ]);

    await rows(page).first().click();
    await page.reload();
    await expect(page).toHaveTitle(new RegExp(`^Run 1 of 1 · .* · ${tenant} · runbus$`));
    assert.ok(page.url().includes(live));
    await expect(figure(page, "Status")).toHaveText("running");
    await expect(button(page, "Stop")).toHaveCount(0);
    await link(page, "Leave").click();
    await expect(button(page, "Tenant: default")).toBeVisible();

    await page.goto(`${hub.url}/console?tenant=nobody#/runs`);
    await expect(page.getByRole("heading")).toHaveText("There is no such tenant");
  },
);

visit(
  "two windows follow two tenants, and a hidden one catches up",
  async ({ page, hub, tenant, token, become, open, openWindow, publish }) => {
    const { token: ofFixed } = await hub.json("/v1/tokens", { method: "POST", body: { tenant: "fixed" } });
    const say = (delta, token) => publish([{ hook: "text", delta }], { threadId: "same", token });
    await Promise.all([say("Ours", token), say("Theirs", ofFixed)]);
    await become(TOKEN);
    await open("threads");
    const other = await openWindow("threads");
    for (const [window, name] of [
      [page, tenant],
      [other, "fixed"],
    ]) {
      await window.getByRole("heading", { name: "No threads yet" }).waitFor();
      await window.keyboard.type("gi");
      await window.getByLabel("Find a tenant").fill(name);
      await window.keyboard.press("Enter");
      await rows(window).click();
      await conversation(window).waitFor();
    }
    await Promise.all([say(" one", token), say(" two", ofFixed)]);
    await expect(conversation(page)).toHaveText("Ours one");
    await expect(conversation(other)).toHaveText("Theirs two");

    const setHidden = (value) =>
      page.evaluate((value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
      }, value);
    /** The tenant's open streams, less the one that asks. */
    async function viewers() {
      const reader = (await hub.request("/v1/feed", { token })).body.pipeThrough(new TextDecoderStream()).getReader();
      let received = "";
      while (!/"viewers":\d+\D/.test(received)) received += (await reader.read()).value;
      await reader.cancel();
      return /"viewers":(\d+)/.exec(received)[1] - 1;
    }
    assert.ok((await viewers()) > 0);
    await setHidden(true);
    await expect.poll(viewers, { intervals: [1000] }).toBe(0);
    await say(" three", token);
    await setHidden(false);
    await expect(conversation(page)).toHaveText("Ours one three");
  },
);

visit(
  "a tenant is added, limited, given secrets, suspended and erased",
  async ({ page, hub, tenant, become, open }) => {
    const settings = () => hub.json("/v1/tenants/newco");
    await become(TOKEN);
    await open("tenants");
    await button(page, "Add a tenant").click();
    for (const [name, problem] of [
      [tenant, /has this name already/],
      ["new co", /1 to 64 letters/],
      ["..", /cannot put the name/],
    ]) {
      await dialog(page).getByLabel("Name").fill(name);
      await page.keyboard.press("Enter");
      await expect(dialog(page).getByRole("alert")).toHaveText(problem);
    }
    assert.equal((await hub.json(`/v1/tenants/${tenant}`)).maxConcurrentRuns, 5);
    await dialog(page).getByLabel("Name").fill("newco");
    await confirm(page, "Add");

    await hub.json("/v1/tenants/newco", { method: "PATCH", body: { maxStoredBytes: 123_456_789_012, maxViewers: 9 } });
    await page.reload();
    await button(page, "Edit limits").click();
    const whole = page.getByRole("group", { name: "The whole tenant" });
    await whole.getByLabel("Tokens a day").fill("50000");
    await whole.getByLabel("Open streams").clear();
    await page.getByRole("group", { name: "Each user" }).getByLabel("Stored").fill("1.5");
    await confirm(page, "Save");
    await expect(page.locator(".gauge").first()).toHaveText("Tokens today0 of 50,000");
    const { maxStoredBytes, maxViewers, eachUser } = await settings();
    assert.deepEqual([maxStoredBytes, maxViewers, eachUser.maxStoredBytes], [123_456_789_012, null, 1.5 * 1024 ** 2]);

    const secrets = dialog(page).getByLabel("Secrets, one a line");
    const accepted = (...keys) => Promise.all(keys.map((key) => statusWith(hub, jwt(key, "newco", "ada"))));
    await button(page, "Set a JWT secret").click();
    await button(page, "Generate one").click();
    await button(page, "Generate one").click();
    const [old, fresh] = (await secrets.inputValue()).split("\n");
    await confirm(page, "Save");
    await expect(page.getByRole("main")).toContainText("2 secrets");
    assert.deepEqual(await accepted(old, fresh), [200, 200]);
    await button(page, "Rotate JWT secrets").click();
    await secrets.fill(fresh);
    await confirm(page, "Save");
    assert.deepEqual(await accepted(old, fresh), [401, 200]);

    await button(page, "Suspend").click();
    await confirm(page, "Suspend");
    assert.deepEqual(await accepted(fresh), [403]);
    await button(page, "Resume").press("Enter");
    await expect(button(page, "Suspend")).toBeVisible();
    assert.deepEqual(await accepted(fresh), [200]);

    await button(page, "Erase").click();
    await dialog(page).getByRole("textbox").fill("newco");
    await confirm(page, "Erase");
    await expect(row(page, "fixed")).toContainText("config file");
    await expect(row(page, "newco")).toHaveCount(0);

    await link(page, "fixed").click();
    await expect(page.getByRole("main")).toContainText("Concurrent runs7");
    await expect(page.getByRole("main").getByRole("button")).toHaveCount(0);
  },
);

visit("a webhook keeps its URL and signs with its new secret", async ({ page, hub, tenant, become, open, publish }) => {
  const webhook = { url: `${receiver.url}/runs`, secret: `whsec_${"A".repeat(44)}` };
  await hub.json(`/v1/tenants/${tenant}`, { method: "PATCH", body: { webhook } });
  await become(TOKEN);
  await open(`tenants/${tenant}`);
  await button(page, "Rotate webhook secrets").click();
  await button(page, "Generate one").click();
  const [, key] = /^whsec_(.+)$/.exec(await dialog(page).getByRole("textbox").inputValue());
  await confirm(page, "Save");
  await publish(HELLO);
  await expect.poll(() => notices.length).toBe(1);
  const [{ headers, body }] = notices;
  const signed = `${headers["webhook-id"]}.${headers["webhook-timestamp"]}.${body}`;
  const signature = createHmac("sha256", Buffer.from(key, "base64")).update(signed).digest("base64");
  assert.equal(headers["webhook-signature"], `v1,${signature}`);
});

visit(
  "a user is capped, traced to a failed run, blocked and erased, whatever their name",
  async ({ page, hub, token, become, lookInto, run, publish }) => {
    const traceId = "4bf92f3577b34da6a3ce929d0e0e4736";
    const start = async () =>
      (await hub.request("/agents/echo", { method: "POST", token, body: { messages: [] }, ...by(ODD_NAME) })).status;
    await publish(using(900, 300), by(ODD_NAME));
    await run("puppet", "Crash", by(ODD_NAME, { traceparent: `00-${traceId}-00f067aa0ba902b7-01` }));
    const known = hub.puppetInputs.at(-1).threadId;
    await run("puppet", "Crash", by("bob"));
    await become(TOKEN);
    await lookInto("users");
    await expect(rows(page)).toHaveText([ODD_NAME, "bob"]);
    await expect(cells(page, "bob").nth(3)).toHaveText("unknown");

    await button(row(page, ODD_NAME), "Edit limits").click();
    await dialog(page).getByLabel("Tokens a day").fill("1000");
    await confirm(page, "Save");
    await expect(cells(page, ODD_NAME)).toHaveText([/own limits/, "2", /B$/, "≥ 1.2K of 1K", ""]);
    assert.equal(await start(), 429);

    await link(page, ODD_NAME).click();
    await expect(page.getByRole("main")).toContainText("Today's tokens are used up");
    await link(page, "Failed runs").click();
    await expect(page.getByLabel("Filter by user")).toHaveValue(ODD_NAME);
    await expect(page.locator("tbody tr")).toHaveText([/Out of tea/]);
    await rows(page).click();
    await expect(figure(page, "Trace id")).toHaveText(traceId);
    await expect(figure(page, "Agent's thread id")).toHaveText(known);
    await figure(page, "User").getByRole("link").click();

    await button(page, "Block").press("Enter");
    await confirm(page, "Block");
    assert.equal(await start(), 403);
    await button(page, "Unblock").press("Enter");
    await expect(button(page, "Block")).toBeVisible();
    assert.equal(await start(), 429);

    await button(page, "Erase").press("Enter");
    await dialog(page).getByRole("textbox").fill("bob");
    await page.keyboard.press("Enter");
    await expect(dialog(page).getByRole("alert")).toHaveText("That is not the name");
    await dialog(page).getByRole("textbox").fill(ODD_NAME);
    await page.keyboard.press("Enter");
    await expect(page.getByText("The hub has deleted 2 threads.")).toBeVisible();
    assert.deepEqual(JSON.parse((await downloaded(page, "Save the ids")).text), [{ agent: "puppet", threadId: known }]);
    await confirm(page, "Close");
    await expect(rows(page)).toHaveText(["bob"]);
  },
);

visit("users are paged and found by name, and filter runs and threads", async ({ page, open, publish }) => {
  const names = Array.from({ length: 52 }, (_, index) => `user-${index + 10}`);
  for (const name of [...names, "user-2"])
    await publish([{ hook: "text", delta: `For ${name}` }, { hook: "done" }], by(name));
  await open("users");
  await expect(rows(page)).toHaveCount(50);
  await button(page, "Show more").click();
  await expect(rows(page)).toHaveCount(53);
  await page.getByRole("searchbox").fill("user-2");
  await expect(rows(page)).toHaveText(["user-2", ...names.slice(10, 20)]);
  await expect(button(page, "Show more")).toBeHidden();

  for (const list of ["runs", "threads"]) {
    await open(list);
    await expect(rows(page)).toHaveCount(50);
    await page.getByLabel("Filter by user").fill("user-10");
    await page.keyboard.press("Enter");
    await expect(rows(page)).toHaveText(["For user-10"]);
    await page.reload();
    await expect(rows(page)).toHaveText(["For user-10"]);
  }
});

visit(
  "a token is shown once, outlasts the session only with the maker's own, and is revoked",
  async ({ page, hub, tenant, become, lookInto }) => {
    await become(TOKEN);
    await lookInto("tokens");
    await expect(page.locator("tbody tr")).toHaveCount(1);
    await button(page, "Create a token").click();
    await dialog(page).getByLabel("Name").fill(ODD_NAME);
    await dialog(page).getByLabel("publish").uncheck();
    await dialog(page).getByLabel("Your own token").fill("wrong");
    await button(page, "Create").click();
    await expect(dialog(page).getByRole("alert")).toHaveText("The token is not valid");
    await dialog(page).getByLabel("Your own token").fill(TOKEN);
    await button(page, "Create").click();
    const made = await dialog(page).locator("pre").textContent();
    await confirm(page, "Close");
    const identity = await hub.json("/v1/session", { token: made });
    assert.deepEqual([identity.tenant, identity.scopes, identity.expiresAt], [tenant, ["run", "read"], null]);
    await expect(cells(page, ODD_NAME)).toHaveText([/./, "run, read", "just now", "never", ""]);
    const kept = JSON.stringify([await page.content(), await page.context().storageState()]);
    assert.ok(!kept.includes(made) && !kept.includes(TOKEN));

    await button(row(page, ODD_NAME), "Revoke").press("Enter");
    await confirm(page, "Revoke");
    await expect(row(page, ODD_NAME)).toHaveCount(0);
    assert.equal(await statusWith(hub, made), 401);

    await button(page, "Create a token").click();
    await dialog(page).getByLabel("Expires").selectOption("With this session");
    await expect(dialog(page).getByLabel("Your own token")).toBeHidden();
    await button(page, "Create").click();
    await expect(page.getByRole("dialog", { name: "Copy the new token" })).toContainText("and expires on");
  },
);

visit(
  "usage is charted, grouped and downloaded, and unreported tokens are unknown",
  async ({ page, hub, tenant, become, open, run, publish }) => {
    await publish(using(1000, 234, "large"), by("ada"));
    await publish(using(50, 5, "small"), by("ada"));
    await publish(using(10, 1, "small"), by(ODD_NAME));
    await run("echo", "Hello", by("bob"));
    await hub.publish(using(7_000_000, 0, "large"));
    await become(TOKEN);
    await open("usage");
    const chart = (name) => page.getByRole("region", { name });
    await expect(chart("Most tokens by tenant").getByRole("listitem").first()).toHaveText("default7M");
    await expect(chart("Most tokens by model").getByRole("listitem").first()).toHaveText("large7M");
    await expect(cells(page, tenant)).toHaveText([tenant, "4", "1", "1,060", "0", "240", "0", "≥ 1,300"]);

    await link(row(page, tenant), tenant).click();
    await expect(page.locator("tbody td:first-child")).toHaveText(["ada", ODD_NAME, "bob"]);
    await expect(cells(page, "bob")).toHaveText(["bob", "1", "1", "–", "–", "–", "–", "unknown"]);
    await expect(chart("Most tokens by agent").getByRole("listitem")).toHaveText(["published1.3K", "echounknown"]);
    await expect(chart("Runs by day")).toContainText("41 with unknown tokens");
    await expect(chart("Runs by day").locator(".bars > span")).toHaveCount(30);
    await expect(chart("Runs by day").locator(".bars > :last-child > i")).toHaveCount(2);

    await link(row(page, "ada"), "ada").click();
    await expect(chart("Tokens by day")).toContainText("1.28K1.05K in · 239 out");
    await page.getByLabel("Period").selectOption("Today");
    await page.getByRole("checkbox", { name: "Agent" }).uncheck();
    await page.getByRole("checkbox", { name: "Model" }).check();
    await page.reload();
    await expect(page.locator(":is(tbody, tfoot) td:last-child")).toHaveText(["1,234", "55", "1,289"]);
    const csv = await downloaded(page, "Download CSV");
    assert.equal(csv.name, `usage-${tenant}-${day()}-to-${day()}.csv`);
    assert.match(csv.text, /^model,runs,.*\nlarge,1,0,1000,234,1234,.*\nsmall,1,0,50,5,55,.*\n$/);

    await page.getByLabel("First day").fill(day(-400));
    await expect(chart("Runs by day").locator(".bars > span")).toHaveCount(81);
    await expect(chart("Tokens by day")).toContainText("1.28K");
    await page.getByLabel("Last day").fill(day(-1));
    await expect(page.getByRole("heading", { name: "No usage in this period" })).toBeVisible();
  },
);

visit(
  "an admin, a reader and an end user are each offered what they may do",
  async ({ page, hub, tenant, become, open, lookInto, publish }) => {
    const secret = "a-secret-of-more-than-thirty-two-bytes";
    await hub.json(`/v1/tenants/${tenant}`, {
      method: "PATCH",
      body: { jwt: { secret }, eachUser: { maxTokensPerDay: 500 } },
    });
    await publish(using(100, 20), by("ada"));
    await publish(using(3, 4), by("bob"));
    const common = ["Overview", "Threads", "Runs", "Approvals"];
    const actions = page.getByRole("button", { name: /Edit limits|Block|Erase|^Tenant:/ });
    async function isRefused(place) {
      await open("runs");
      await rows(page).first().waitFor();
      await open(place);
      await expect(page.getByRole("main")).toContainText("This page is not for this session");
    }

    await expect(pages(page)).toHaveText([...common, "Playground", "Usage", "Users", "Tokens"]);
    await isRefused("tenants");
    await page.goto(`${hub.url}/console?tenant=fixed#/runs`);
    await expect(page.getByRole("heading")).toHaveText("This link is for another tenant");
    await lookInto("users");
    await expect(actions).toHaveCount(6);

    await become((await hub.json("/v1/tokens", { method: "POST", body: { tenant, scopes: ["read"] } })).token);
    await expect(pages(page)).toHaveText([...common, "Usage", "Users"]);
    await page.keyboard.type("gs");
    await expect(rows(page)).toHaveText(["ada", "bob"]);
    await expect(actions).toHaveCount(0);
    await isRefused("tokens");

    await become(jwt(secret, tenant, "ada"));
    await expect(pages(page)).toHaveText([...common, "Playground", "Usage"]);
    await open("usage");
    await expect(page.locator("tfoot td:last-child")).toHaveText("120");
    await expect(page.getByLabel("Filter by user")).toHaveCount(0);
    await link(page, "Your limits").click();
    await expect(page.locator(".gauge").first()).toHaveText("Tokens today120 of 500");
    await expect(actions).toHaveCount(0);
    await isRefused("users/bob");
  },
);
