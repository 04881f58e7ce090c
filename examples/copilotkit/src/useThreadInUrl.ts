import { useCallback, useEffect, useState } from "react";

function threadInUrl(): string {
  const threadId = new URLSearchParams(location.search).get("thread");
  if (threadId) return threadId;
  const created = crypto.randomUUID();
  history.replaceState(null, "", `?thread=${created}`);
  return created;
}

/** The thread that the address names, and a way to open another, by default a new one. */
export function useThreadInUrl(): [string, (threadId?: string) => void] {
  const [threadId, setThreadId] = useState(threadInUrl);

  useEffect(() => {
    const follow = () => setThreadId(threadInUrl());
    addEventListener("popstate", follow);
    return () => removeEventListener("popstate", follow);
  }, []);

  const open = useCallback((next: string = crypto.randomUUID()): void => {
    history.pushState(null, "", `?thread=${encodeURIComponent(next)}`);
    setThreadId(next);
  }, []);
  return [threadId, open];
}
