// What the lists of threads and of runs share: filters that live in the URL, and paging.
/** @import { Context } from "../app/main.js" */
import { read, readList } from "../app/api.js";
import { currentRoute, link, saveInUrl } from "../app/routes.js";
import { fill, h, showOnly } from "./dom.js";
import { STATUSES, empty, select } from "./parts.js";

const PAGE = 50;
const MAX_ROWS = 1000;

/**
 * @param {Context} context
 * @param {object} options
 * @param {"threads" | "runs"} options.list
 * @param {string[]} options.filters The parameters that it takes beyond project, agent and status.
 * @param {Record<string, string>} [options.always]
 * @param {{element: HTMLElement, show: (entries: any[], signal: AbortSignal) => unknown}} options.table
 * @param {HTMLElement} options.nothingYet
 */
export function filteredList({ signal, live, fail, query }, { list, filters, always, table, nothingYet }) {
  let size = PAGE;
  const selects = h("div", "contents");
  const body = h("div", "page-body");
  const more = h("button", { class: "button", onclick: () => ((size += PAGE), refresh()) }, "Show older");
  const capped = h("p", "faint", `These are the newest ${MAX_ROWS}. Narrow the filters to see older ones.`);
  const filled = h("div", "panel", table.element);
  const result = h("div", "contents");
  body.append(h("div", "stack grow centered", result, more, capped));
  more.hidden = capped.hidden = true;
  const noMatch = empty(
    "search",
    `No ${list} match`,
    filters.includes("search") ? "Try other words, or fewer filters." : "Try fewer filters.",
    h("a", { class: "button", href: link([list]) }, "Clear the filters"),
  );

  const refresh = live(async () => {
    const names = ["project", "agent", "status", ...filters];
    const chosen = [...currentRoute().query].filter(([name]) => names.includes(name));
    const { entries, hasMore } = await readList(list, { ...always, ...Object.fromEntries(chosen) }, size, signal);
    more.hidden = !hasMore || size >= MAX_ROWS;
    capped.hidden = !hasMore || size < MAX_ROWS;
    await table.show(entries, signal);
    showOnly(result, entries.length ? filled : chosen.length ? noMatch : nothingYet);
  }, 150);

  /** @param {string} name */
  const setFilter = (name) => (/** @type {string} */ value) => {
    saveInUrl({ [name]: value });
    size = PAGE;
    refresh();
  };
  /** @param {string} name @param {string} all @param {string[]} values */
  const choice = (name, all, values) =>
    select(
      `Filter by ${name}`,
      [["", all], ...values.map((value) => /** @type {[string, string]} */ ([value, value]))],
      query.get(name),
      setFilter(name),
    );
  const namesOf = (/** @type {{name: string}[]} */ entries) => entries.map(({ name }) => name);
  Promise.all([read("v1/projects", { signal }), read("v1/agents", { signal })]).then(([{ projects }, { agents }]) => {
    fill(
      selects,
      choice("project", "All projects", namesOf(projects)),
      choice("agent", "All agents", namesOf(agents)),
      choice("status", "Any status", STATUSES),
    );
  }, fail);

  return { body, selects, refresh, setFilter };
}
