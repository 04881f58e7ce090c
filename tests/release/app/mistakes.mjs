// A mistake with each entry point. TypeScript would miss it if the types had fallen back to `any`.
import { RunbusAgent } from "@runbus/browser";
import { useRunbusRuntime } from "@runbus/browser/assistant-ui";
import { keepLive } from "@runbus/browser/copilotkit";
import { useRecorder } from "@runbus/browser/react";

export function useMistakes() {
  // @ts-expect-error A URL is a string.
  new RunbusAgent({ url: 8401 });
  // @ts-expect-error The hub is missing.
  useRunbusRuntime({});
  // @ts-expect-error The arguments are missing.
  keepLive();
  // @ts-expect-error A name is not an agent.
  useRecorder("default");
}
