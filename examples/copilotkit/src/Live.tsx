import { useAgent, useCopilotKit } from "@copilotkit/react-core/v2";
import { keepLive } from "@runbus/browser/copilotkit";
import { type ReactElement, useEffect, useState } from "react";

interface Props {
  threadId: string;
  onDeleted: () => void;
  onProblem: (problem: string) => void;
}

/** Keeps the chat in step with other tabs and across restarts of the hub, and says when the hub is away. */
export function Live({ threadId, onDeleted, onProblem }: Props): ReactElement | null {
  const { copilotkit } = useCopilotKit();
  const { agent } = useAgent({ updates: [] });
  const [connection, setConnection] = useState("connected");

  useEffect(() => {
    setConnection("connected");
    return keepLive(copilotkit, agent, threadId, {
      onConnectionChange: setConnection,
      onDeleted,
      onError: ({ message }) => onProblem(message),
    });
  }, [copilotkit, agent, threadId, onDeleted, onProblem]);

  if (connection === "connected") return null;
  return (
    <p className="notice" role="status">
      Reconnecting to the hub…
    </p>
  );
}
