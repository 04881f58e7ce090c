//! The messages of package `ag_ui`. An enum is declared as the integer that it is on the wire.

#![allow(non_snake_case, reason = "fields carry their JSON names")]

use bytes::Bytes;

use super::field::{Json, Record, SizeLimit, encoded, messages, read, read_all, write, write_all};
use super::reshape::*;
use super::value::{Struct, Value};
use crate::event::Violation;
use crate::json::{self, Object};

// Every event also has field 1, its `Base`, which `envelope` reads and writes.
messages! {
    TextMessageStart {
        2 messageId: string,
        3 role: optional(string),
        4 name: optional(string),
        5 subagentRunId: optional(string),
    }
    TextMessageContent { 2 messageId: string, 3 delta: string, 4 subagentRunId: optional(string) }
    TextMessageEnd { 2 messageId: string, 3 subagentRunId: optional(string) }
    ToolCallStart {
        2 toolCallId: string,
        3 toolCallName: string,
        4 parentMessageId: optional(string),
        5 subagentRunId: optional(string),
    }
    ToolCallArgs { 2 toolCallId: string, 3 delta: string, 4 subagentRunId: optional(string) }
    ToolCallEnd { 2 toolCallId: string, 3 subagentRunId: optional(string) }
    StateSnapshot { 2 snapshot: one(Value), 3 subagentRunId: optional(string) }
    StateDelta { 2 delta: list(Operation), 3 subagentRunId: optional(string) }
    MessagesSnapshot { 2 messages: list(Message) }
    Raw { 2 event: one(Value), 3 source: optional(string), 4 subagentRunId: optional(string) }
    Custom { 2 name: string, 3 value: one(Value), 4 subagentRunId: optional(string) }
    RunStarted {
        2 threadId: string,
        3 runId: string,
        4 parentRunId: optional(string),
        5 input: one(RunAgentInput),
        6 protocolVersion: optional(string),
    }
    RunFinished as RunOutcome {
        2 threadId: string,
        3 runId: string,
        4 result: one(Value),
        5 outcome: string,
        6 interrupts: optional(list(Interrupt)),
        7 usage: optional(list(Usage)),
        8 pendingToolCallIds: optional(list(string)),
    }
    RunError { 2 code: optional(string), 3 message: string, 4 usage: optional(list(Usage)) }
    StepStarted { 2 stepName: string, 3 subagentRunId: optional(string) }
    StepFinished { 2 stepName: string, 3 subagentRunId: optional(string) }
    TextMessageChunk {
        2 messageId: optional(string),
        3 role: optional(string),
        4 delta: optional(string),
        5 name: optional(string),
        6 subagentRunId: optional(string),
    }
    ToolCallChunk {
        2 toolCallId: optional(string),
        3 toolCallName: optional(string),
        4 parentMessageId: optional(string),
        5 delta: optional(string),
        6 subagentRunId: optional(string),
    }
    SubagentStarted {
        2 subagentRunId: string,
        3 name: string,
        4 description: optional(string),
        5 parentSubagentRunId: optional(string),
        6 parentToolCallId: optional(string),
        7 parentMessageId: optional(string),
    }
    SubagentFinished as SubagentOutcome {
        2 subagentRunId: string,
        3 result: one(Value),
        4 outcome: string,
        5 interruptIds: optional(list(string)),
    }
    SubagentError { 2 subagentRunId: string, 3 message: string, 4 code: optional(string) }
    ToolCallResult as ResultContent {
        2 subagentRunId: optional(string),
        3 messageId: string,
        4 toolCallId: string,
        5 content: optional(string),
        6 role: optional(string),
        7 contentParts: optional(list(Part)),
    }
    ActivitySnapshot {
        2 subagentRunId: optional(string),
        3 messageId: string,
        4 activityType: string,
        5 content: one(Struct),
        6 replace: optional(bool),
    }
    ActivityDelta {
        2 subagentRunId: optional(string),
        3 messageId: string,
        4 activityType: string,
        5 patch: list(Operation),
    }
    ReasoningStart { 2 subagentRunId: optional(string), 3 messageId: string }
    ReasoningMessageStart { 2 subagentRunId: optional(string), 3 messageId: string, 4 role: string }
    ReasoningMessageContent {
        2 subagentRunId: optional(string),
        3 messageId: string,
        4 delta: string,
    }
    ReasoningMessageEnd { 2 subagentRunId: optional(string), 3 messageId: string }
    ReasoningMessageChunk {
        2 subagentRunId: optional(string),
        3 messageId: optional(string),
        4 delta: optional(string),
    }
    ReasoningEnd { 2 subagentRunId: optional(string), 3 messageId: string }
    ReasoningEncryptedValue {
        2 subagentRunId: optional(string),
        3 subtype: string,
        4 entityId: string,
        5 encryptedValue: string,
    }
}

messages! {
    Base {
        1 r#type: int64,
        2 timestamp: optional(int64),
        3 rawEvent: one(Value),
        4 metadata: one(Struct),
    }
    Operation as PatchOp {
        1 op: int64,
        2 path: string,
        3 from: optional(string),
        4 value: one(Value),
    }
    Usage {
        1 provider: optional(string),
        2 model: optional(string),
        3 inputTokens: optional(int64),
        4 outputTokens: optional(int64),
        5 totalTokens: optional(int64),
        6 reasoningTokens: optional(int64),
        7 cachedInputTokens: optional(int64),
        8 cacheWriteInputTokens: optional(int64),
    }
    Interrupt {
        1 id: string,
        2 reason: string,
        3 message: optional(string),
        4 toolCallId: optional(string),
        5 responseSchema: one(Value),
        6 expiresAt: optional(string),
        7 metadata: one(Value),
        8 subagentRunId: optional(string),
    }
    RunAgentInput {
        1 threadId: string,
        2 runId: string,
        3 parentRunId: optional(string),
        4 state: one(Value),
        5 messages: list(Message),
        6 tools: list(Tool),
        7 context: list(Context),
        8 forwardedProps: one(Value),
        9 resume: list(ResumeEntry),
        10 protocolVersion: optional(string),
    }
    Tool {
        1 name: string,
        2 description: string,
        3 parameters: one(Value),
        4 metadata: one(Struct),
    }
    Context { 1 description: string, 2 value: string }
    ResumeEntry {
        1 interruptId: string,
        2 status: string,
        3 payload: one(Value),
        4 metadata: one(Struct),
    }
    Message as MessageContent {
        1 id: string,
        2 role: string,
        3 content: optional(string),
        4 name: optional(string),
        5 toolCalls: optional(list(ToolCall)),
        6 toolCallId: optional(string),
        7 error: optional(string),
        8 contentParts: optional(list(Part)),
        9 metadata: one(Struct),
        10 subagentRunId: optional(string),
        11 encryptedValue: optional(string),
        12 activityType: optional(string),
        13 activityContent: one(Struct),
    }
    ToolCall {
        1 id: string,
        2 r#type: string,
        3 function: one(Function),
        4 metadata: one(Struct),
        5 encryptedValue: optional(string),
    }
    Function { 1 name: string, 2 arguments: string }
    Part as PartArm {
        1 text: one(TextPart),
        2 image: one(MediaPart),
        3 audio: one(MediaPart),
        4 video: one(MediaPart),
        5 document: one(MediaPart),
    }
    TextPart { 1 text: string, 2 id: optional(string), 3 metadata: one(Value) }
    MediaPart { 1 source: one(Source), 2 metadata: one(Value), 3 id: optional(string) }
    Source as SourceArm { 1 data: one(DataSource), 2 url: one(UrlSource), 3 file: one(FileSource) }
    DataSource { 1 value: string, 2 mimeType: string }
    UrlSource { 1 value: string, 2 mimeType: optional(string) }
    FileSource { 1 value: string, 2 provider: optional(string), 3 mimeType: optional(string) }
}
