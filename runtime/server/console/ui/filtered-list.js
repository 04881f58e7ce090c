// What the lists of threads and of runs share: filters that live in the URL, paging, and a place to come back to.
/** @import { Context } from "../app/main.js" */
import { read, readList } from "../app/api.js";
import { maySeeUsers } from "../app/permissions.js";
import { currentRoute, link, saveInUrl } from "../app/routes.js";
import { fill, h, showOnly } from "./dom.js";
import { otherTenants } from "./other-tenants.js";
import { STATUSES, empty, select } from "./parts.js";
import { released } from "./pointer.js";
import { userFilter } from "./user-filter.js";

const PAGE = 50;
const MAX_ROWS = 1000;
/** Browsers refuse a page that rewrites its history too often. */
const SAVE_PLACE_MS = 250;

/**
 * @param {Context} context
 * @param {object} options
 * @param {"threads" | "runs"} options.list
 * @param {string[]} options.filters The parameters that it takes beyond project, agent, status and user.
 * @param {(chosen: Record<string, string>) => Record<string, string>} [options.defaults]
 * @param {{element: HTMLElement, show: (entries: any[], signal: AbortSignal) => unknown}} options.table
 * @param {HTMLElement} options.nothingYet
 */
export function filteredList(context, { list, filters, defaults, table, nothingYet }) {
  const { identity, signal, live, once, query } = context;
  /** Where the user was, if they have come back to this list. @type {{size: number, scrollTop: number} | undefined} */
  let place = history.state ?? undefined;
  let size = place?.size ?? PAGE;
  let saveTimer = 0;
  const selects = h("div", "contents");
  const body = h("div", "page-body");
  const more = h("button", { class: "button", onclick: () => ((size += PAGE), refresh()) }, "Show older");
  const capped = h("p", "faint", `These are the newest ${MAX_ROWS}. Narrow the filters to see older ones.`);
  const filled = h("div", "panel", table.element);
  const result = h("div", "contents");
  const elsewhere = otherTenants(identity, list, link([list]));
  const unused = h("div", "stack grow", elsewhere.element, nothingYet);
  body.append(h("div", "stack grow centered", result, more, capped));
  more.hidden = capped.hidden = true;
  const noMatch = empty(
    "search",
    `No ${list} match`,
    filters.includes("search") ? "Try other words, or fewer filters." : "Try fewer filters.",
    h("a", { class: "button", href: link([list]) }, "Clear the filters"),
  );

  const refresh = live(async () => {
    const names = ["project", "agent", "status", "user", ...filters];
    const chosen = Object.fromEntries([...currentRoute().query].filter(([name]) => names.includes(name)));
    const { entries, hasMore } = await readList(list, { ...defaults?.(chosen), ...chosen }, size, signal);
    const isFiltered = Object.keys(chosen).length > 0;
    if (!entries.length && !isFiltered) await elsewhere.load(signal);
    await released();
    more.hidden = !hasMore || size >= MAX_ROWS;
    capped.hidden = !hasMore || size < MAX_ROWS;
    await table.show(entries, signal);
    showOnly(result, entries.length ? filled : isFiltered ? noMatch : unused);
    if (place) body.scrollTop = place.scrollTop;
    place = undefined;
  }, 150);

  const savePlace = () => signal.aborted || history.replaceState({ size, scrollTop: body.scrollTop }, "");
  body.addEventListener("click", savePlace);
  body.addEventListener("scroll", () => {
    clearTimeout(saveTimer);
    saveTimer = setTimeout(savePlace, SAVE_PLACE_MS);
  });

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
  once(async () => {
    const [{ projects }, { agents }] = await Promise.all([
      read("v1/projects", { signal }),
      read("v1/agents", { signal }),
    ]);
    fill(
      selects,
      choice("project", "All projects", namesOf(projects)),
      choice("agent", "All agents", namesOf(agents)),
      choice("status", "Any status", STATUSES),
    );
  });

  const ofUser = maySeeUsers(identity) && userFilter(context, query.get("user"), setFilter("user"));
  return { body, selects: [selects, ofUser], refresh, setFilter };
}
