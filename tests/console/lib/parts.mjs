// Finding and using the parts that many views have.
import { expect } from "./stage.mjs";

export const conversation = (page) => page.getByRole("log");
export const details = (page) => page.getByRole("region", { name: "Details" });
export const options = (page) => page.getByRole("listbox").getByRole("option");
export const option = (page, text) => options(page).filter({ hasText: text });
export const rows = (page) => page.locator("tbody a");
export const card = (page, text) => page.getByRole("article").filter({ hasText: text });
export const messageField = (page) => page.getByRole("textbox", { name: "Message" });

export const tab = (page, name) =>
  page.getByRole("navigation", { name: "Views of the run" }).getByRole("link", { name }).click();

/** One of the figures above a run's views. */
export const figure = (page, name) =>
  page
    .locator(".run-summary dl > div")
    .filter({ has: page.getByText(name, { exact: true }) })
    .locator("dd");

export async function write(page, text) {
  await expect(page.getByRole("button", { name: /^(Send|Steer)$/ })).toBeEnabled();
  await messageField(page).fill(text);
  await page.keyboard.press("Enter");
}

/** Where to point in order to hit an element. */
export async function middleOf(locator) {
  const { x, y, width, height } = await locator.boundingBox();
  return [x + width / 2, y + height / 2];
}

/** The script of a run that ends with this interrupt. */
export const asking = (interrupt) => ({
  forwardedProps: {
    script: [
      {
        type: "RUN_FINISHED",
        outcome: { type: "interrupt", interrupts: [{ id: "i", reason: "approval", ...interrupt }] },
      },
    ],
  },
});

/** The options of a run that belongs to `user`. */
export const by = (user, headers) => ({ headers: { "X-Runbus-User": encodeURIComponent(user), ...headers } });

/** A published run that has used these tokens. */
export const using = (inputTokens, outputTokens, model) => [
  { hook: "done", usage: [{ inputTokens, outputTokens, model }] },
];

export const PHOTO = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg==";
