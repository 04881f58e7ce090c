import { useCallback, useEffect, useState } from "react";
import { addressOf, threadInAddress } from "./address";

/** The thread that the address names, and a way to open another, by default a new one. */
export function useThreadInUrl(): [string, (threadId?: string) => void] {
  const [threadId, setThreadId] = useState(threadInAddress);

  useEffect(() => {
    const follow = () => setThreadId(threadInAddress());
    addEventListener("popstate", follow);
    return () => removeEventListener("popstate", follow);
  }, []);

  const open = useCallback((next: string = crypto.randomUUID()): void => {
    history.pushState(null, "", addressOf(next));
    setThreadId(next);
  }, []);
  return [threadId, open];
}
