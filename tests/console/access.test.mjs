// Every view, in both colour schemes and on a phone: nothing overflows, and axe finds no serious fault.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { asking, by, conversation, using } from "./lib/parts.mjs";
import { TOKEN, expect, stage } from "./lib/stage.mjs";

const visit = stage();
const AXE = await readFile(fileURLToPath(import.meta.resolve("axe-core/axe.min.js")), "utf8");
const LONG = "a_name_that_has_no_end_".repeat(8);

/** Each view, with something that shows that it has loaded. */
async function views({ run, publish }) {
  const planned = await run("planner", "Plan a trip", { threadId: "trip", project: LONG });
  const weather = await run("weather", "Oslo and Atlantis?");
  const schema = { properties: { [LONG]: { type: "string" }, pick: { enum: [LONG] } } };
  await run("puppet", LONG, {
    threadId: `${LONG}-asking`,
    ...asking({ reason: LONG, message: LONG, responseSchema: schema }),
  });
  const faulty = await publish(
    [
      { hook: "step", name: LONG },
      { hook: "state", state: { [LONG]: LONG } },
      { hook: "activity", name: LONG, content: { title: LONG, status: LONG, [LONG]: LONG } },
      { type: "TEXT_MESSAGE_CONTENT", messageId: "m", delta: LONG },
      { type: "STEP_FINISHED", stepName: "never begun" },
      { hook: "custom", name: "runbus.dom", value: { html: "<h1>Cart</h1>", url: LONG } },
      { hook: "tool_call", name: LONG, args: { [LONG]: LONG } },
      { hook: "error", message: LONG, code: LONG },
    ],
    { threadId: LONG, runId: LONG },
  );
  const ofRun = (place) => [
    [`${place}/timeline`, ".bar"],
    [`${place}/replay`, "article"],
    [`${place}/traces`, "[role=option]"],
    [`${place}/state`, ".json"],
    [`${place}/tools`, ".json"],
    [`${place}/ui`, ".preview"],
    [`${place}/export`, ".source"],
  ];
  return [
    ["?minutes=60", "tbody a"],
    ["threads", "tbody a"],
    ["runs", "tbody a"],
    ["approvals", "article"],
    ["threads/trip", "article"],
    [`threads/${LONG}`, "article"],
    ["playground", ".empty"],
    [`playground?thread=${LONG}-asking`, "fieldset"],
    ...ofRun(planned),
    [`${planned}/approvals`, "article"],
    [`${weather}/mcp`, ".json"],
    ...ofRun(faulty),
    [`${faulty}/events?show=findings`, ".finding"],
    [`${faulty}/screens`, "iframe"],
    ["nowhere", ".empty"],
  ];
}

/** In the page: the elements that can be scrolled sideways or stick out, but for those that are meant to scroll. */
function overflowing() {
  const isCut = (element) => ["hidden", "clip"].includes(getComputedStyle(element).overflowX);
  const isWider = (element) => element.clientWidth > 0 && element.scrollWidth > element.clientWidth + 1;
  const boxes = document.querySelectorAll(
    "html, main, .page-header, .page-body, .chat, .detail, .panel, .card, .run-summary, .toolbar, .player, .sidebar, dialog",
  );
  const faulty = [...boxes].filter((box) => isWider(box) && (box.matches("main") || !isCut(box)));
  return faulty.map(({ className, tagName }) => className || tagName);
}

/** Gives the faults of the view that the page shows. */
async function faultsOf(page, view) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(AXE);
  const { violations } = await page.evaluate(() =>
    window.axe.run({ iframes: false, preload: false, resultTypes: ["violations"] }),
  );
  const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
  const placesOf = (nodes) => nodes.slice(0, 3).map(({ target }) => target);
  return [
    ...serious.map(({ id, nodes }) => `${id} at ${placesOf(nodes).join(" | ")}`),
    ...(await page.evaluate(overflowing)).map((box) => `${box} overflows`),
  ].map((fault) => `${view.replaceAll(LONG, "LONG")}: ${fault}`);
}

/** Goes to a view, and waits until it, and not the one before, has loaded. */
async function show(page, go, loaded) {
  await page.evaluate(() =>
    document.querySelector(":is(.tab > *, .page:not(:has(.tab)))")?.setAttribute("data-old", ""),
  );
  await go();
  await page.locator(`main :is(${loaded}):not([data-old] *)`).first().waitFor();
}

for (const [colorScheme, width, height] of [
  ["light", 1280, 720],
  ["dark", 390, 844],
]) {
  visit(
    `every view fits ${width} px, and has no serious fault in ${colorScheme} colours`,
    async ({ page, open, ...makers }) => {
      await page.setViewportSize({ width, height });
      await page.emulateMedia({ colorScheme });
      const faults = [];
      const check = async (view) => faults.push(...(await faultsOf(page, view)));
      for (const [place, loaded] of await views(makers)) {
        await show(page, () => open(place), loaded);
        await check(place);
      }
      await page.keyboard.press("?");
      await check("the keys");
      await page.keyboard.press("Escape");
      await page.getByRole("button", { name: "Sign out" }).click();
      await page.getByLabel("Token").waitFor();
      await check("signing in");
      assert.deepEqual(faults, []);
    },
  );

  visit(
    `the operator's views fit ${width} px, and have no serious fault in ${colorScheme} colours`,
    async ({ page, hub, tenant, token, become, open, lookInto, run, publish }) => {
      const model = LONG.slice(0, 128);
      await publish(using(900, 100, model), by(LONG));
      const traced = await run("echo", "Hello", by(LONG, { traceparent: `00-${"a".repeat(32)}-${"b".repeat(16)}-01` }));
      const settings = { blocked: true, limits: { maxTokensPerDay: 1000, maxStoredBytes: 1e9 } };
      await hub.json(`/v1/users/${LONG}`, { method: "PUT", token, body: settings });
      await hub.json("/v1/tokens", { method: "POST", token, body: { name: LONG, agents: ["echo"] } });
      await hub.json(`/v1/tenants/${LONG.slice(0, 64)}`, { method: "PUT", body: { suspended: true } });
      await become(TOKEN);
      await page.setViewportSize({ width, height });
      await page.emulateMedia({ colorScheme });
      const faults = [];
      for (const [go, place, loaded, dialog] of [
        [open, "runs", ".elsewhere a", /^Tenant:/],
        [open, "usage?by=user", "tbody a"],
        [open, "tenants", "tbody a"],
        [open, `tenants/${LONG.slice(0, 64)}`, ".gauge", "Edit limits"],
        [open, `tokens?search=${tenant}`, "tbody tr", "Create a token"],
        [lookInto, `usage?by=user,model&model=${model}`, "tbody a"],
        [lookInto, "users", "tbody a"],
        [lookInto, `users/${LONG}`, "tbody a", "Erase"],
        [lookInto, `${traced}/timeline`, ".bar"],
      ]) {
        await show(page, () => go(place), loaded);
        faults.push(...(await faultsOf(page, place)));
        if (!dialog) continue;
        await page.getByRole("button", { name: dialog }).click();
        await page.getByRole("dialog").waitFor();
        faults.push(...(await faultsOf(page, `${place}, ${dialog}`)));
        await page.keyboard.press("Escape");
      }
      assert.deepEqual(faults, []);
    },
  );
}

visit("right-to-left text reads in order", async ({ page, open, publish }) => {
  await publish([{ hook: "text", delta: "שלום world!" }, { hook: "done" }], { threadId: "t" });
  /** Where the first word, the second word and the final mark are, from the right. */
  const order = (locator) =>
    locator.evaluate((element) => {
      const text = document.createTreeWalker(element, NodeFilter.SHOW_TEXT).nextNode();
      const leftOf = (at) => {
        const range = new Range();
        range.setStart(text, at);
        range.setEnd(text, at + 1);
        return range.getBoundingClientRect().left;
      };
      return [0, 5, 10].sort((one, other) => leftOf(other) - leftOf(one));
    });
  await open("threads");
  assert.deepEqual(await order(page.locator("tbody a")), [0, 5, 10]);
  await open("threads/t");
  await expect(conversation(page)).toContainText("world");
  for (const part of [".prose", "h1 > span"]) assert.deepEqual(await order(page.locator(part)), [0, 5, 10], part);
});
