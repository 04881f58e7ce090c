// Turns an agent's callbacks into recorded runs.
import type { AgentSubscriber, BaseEvent, Message, RunAgentInput } from "@ag-ui/client";

/** Records one run. */
export interface RunRecorder {
  record(event: BaseEvent): void;
  /** Says that the stream is over, with the error that broke it, if one did. */
  end(error?: unknown): void;
}

type Begin = (input: RunAgentInput, messages: readonly Message[]) => RunRecorder;

interface Watched {
  recorder: RunRecorder;
  /** How often the subscriber was added to the agent, and so how often it is told of each event. */
  copies: number;
  calls: number;
}

/** A subscriber that only observes: it changes nothing in the agent, and never makes the agent wait. */
export function subscriberFor(begin: Begin): AgentSubscriber {
  // Runs are told apart by their input object, since runs may overlap and share their ids.
  const runs = new WeakMap<RunAgentInput, Watched>();
  return {
    onRunInitialized({ input, messages }) {
      const run = runs.get(input) ?? { recorder: begin(input, messages), copies: 0, calls: 0 };
      run.copies++;
      runs.set(input, run);
    },
    onEvent({ input, event }) {
      const run = runs.get(input);
      if (run && run.calls++ % run.copies === 0) run.recorder.record(event);
    },
    onRunFailed: ({ input, error }) => runs.get(input)?.recorder.end(error),
    onRunFinalized: ({ input }) => runs.get(input)?.recorder.end(),
  };
}
