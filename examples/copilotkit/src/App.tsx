import { CopilotKitProvider, type Message } from "@copilotkit/react-core/v2";
import { type ReactElement, useState } from "react";
import { InterruptApproval, ToolApproval } from "./Approval";
import { Chat } from "./Chat";
import { config, headers } from "./config";
import { Live } from "./Live";
import { Threads } from "./Threads";
import { useThreadInUrl } from "./useThreadInUrl";

const { sentMessages } = config;
const messageFilter = sentMessages ? (messages: Message[]) => messages.slice(-sentMessages) : undefined;

export function App(): ReactElement {
  const [threadId, open] = useThreadInUrl();
  const [problem, setProblem] = useState<string>();

  return (
    <CopilotKitProvider
      runtimeUrl={config.runtimeUrl}
      headers={headers}
      agentId={config.agentId}
      useSingleEndpoint={config.singleRoute}
      messageFilter={messageFilter}
      enableInspector={false}
      onError={({ error }) => setProblem(error.message)}
    >
      <Threads current={threadId} open={open} />
      <main>
        {problem && (
          <p className="problem" role="alert">
            <span>
              {problem} ({config.runtimeUrl})
            </span>
            <button onClick={() => location.reload()}>Reload</button>
            <button onClick={() => setProblem(undefined)}>Dismiss</button>
          </p>
        )}
        {config.live && <Live threadId={threadId} onDeleted={open} onProblem={setProblem} />}
        {config.approvalTool ? <ToolApproval name={config.approvalTool} /> : <InterruptApproval />}
        <Chat threadId={threadId} />
      </main>
    </CopilotKitProvider>
  );
}
