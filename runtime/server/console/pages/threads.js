// Every thread: search, filters, projects, import and export.
/** @import { Context } from "../app/main.js" */
/** @import { Identity, Thread } from "../app/types.js" */
import { request } from "../app/api.js";
import { mayChat, mayDeleteProjects, mayImport } from "../app/permissions.js";
import { currentRoute, threadLink } from "../app/routes.js";
import { titleOf } from "../model/thread.js";
import { showDialog } from "../ui/dialog.js";
import { h, fillList } from "../ui/dom.js";
import { filteredList } from "../ui/filtered-list.js";
import { shortId } from "../ui/format.js";
import { highlighted } from "../ui/highlight.js";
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

/** @param {Identity} identity @param {Thread} thread @param {string | null} search @param {() => void} changed */
function row(identity, thread, search, changed) {
  const { threadId, name, excerpt, node, user, project } = thread;
  const href = threadLink(threadId, node ? { node, search } : {});
  // A thread that has not been named is titled by its first words, which the excerpt may repeat.
  const addsToName = name && excerpt && (node ? excerpt !== name : !name.startsWith(excerpt.slice(0, 40)));
  return h(
    "tr",
    "",
    h(
      "td",
      "main",
      h("a", { href, "data-row": true }, highlighted(titleOf(thread), search)),
      h(
        "div",
        "faint",
        h("bdi", "mono", shortId(threadId)),
        user && [" · ", h("bdi", "", user)],
        addsToName && [" · ", h("bdi", "", highlighted(excerpt, search))],
      ),
    ),
    h("td", "", badge(thread.status), thread.archived && h("span", "tag", "archived")),
    h("td", "name", agentName(thread.agent)),
    h("td", "name muted", project),
    h("td", "number muted", when(thread.updatedAt)),
    h("td", "actions", threadActions(identity, thread, { changed, deleted: changed })),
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
  const importButton = () => mayImport(identity) && button("upload", "Import", () => picker.click());
  const removal = button("trash", "Delete project", deleteProject);

  const rows = h("tbody");
  const { body, selects, refresh, setFilter } = filteredList(context, {
    list: "threads",
    filters: ["search", "archived"],
    defaults: ({ search }) => ({ search: "", archived: search?.trim() ? "all" : "false" }),
    table: {
      element: table(["Thread", "Status", "Agent", "Project", "#Updated", "#Actions"], rows, "threads"),
      show(/** @type {Thread[]} */ threads) {
        const search = currentRoute().query.get("search");
        removal.hidden = !currentRoute().query.has("project") || !mayDeleteProjects(identity);
        fillList(
          rows,
          threads,
          (thread) => [thread, search],
          (thread) => row(identity, thread, search, () => refresh()),
        );
      },
    },
    nothingYet: empty(
      "chat",
      "No threads yet",
      "A thread is a conversation across its runs. Start one, or import one from another hub.",
      h(
        "div",
        "row",
        mayChat(identity) && linkButton("flask", "Open the playground", "#/playground", "primary"),
        importButton(),
      ),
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
          ["", "Archived only if found"],
          ["false", "Not archived"],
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
