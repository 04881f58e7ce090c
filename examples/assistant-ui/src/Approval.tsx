import { useAgUiInterrupts, useAgUiSubmitInterruptResponses } from "@assistant-ui/react-ag-ui";
import type { ReactElement } from "react";

/** Asks about the agent's pending interrupts. */
export function Approval(): ReactElement | null {
  const interrupts = useAgUiInterrupts();
  const submit = useAgUiSubmitInterruptResponses();
  if (interrupts.length === 0) return null;

  function answer(approved: boolean): void {
    const responses = interrupts.map(({ id }) => ({
      interruptId: id,
      status: "resolved" as const,
      payload: { approved },
    }));
    // A run that fails has been reported to `onError` already.
    submit(responses).catch(console.warn);
  }

  return (
    <section className="approval" aria-label="Approval">
      <p>{interrupts.map(({ message, reason }) => message ?? reason).join(" ")}</p>
      <button className="primary" onClick={() => answer(true)}>
        Approve
      </button>
      <button onClick={() => answer(false)}>Decline</button>
    </section>
  );
}
