// The main paths in Firefox.
import { button } from "../interop/lib/chromium.mjs";
import { by, conversation, details, option, options, rows, tab, write, using } from "./lib/parts.mjs";
import { TOKEN, expect, launchFirefox, stage } from "./lib/stage.mjs";

const visit = stage({ launch: launchFirefox });

visit("Firefox chats, steers and approves, while another window follows", async ({ page, open, openWindow }) => {
  await open("playground?agent=planner");
  await write(page, "Plan a trip, and wait");
  await expect(conversation(page)).toContainText("Anything else?");
  const other = await openWindow("threads");
  await rows(other).click();
  await expect(conversation(other)).toContainText("Anything else?");
  await page.bringToFront();
  await write(page, "No hills");
  await page.getByRole("combobox", { name: "Seat" }).selectOption("aisle");
  await button(page, "Approve").click();
  await expect(conversation(page)).toContainText("Booked, with a seat by the aisle.");
  await write(page, "Another, and wait");
  await button(page, "Stop").click();
  await other.bringToFront();
  await expect(conversation(other)).toContainText(/Noted: No hills.*Booked.*This run was stopped/s);
  await button(other, "Sign out").click();
  await page.getByLabel("Token").waitFor();
});

visit("Firefox shows a run in each view, with its numbers exact", async ({ page, open, run, publish }) => {
  await open(await run("planner", "Plan a trip"));
  await page.getByTitle(/^search_hotels/).click();
  await tab(page, "Tools");
  await expect(details(page)).toContainText("price: 486");
  await tab(page, "Replay");
  await expect(conversation(page)).toContainText("search_hotels");
  await tab(page, "State");
  await options(page).last().click();
  await expect(details(page)).toContainText("budget: 202");
  await tab(page, "Events");
  await page.getByLabel("Filter by any text").fill("RUN_FINISHED");
  await expect(option(page, "RUN_FINISHED")).toBeVisible();

  const id = "1234567890123456789";
  const items = [
    { hook: "tool_call_start", name: "get" },
    { hook: "tool_args", delta: `{"id": ${id}}` },
    { hook: "done" },
  ];
  await open(`${await publish(items)}/tools`);
  await expect(details(page)).toContainText(`id: ${id}`);
});

visit(
  "in Firefox, the operator looks into a tenant, and its usage follows its runs",
  async ({ page, become, lookInto, publish }) => {
    await publish(using(100, 20), by("ada"));
    await become(TOKEN);
    await lookInto("usage");
    await expect(page.locator("tfoot td:last-child")).toHaveText("120");
    await publish(using(3, 4), by("bob"));
    await expect(page.locator("tbody td:last-child")).toHaveText(["120", "7"]);
  },
);
