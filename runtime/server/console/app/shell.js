// The frame around every page: navigation, projects, and who is signed in.
/** @import { Feed } from "./feed.js" */
/** @import { Identity } from "./types.js" */
import { h, fillList } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { icon, logo } from "../ui/icons.js";
import { iconButton } from "../ui/parts.js";
import { tenantPicker } from "../ui/tenant-picker.js";
import { hasSession, read, signOut } from "./api.js";
import { showKeys } from "./keys.js";
import { pagesFor } from "./navigation.js";
import { currentRoute, link } from "./routes.js";
import { sources } from "./sources.js";

const THEME = "runbus.theme";
const MAX_PROJECTS = 200;
const PROJECTS_GAP_MS = 2000;

/** Without a choice, the system's theme applies. */
export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
}

function switchTheme() {
  const ofSystem = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(THEME) ?? ofSystem) === "dark" ? "light" : "dark";
  if (next === ofSystem) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, next);
  applyTheme();
}

/** @param {HTMLElement} main @param {Identity} identity @param {Feed} feed @param {AbortSignal} signal */
export function shell(main, identity, feed, signal) {
  const active = h("span", { class: "count", title: "Active" });
  const waiting = h("span", { class: "count urgent", title: "Pending" });
  const badges = new Map([
    ["runs", active],
    ["approvals", waiting],
  ]);
  const pages = pagesFor(identity);
  const links = pages.map(({ path, picture, name }) =>
    h("a", { href: `#/${path}`, title: name }, icon(picture), h("span", "name", name), badges.get(path)),
  );
  const projects = h("nav", { class: "projects", "aria-label": "Projects" });
  const connection = h("span", { class: "connection", role: "status" });

  function markPage() {
    const [page = ""] = currentRoute().segments;
    for (const [index, anchor] of links.entries()) anchor.ariaCurrent = pages[index].path === page ? "page" : null;
  }
  function showFigures() {
    const state = feed.loss ? "Reconnecting…" : "Live";
    const { activeRuns = 0, pendingApprovals = 0 } = feed.figures ?? {};
    if (connection.textContent !== state) connection.textContent = state;
    connection.classList.toggle("lost", Boolean(feed.loss));
    active.textContent = activeRuns ? count(activeRuns) : "";
    waiting.textContent = pendingApprovals > 99 ? "99+" : String(pendingApprovals || "");
  }
  async function loadProjects() {
    const all = await read("v1/projects", { signal });
    fillList(
      projects,
      all.projects.slice(0, MAX_PROJECTS),
      ({ name, threads }) => [name, threads],
      ({ name, threads }) =>
        h(
          "a",
          { href: link(["threads"], { project: name }) },
          icon("folder"),
          h("span", "name", name),
          h("span", "faint", count(threads)),
        ),
    );
  }
  addEventListener("hashchange", markPage, { signal });
  feed.addEventListener("figures", showFigures, { signal });
  // The page says what is wrong if the hub fails.
  sources(feed, () => {}, signal).live(loadProjects, PROJECTS_GAP_MS);
  markPage();

  const who = identity.user ?? (identity.operator ? "Operator" : "Tenant");
  return h(
    "div",
    "shell",
    h("button", { class: "button skip", onclick: () => main.focus() }, "Skip to the page"),
    h(
      "aside",
      { class: "sidebar", "aria-label": "Navigation" },
      h("a", { class: "brand", href: "#/", "aria-label": "runbus" }, logo(), h("span", "name", "runbus")),
      identity.operator && tenantPicker(identity),
      h("nav", { "aria-label": "Pages" }, links),
      projects,
      h(
        "footer",
        "",
        h("div", "who", h("strong", "", who), h("span", "faint", identity.tenant)),
        h(
          "div",
          "row",
          connection,
          iconButton("keyboard", "Keyboard shortcuts", () => showKeys(identity)),
          iconButton("moon", "Switch theme", switchTheme),
          hasSession() && iconButton("exit", "Sign out", signOut),
        ),
      ),
    ),
    main,
  );
}
