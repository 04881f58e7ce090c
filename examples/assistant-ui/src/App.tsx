import { AssistantRuntimeProvider, SimpleImageAttachmentAdapter } from "@assistant-ui/react";
import { useRunbusRuntime } from "@runbus/browser/assistant-ui";
import { type ReactElement, useState } from "react";
import { hub } from "./config";
import { Thread } from "./Thread";

const attachments = new SimpleImageAttachmentAdapter();

export function App({ threadId, onNewThread }: { threadId: string; onNewThread: () => void }): ReactElement {
  const [connection, setConnection] = useState("connected");
  const [problem, setProblem] = useState<string>();
  const runtime = useRunbusRuntime({
    hub: { ...hub, threadId, onConnectionChange: setConnection, onDeleted: onNewThread },
    adapters: { attachments },
    onError: ({ message }) => setProblem(message),
  });

  return (
    <AssistantRuntimeProvider runtime={runtime}>
      <header>
        <h1>assistant-ui on runbus</h1>
        {connection === "reconnecting" && <span role="status">Reconnecting to the hub…</span>}
        <button onClick={onNewThread}>New thread</button>
      </header>
      {problem && (
        <p className="problem" role="alert">
          {problem} <button onClick={() => setProblem(undefined)}>Dismiss</button>
        </p>
      )}
      <Thread />
    </AssistantRuntimeProvider>
  );
}
