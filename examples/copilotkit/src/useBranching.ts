import { type CopilotChatProps, type Message, useAgent, useCopilotKit } from "@copilotkit/react-core/v2";
import { useMemo } from "react";

/** Gives messages their buttons for editing and regenerating. The hub keeps what they replace on a branch. */
export function useBranching(): CopilotChatProps["messageView"] {
  const { copilotkit } = useCopilotKit();
  const { agent } = useAgent({ updates: [] });

  return useMemo(() => {
    const before = ({ id }: Message): Message[] =>
      agent.messages.slice(
        0,
        agent.messages.findIndex((it) => it.id === id),
      );

    function runFrom(messages: Message[]): void {
      agent.setMessages(messages);
      void copilotkit.runAgent({ agent });
    }

    function onEditMessage({ message }: { message: Message }): void {
      if (agent.isRunning) return;
      const content = prompt("Edit your message", typeof message.content === "string" ? message.content : "");
      if (content) runFrom([...before(message), { id: crypto.randomUUID(), role: "user", content }]);
    }

    function onRegenerate(answer: Message): void {
      if (agent.isRunning) return;
      const earlier = before(answer);
      runFrom(earlier.slice(0, earlier.findLastIndex(({ role }) => role === "user") + 1));
    }

    return { userMessage: { onEditMessage }, assistantMessage: { onRegenerate } };
  }, [copilotkit, agent]);
}
