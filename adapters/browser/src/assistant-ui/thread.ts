// Reading and writing an assistant-ui thread from outside its runtime.
import type { ExportedMessageRepositoryItem as Item, ThreadMessage, ThreadRuntime } from "@assistant-ui/react";
import { pathsOf } from "./branches.js";
import type { Path } from "./messages.js";

/** Every branch that the page holds, without the empty answers that stand for none. */
export function branchesIn(thread: ThreadRuntime): Path[] {
  const isEmptyAnswer = ({ role, content }: ThreadMessage): boolean => role === "assistant" && content.length === 0;
  return pathsThrough(thread.export().messages).map((path) => path.filter((message) => !isEmptyAnswer(message)));
}

/** Shows `path`, and keeps the page's other branches, though not their order. */
export function showPath(thread: ThreadRuntime, path: Path): void {
  thread.import({ messages: itemsOf(path) });
}

/** Replaces all that the page holds. */
export function showTree(thread: ThreadRuntime, branches: readonly Path[], current: Path): void {
  const messages = current.length > 0 ? treeOf(branches, current) : [];
  // The AG-UI runtime takes only the current path of an import, so it has to be given each branch in turn.
  for (const path of [[], ...pathsThrough(messages)]) showPath(thread, path);
  thread.import({ messages, headId: current.at(-1)?.id ?? null });
}

/** Makes the thread count as running until `ended`, so that the page offers Stop. */
export function markRunning(thread: ThreadRuntime, current: Path, ended: Promise<unknown>, onMarked: () => void): void {
  async function* stream(): AsyncGenerator<never> {
    onMarked();
    await Promise.allSettled([ended]);
    yield* [];
  }
  thread.resumeRun({ parentId: current.at(-1)?.id ?? null, stream });
}

/**
 * assistant-ui knows a message by its id, which the hub may have on several branches. So `current` keeps
 * its messages, and another branch ends where it would need an id that is taken.
 */
function treeOf(branches: readonly Path[], current: Path): Item[] {
  const reserved = new Map(itemsOf(current).map((item) => [item.message.id, item]));
  const tree = new Map<string, Item>();
  for (const path of [...branches, current]) {
    for (const item of itemsOf(path)) {
      const { id } = item.message;
      const holder = reserved.get(id) ?? tree.get(id) ?? item;
      if (holder.parentId !== item.parentId || promptOf(holder.message) !== promptOf(item.message)) break;
      tree.set(id, holder);
    }
  }
  return [...tree.values()];
}

/** An edit may keep the id of a user's message, but an answer with the same id is the same answer. */
const promptOf = ({ role, content }: ThreadMessage): string =>
  role === "user" ? content.map((part) => (part.type === "text" ? part.text : "")).join("") : "";

/** Of the messages that share an id within `path`, only the first can be shown. */
function itemsOf(path: Path): Item[] {
  const ids = new Set<string>();
  const unique = path.filter(({ id }) => !ids.has(id) && ids.add(id));
  return unique.map((message, at) => ({ parentId: unique[at - 1]?.id ?? null, message }));
}

const pathsThrough = (items: readonly Item[]): Path[] =>
  pathsOf(items.map(({ parentId, message }) => ({ node: message.id, parent: parentId, message })));
