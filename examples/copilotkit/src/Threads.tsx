import { type Thread, useAgent, useThreads } from "@copilotkit/react-core/v2";
import { type ReactElement, useEffect, useState } from "react";
import { config } from "./config";

const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

interface Props {
  current: string;
  open: (threadId?: string) => void;
}

export function Threads({ current, open }: Props): ReactElement {
  const [includeArchived, setIncludeArchived] = useState(false);
  const list = useThreads({ agentId: config.agentId, includeArchived, limit: 30 });
  const { agent } = useAgent({ updates: [] });
  const { refetchThreads } = list;

  // A thread exists from its first run, and the hub does not push changes to the list.
  useEffect(() => agent.subscribe({ onRunStartedEvent: refetchThreads }).unsubscribe, [agent, refetchThreads]);

  function rename({ id, name }: Thread): void {
    const next = prompt("Name this thread", name ?? "");
    if (next) void list.renameThread(id, next);
  }

  async function remove({ id }: Thread): Promise<void> {
    if (!confirm("Delete this thread for good?")) return;
    await list.deleteThread(id);
    if (id === current) open();
  }

  return (
    <nav aria-label="Threads">
      <h1>CopilotKit on runbus</h1>
      <button className="primary" onClick={() => open()}>
        New thread
      </button>
      <ul>
        {list.threads.map((thread) => (
          <li key={thread.id} aria-current={thread.id === current}>
            <button className="title" onClick={() => open(thread.id)}>
              {thread.name ?? WHEN.format(new Date(thread.createdAt))}
            </button>
            <div className="actions">
              <button onClick={() => rename(thread)}>Rename</button>
              {thread.archived ? (
                <button onClick={() => list.unarchiveThread(thread.id)}>Restore</button>
              ) : (
                <button onClick={() => list.archiveThread(thread.id)}>Archive</button>
              )}
              <button onClick={() => remove(thread)}>Delete</button>
            </div>
          </li>
        ))}
      </ul>
      {list.hasMoreThreads && <button onClick={list.fetchMoreThreads}>Older threads</button>}
      {list.error && <p role="alert">{list.error.message}</p>}
      <label>
        <input type="checkbox" checked={includeArchived} onChange={() => setIncludeArchived(!includeArchived)} />
        Show archived
      </label>
    </nav>
  );
}
