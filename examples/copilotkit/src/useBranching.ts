import {
  type CopilotChatProps,
  type Message,
  useAgent,
  useCopilotKit,
  type UserMessage,
} from "@copilotkit/react-core/v2";
import { useMemo } from "react";

const textPart = (text: string) => ({ type: "text" as const, text });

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

    function onEditMessage({ message }: { message: UserMessage }): void {
      if (agent.isRunning) return;
      const parts = typeof message.content === "string" ? [textPart(message.content)] : message.content;
      const text = prompt("Edit your message", parts.find((part) => part.type === "text")?.text);
      if (!text) return;
      const photos = parts.filter((part) => part.type !== "text");
      const content = photos.length > 0 ? [textPart(text), ...photos] : text;
      runFrom([...before(message), { id: crypto.randomUUID(), role: "user", content }]);
    }

    function onRegenerate(answer: Message): void {
      if (agent.isRunning) return;
      const earlier = before(answer);
      runFrom(earlier.slice(0, earlier.findLastIndex(({ role }) => role === "user") + 1));
    }

    return { userMessage: { onEditMessage }, assistantMessage: { onRegenerate } };
  }, [copilotkit, agent]);
}
