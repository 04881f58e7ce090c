/**
 * | Path | Holds |
 * | --- | --- |
 * | `recorder/` | Records runs in the page, keeps them in IndexedDB, and publishes them |
 * | `agent/` | An `HttpAgent` for agents behind the hub, and the readers of runs and threads |
 * | `react.ts`, `copilotkit.ts`, `assistant-ui/` | The entry points of those names |
 * | `hub.ts`, `waiting.ts` | Addresses, tokens and refusals; pauses and signals |
 */
export { RunbusAgent, type RunbusAgentConfig } from "./agent/agent.js";
export type { FollowOptions } from "./agent/thread-follower.js";
export { HubRefusal, type Token } from "./hub.js";
export type { RecorderOptions } from "./recorder/options.js";
export { RecorderError, type RecorderErrorCode } from "./recorder/problems.js";
export { Recorder, type RecorderStatus } from "./recorder/recorder.js";
export type { RecordedRun, Recording, RecordingSummary } from "./recorder/recordings.js";
export type { Delivery, RunInfo } from "./recorder/run.js";
export type { RunRecorder } from "./recorder/subscriber.js";
