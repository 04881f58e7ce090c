import { AttachmentPrimitive, AuiIf, ComposerPrimitive, ThreadPrimitive, useAssistantTool } from "@assistant-ui/react";
import type { ReactElement } from "react";
import { Approval } from "./Approval";
import { AssistantMessage, EditComposer, UserMessage } from "./Messages";

const SET_ACCENT = {
  toolName: "set_accent",
  description: "Changes the page's accent color",
  parameters: { type: "object" as const, properties: { color: { type: "string" as const } }, required: ["color"] },
  execute: async ({ color }: { color: string }): Promise<string> => {
    if (!CSS.supports("color", color)) return `${color} is not a color`;
    document.documentElement.style.setProperty("--brand", color);
    return `the accent is ${color}`;
  },
};

export function Thread(): ReactElement {
  useAssistantTool(SET_ACCENT);
  return (
    <ThreadPrimitive.Root className="thread">
      <ThreadPrimitive.Viewport className="viewport">
        <AuiIf condition={({ thread }) => thread.isEmpty}>
          <p className="hint">Ask for a story. Then reload, open a second tab, or edit what you asked.</p>
        </AuiIf>
        <ThreadPrimitive.Messages components={{ UserMessage, AssistantMessage, EditComposer }} />
        <Approval />
      </ThreadPrimitive.Viewport>
      <Composer />
    </ThreadPrimitive.Root>
  );
}

function Composer(): ReactElement {
  return (
    <ComposerPrimitive.Root className="composer">
      <ComposerPrimitive.Attachments components={{ Attachment }} />
      <ComposerPrimitive.Input aria-label="Message" placeholder="Write a message" autoFocus />
      <ComposerPrimitive.AddAttachment>Photo</ComposerPrimitive.AddAttachment>
      <AuiIf condition={({ thread }) => !thread.isRunning}>
        <ComposerPrimitive.Send className="primary">Send</ComposerPrimitive.Send>
      </AuiIf>
      <AuiIf condition={({ thread }) => thread.isRunning}>
        <ComposerPrimitive.Cancel className="primary">Stop</ComposerPrimitive.Cancel>
      </AuiIf>
    </ComposerPrimitive.Root>
  );
}

function Attachment(): ReactElement {
  return (
    <AttachmentPrimitive.Remove title="Remove">
      <AttachmentPrimitive.Name /> ×
    </AttachmentPrimitive.Remove>
  );
}
