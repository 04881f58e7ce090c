import { CopilotChat, useConfigureSuggestions, useFrontendTool } from "@copilotkit/react-core/v2";
import type { ReactElement } from "react";
import { z } from "zod";
import { config } from "./config";
import { useBranching } from "./useBranching";

const LABELS = { chatDisclaimerText: "Reload, open a second tab or restart the hub: the thread stays." };
const ATTACHMENTS = { enabled: true, accept: "image/*" };

export function Chat({ threadId }: { threadId: string }): ReactElement {
  useFrontendTool({
    name: "set_accent",
    description: "Changes the page's accent color",
    parameters: z.object({ color: z.string().describe("A CSS color") }),
    handler: async ({ color }) => {
      if (!CSS.supports("color", color)) return `${color} is not a color`;
      document.documentElement.style.setProperty("--brand", color);
      return `the accent is ${color}`;
    },
    render: ({ args }) => <code className="call">set_accent({args.color})</code>,
  });

  useConfigureSuggestions({
    instructions: "Suggest things to try.",
    providerAgentId: config.agentId,
    available: "always",
  });

  const messageView = useBranching();

  // Given a threadId, the chat joins that thread: its history, its live answer and its pending approval.
  return <CopilotChat threadId={threadId} labels={LABELS} attachments={ATTACHMENTS} messageView={messageView} />;
}
