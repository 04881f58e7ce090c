// CopilotKit's two ways to ask for approval. A page needs only one of them.
import {
  type InterruptRenderProps,
  useAgent,
  useCopilotKit,
  useHumanInTheLoop,
  useInterrupt,
} from "@copilotkit/react-core/v2";
import { type ReactElement, useState } from "react";

/** Asks below the conversation about whatever interrupts the agent. */
export function InterruptApproval(): null {
  useInterrupt({ render: (props) => <Interrupts {...props} /> });
  return null;
}

/** Asks about each call of the agent's tool `name` in that call's place, and later shows its result there. */
export function ToolApproval({ name }: { name: string }): null {
  useHumanInTheLoop({
    name,
    // The tool is the agent's own, so the page does not offer it.
    available: false,
    render: ({ args, respond, result }) => {
      const call = `${name}(${JSON.stringify(args)})`;
      if (respond) return <Question text={`Run ${call}?`} answer={(approved) => respond({ approved })} />;
      return <code className="call">{result ? `${call}: ${result}` : call}</code>;
    },
  });
  return null;
}

/** By default LangGraph has no interrupts, but an `event` with a value. */
function Interrupts({ interrupts, event, resolve }: InterruptRenderProps): ReactElement {
  const { copilotkit } = useCopilotKit();
  const { agent } = useAgent({ updates: [] });
  const isStandard = interrupts.length > 0;

  function answer(approved: boolean): Promise<unknown> {
    const payload = { approved };
    const resume = interrupts.map(({ id }) => ({ interruptId: id, status: "resolved" as const, payload }));
    // `resolve` would also send the answer as the call's result, which pydantic-ai refuses.
    return isStandard ? copilotkit.runAgent({ agent, resume }) : resolve(payload);
  }

  const legacy = typeof event.value === "string" ? event.value : JSON.stringify(event.value);
  const text = isStandard ? interrupts.map(({ message, reason }) => message ?? reason).join(" ") : legacy;
  return <Question text={text} answer={answer} />;
}

interface QuestionProps {
  text: string;
  answer: (approved: boolean) => Promise<unknown>;
}

function Question({ text, answer }: QuestionProps): ReactElement {
  const [isSending, setIsSending] = useState(false);

  function send(approved: boolean): void {
    setIsSending(true);
    void answer(approved).finally(() => setIsSending(false));
  }

  return (
    <section className="approval" aria-label="Approval">
      <p>{text}</p>
      <button className="primary" disabled={isSending} onClick={() => send(true)}>
        Approve
      </button>
      <button disabled={isSending} onClick={() => send(false)}>
        Decline
      </button>
    </section>
  );
}
