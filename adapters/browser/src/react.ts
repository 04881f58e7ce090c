"use client";

import type { AbstractAgent } from "@ag-ui/client";
import { createContext, createElement, useContext, useEffect, useSyncExternalStore } from "react";
import type { ReactElement, ReactNode } from "react";
import { IDLE, type Recorder, type RecorderStatus } from "./recorder/recorder.js";

const RecorderContext = createContext<Recorder | undefined>(undefined);

/** Makes `recorder` available to `useRecorder`. Make it once, outside any component. */
export function RecorderProvider({ recorder, children }: { recorder: Recorder; children?: ReactNode }): ReactElement {
  return createElement(RecorderContext.Provider, { value: recorder }, children);
}

/** Gives the recorder and its live status, and records the runs that `agent` starts while the component is mounted. */
export function useRecorder(agent?: AbstractAgent | null): { recorder: Recorder; status: RecorderStatus } {
  const recorder = useContext(RecorderContext);
  if (!recorder) throw new Error("useRecorder needs a <RecorderProvider> above it");
  // An agent unsubscribes by identity, so each component brings a copy of its own.
  useEffect(() => agent?.subscribe({ ...recorder.subscriber }).unsubscribe, [agent, recorder]);
  const status = useSyncExternalStore(
    recorder.watch,
    () => recorder.status,
    () => IDLE,
  );
  return { recorder, status };
}
