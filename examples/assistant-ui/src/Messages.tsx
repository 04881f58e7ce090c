import {
  ActionBarPrimitive,
  BranchPickerPrimitive,
  ComposerPrimitive,
  ErrorPrimitive,
  MessagePrimitive,
  type ToolCallMessagePartProps,
  useAuiState,
} from "@assistant-ui/react";
import type { ReactElement, ReactNode } from "react";

export function UserMessage(): ReactElement {
  return (
    <MessagePrimitive.Root className="message user">
      <MessagePrimitive.Attachments components={{ Attachment: Photo }} />
      <div className="content">
        <MessagePrimitive.Parts components={{ Text }} />
      </div>
      <Actions>
        <ActionBarPrimitive.Edit>Edit</ActionBarPrimitive.Edit>
      </Actions>
    </MessagePrimitive.Root>
  );
}

export function AssistantMessage(): ReactElement {
  return (
    <MessagePrimitive.Root className="message assistant">
      <div className="content">
        <MessagePrimitive.Parts components={{ Text, tools: { Fallback: ToolCall } }} />
      </div>
      <MessagePrimitive.Error>
        <ErrorPrimitive.Root className="problem">
          <ErrorPrimitive.Message />
        </ErrorPrimitive.Root>
      </MessagePrimitive.Error>
      <Actions>
        <ActionBarPrimitive.Reload>Regenerate</ActionBarPrimitive.Reload>
      </Actions>
    </MessagePrimitive.Root>
  );
}

export function EditComposer(): ReactElement {
  return (
    <ComposerPrimitive.Root className="composer">
      <ComposerPrimitive.Input aria-label="Edited message" />
      <ComposerPrimitive.Cancel>Cancel</ComposerPrimitive.Cancel>
      <ComposerPrimitive.Send className="primary">Save</ComposerPrimitive.Send>
    </ComposerPrimitive.Root>
  );
}

function Actions({ children }: { children: ReactNode }): ReactElement {
  return (
    <ActionBarPrimitive.Root className="actions" hideWhenRunning>
      <BranchPickerPrimitive.Root className="branches" hideWhenSingleBranch>
        <BranchPickerPrimitive.Previous aria-label="Previous branch">‹</BranchPickerPrimitive.Previous>
        <span>
          <BranchPickerPrimitive.Number /> / <BranchPickerPrimitive.Count />
        </span>
        <BranchPickerPrimitive.Next aria-label="Next branch">›</BranchPickerPrimitive.Next>
      </BranchPickerPrimitive.Root>
      {children}
    </ActionBarPrimitive.Root>
  );
}

/** Of Markdown, this knows only bold text. `@assistant-ui/react-markdown` has the rest. */
const Text = ({ text }: { text: string }): ReactElement => (
  <p>{text.split("**").map((piece, at) => (at % 2 ? <strong key={at}>{piece}</strong> : piece))}</p>
);

const ToolCall = ({ toolName, args }: ToolCallMessagePartProps): ReactElement => (
  <code>{`${toolName}(${Object.values(args).join(", ")})`}</code>
);

function Photo(): ReactElement | null {
  const { name, content } = useAuiState(({ attachment }) => attachment);
  const image = content?.find((part) => part.type === "image")?.image;
  return image ? <img src={image} alt={name} /> : null;
}
