// A filter by one user's name, which suggests the names that begin with what is typed.
/** @import { Context } from "../app/main.js" */
import { readUsers } from "../app/tenants.js";
import { fillList, h } from "./dom.js";
import { icon } from "./icons.js";

const SUGGESTIONS = 20;
const SUGGEST_GAP_MS = 200;

/** @param {Context} context @param {string | null} value @param {(user: string) => void} change */
export function userFilter({ loader, signal }, value, change) {
  let chosen = value ?? "";
  const suggestions = h("datalist", { id: "user-names" });
  const input = h("input", {
    type: "search",
    dir: "auto",
    list: suggestions.id,
    autocomplete: "off",
    placeholder: "Any user",
    "aria-label": "Filter by user",
    value: chosen,
  });
  const suggest = loader(async () => {
    const { users } = await readUsers(input.value, SUGGESTIONS, signal);
    fillList(
      suggestions,
      users,
      ({ user }) => user,
      ({ user }) => h("option", { value: user }),
    );
  }, SUGGEST_GAP_MS);
  const choose = () => signal.aborted || input.value === chosen || change((chosen = input.value));
  input.addEventListener("focus", suggest);
  input.addEventListener("change", choose);
  // Half a name matches nobody, so the filter waits for a known name, for Enter, or for the field to be left.
  input.addEventListener("input", () => {
    if (!input.value || [...suggestions.options].some((option) => option.value === input.value)) choose();
    suggest();
  });
  return h("label", "search by-user", icon("user"), input, suggestions);
}
