// What can be done to a thread.
/** @import { Identity, Thread } from "../app/types.js" */
import { ApiError, read, request, threadPath } from "../app/api.js";
import { mayChangeThreads } from "../app/permissions.js";
import { threadLink } from "../app/routes.js";
import { titleOf } from "../model/thread.js";
import { showDialog } from "./dialog.js";
import { download, h } from "./dom.js";
import { clip, fileName } from "./format.js";
import { offerUndo } from "./notices.js";
import { field, iconButton } from "./parts.js";
import { guarded } from "./pointer.js";

/** @param {string} threadId */
export const exportName = (threadId) => `${fileName(threadId)}.ndjson`;

/** @param {string} threadId */
export async function exportThread(threadId) {
  download(exportName(threadId), await (await request(`${threadPath(threadId)}/export`)).blob());
}

/** @param {File} file */
export async function importThread(file) {
  const send = async (/** @type {string | undefined} */ threadId) => {
    const thread = await read("v1/threads", { method: "POST", query: { threadId }, body: file });
    location.hash = threadLink(thread.threadId);
  };
  try {
    await send(undefined);
  } catch (error) {
    if (!(error instanceof ApiError && error.code === "thread_exists")) throw error;
    const id = h("input", { required: true, value: `${file.name.replace(/\.\w+$/, "")}-copy` });
    const body = [
      h("p", "muted", "A thread with this id is here already. Give the imported one another."),
      field("Thread id", id),
    ];
    showDialog("Import under a new id", body, { label: "Import", run: () => send(id.value.trim()) });
  }
}

/** @param {Identity} identity @param {Thread} thread @param {{changed?: () => void, deleted: () => void}} callbacks */
export function threadActions(identity, thread, { changed, deleted }) {
  const path = threadPath(thread.threadId);
  const change = (/** @type {Partial<Thread>} */ json) => request(path, { method: "PATCH", json }).then(changed);
  function rename() {
    const name = h("input", {
      dir: "auto",
      value: thread.name ?? "",
      placeholder: clip(titleOf({ ...thread, name: null }), 60),
    });
    showDialog("Rename the thread", field("Name", name), {
      label: "Rename",
      run: () => change({ name: name.value.trim() }),
    });
    name.select();
  }
  function remove() {
    const warning = h(
      "p",
      "muted",
      h("strong", "", clip(titleOf(thread), 80)),
      " goes for good, with all its runs and events.",
    );
    showDialog("Delete the thread?", warning, {
      label: "Delete",
      isDangerous: true,
      run: () => request(path, { method: "DELETE" }).then(deleted),
    });
  }
  async function archive() {
    await change({ archived: true });
    offerUndo(`Archived “${clip(titleOf(thread), 40)}”.`, () => change({ archived: false }));
  }
  const exporter = iconButton("download", "Export", () => exportThread(thread.threadId));
  if (!mayChangeThreads(identity)) return exporter;
  const archiver = thread.archived
    ? iconButton("archive", "Bring back", () => change({ archived: false }))
    : iconButton("archive", "Archive", archive);
  const named = [iconButton("edit", "Rename", rename), exporter, archiver, iconButton("trash", "Delete", remove)];
  return named.map((button) => guarded(`${button.title} ${thread.threadId}`, button));
}
