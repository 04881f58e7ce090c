// Every thread: search, filters, projects, import and export.
/** @import { Context } from "../app/main.js" */
/** @import { Thread } from "../app/types.js" */
import { request } from "../app/api.js";
import { currentRoute, threadLink } from "../app/routes.js";
import { titleOf } from "../model/thread.js";
import { showDialog } from "../ui/dialog.js";
import { h, fillList } from "../ui/dom.js";
import { filteredList } from "../ui/filtered-list.js";
import { shortId } from "../ui/format.js";
import { toast } from "../ui/notices.js";
import {
  agentName,
  badge,
  button,
  empty,
  linkButton,
  pageHeader,
  searchField,
  select,
  table,
  when,
} from "../ui/parts.js";
import { importThread, threadActions } from "../ui/thread-actions.js";

/** @param {Thread} thread @param {() => void} changed */
function row(thread, changed) {
  const { threadId, name, excerpt, user, project } = thread;
  // A thread that has not been named is titled by its first words, which the excerpt may repeat.
  const addsToName = name && excerpt && !name.startsWith(excerpt.slice(0, 40));
  return h(
    "tr",
    "",
    h(
      "td",
      "main",
      h("a", { href: threadLink(threadId), "data-row": true }, titleOf(thread)),
      h("div", "faint", h("span", "mono", shortId(threadId)), user && ` · ${user}`, addsToName && ` · ${excerpt}`),
    ),
    h("td", "", badge(thread.status), thread.archived && h("span", "tag", "archived")),
    h("td", "name", agentName(thread.agent)),
    h("td", "name muted", project),
    h("td", "number muted", when(thread.updatedAt)),
    h("td", "actions", threadActions(thread, changed, changed)),
  );
}

function deleteProject() {
  const project = currentRoute().query.get("project") ?? "";
  const run = async () => {
    await request(`v1/projects/${encodeURIComponent(project)}`, { method: "DELETE" });
    location.hash = "#/threads";
  };
  const warning = h("p", "muted", h("strong", "", project), " goes for good, with all its threads, archived ones too.");
  showDialog("Delete the project?", warning, { label: "Delete", isDangerous: true, run });
}

/** @param {Context} context */
export function threadsPage(context) {
  const { identity, query, setTitle } = context;
  setTitle("Threads");
  const picker = h("input", { type: "file", hidden: true, "aria-label": "A thread's export" });
  picker.addEventListener("change", () => {
    if (picker.files?.length) importThread(picker.files[0]).catch(toast);
    picker.value = "";
  });
  const importButton = () => identity.scopes.includes("publish") && button("upload", "Import", () => picker.click());
  const removal = button("trash", "Delete project", deleteProject);

  const rows = h("tbody");
  const { body, selects, refresh, setFilter } = filteredList(context, {
    list: "threads",
    filters: ["search", "archived", "user"],
    always: { search: "" },
    table: {
      element: table(["Thread", "Status", "Agent", "Project", "#Updated", "#Actions"], rows),
      show(/** @type {Thread[]} */ threads) {
        removal.hidden = !currentRoute().query.has("project") || !identity.scopes.includes("admin");
        fillList(
          rows,
          threads,
          (thread) => thread,
          (thread) => row(thread, () => refresh()),
        );
      },
    },
    nothingYet: empty(
      "chat",
      "No threads yet",
      "A thread is a conversation across its runs. Start one, or import one from another hub.",
      h("div", "row", linkButton("flask", "Open the playground", "#/playground", "primary"), importButton()),
    ),
  });
  removal.hidden = true;

  return h(
    "div",
    "page",
    pageHeader("Threads", removal, importButton(), picker),
    h(
      "div",
      "toolbar",
      searchField("Search names, ids and messages", query.get("search"), setFilter("search")),
      selects,
      select(
        "Filter by archive",
        [
          ["", "Not archived"],
          ["true", "Archived"],
          ["all", "Archived or not"],
        ],
        query.get("archived"),
        setFilter("archived"),
      ),
    ),
    body,
  );
}
