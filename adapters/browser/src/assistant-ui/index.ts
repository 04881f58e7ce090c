"use client";

// The entry point `/assistant-ui`.
import type { ThreadHistoryAdapter } from "@assistant-ui/react";
import { type AgUiAssistantRuntime, useAgUiRuntime, type UseAgUiRuntimeOptions } from "@assistant-ui/react-ag-ui";
import { useEffect, useLayoutEffect, useRef, useState } from "react";
import type { RunbusAgentConfig } from "../agent/agent.js";
import type { FollowOptions } from "../agent/thread-follower.js";
import { AssistantUiAgent } from "./agent.js";

export interface RunbusRuntimeOptions extends Omit<UseAgUiRuntimeOptions, "agent" | "resumeTranscript" | "adapters"> {
  /** The options of the `RunbusAgent`. They are read once, so give the component a `key` to open another thread. */
  hub: RunbusAgentConfig & { threadId: string } & Pick<FollowOptions, "onDeleted">;
  adapters?: Omit<NonNullable<UseAgUiRuntimeOptions["adapters"]>, "history" | "threadList">;
}

/** `useAgUiRuntime` for a thread in a hub: with its history, its branches, and the runs that other tabs start. */
export function useRunbusRuntime({ hub, ...options }: RunbusRuntimeOptions): AgUiAssistantRuntime {
  const [agent] = useState(() => new AssistantUiAgent(hub));
  const [loading] = useState(firstDrawing);
  const history: ThreadHistoryAdapter = {
    // The runtime holds back the user's messages until this resolves.
    load: () => loading.done.then(() => runtime.thread.export()),
    // The hub stores each message when it is sent.
    append: async () => {},
  };
  const runtime = useAgUiRuntime({ ...options, agent, adapters: { ...options.adapters, history } });

  const latest = useRef({ ...options, ...hub });
  useEffect(() => void (latest.current = { ...options, ...hub }));
  // As a layout effect, this ends before the runtime aborts its run on being unmounted.
  useLayoutEffect(
    () =>
      agent.drawOn(runtime.thread, {
        showThinking: latest.current.showThinking,
        onDrawn: loading.finish,
        onDeleted: () => latest.current.onDeleted?.(),
        onError: (error) => {
          loading.finish();
          (latest.current.onError ?? console.error)(error);
        },
      }),
    [agent, runtime, loading],
  );
  return runtime;
}

function firstDrawing(): { done: Promise<void>; finish: () => void } {
  let finish = (): void => {};
  const done = new Promise<void>((resolve) => (finish = resolve));
  return { done, finish };
}
