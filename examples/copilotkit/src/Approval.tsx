import { type InterruptRenderProps, useAgent, useCopilotKit } from "@copilotkit/react-core/v2";
import { type ReactElement, useState } from "react";

/** Asks about the agent's pending interrupts. By default LangGraph has none, but an `event` with a value. */
export function Approval({ interrupts, event, resolve }: InterruptRenderProps): ReactElement {
  const { copilotkit } = useCopilotKit();
  const { agent } = useAgent({ updates: [] });
  const [isSending, setIsSending] = useState(false);
  const isStandard = interrupts.length > 0;

  function answer(approved: boolean): void {
    const payload = { approved };
    const resume = interrupts.map(({ id }) => ({ interruptId: id, status: "resolved" as const, payload }));
    setIsSending(true);
    // `resolve` would also send the answer as the call's result, which pydantic-ai refuses.
    const sending = isStandard ? copilotkit.runAgent({ agent, resume }) : resolve(payload);
    void sending.finally(() => setIsSending(false));
  }

  const legacy = typeof event.value === "string" ? event.value : JSON.stringify(event.value);
  return (
    <section className="approval" aria-label="Approval">
      <p>{isStandard ? interrupts.map(({ message, reason }) => message ?? reason).join(" ") : legacy}</p>
      <button className="primary" disabled={isSending} onClick={() => answer(true)}>
        Approve
      </button>
      <button disabled={isSending} onClick={() => answer(false)}>
        Decline
      </button>
    </section>
  );
}
