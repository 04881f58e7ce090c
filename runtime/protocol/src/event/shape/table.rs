//! The fields of every protocol object, with what repair may do about each.

use super::rules::Fill::{
    self, ActivityType, FreshId, Neutral, OpenItem, RunId, ThreadId, UnansweredCall,
};
use super::rules::Shape::{
    self, Any, Bool, Id, Int, JsonText, List, Map, MessageContent, PerInterrupt, Pointer, Record,
    ResultContent, Text, Union, Word,
};
use super::rules::{Field, Fields, optional, required};
use crate::event::EventType;

pub(super) const MAX_SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;
const EMPTY: Fill = Neutral("\"\"");
const COUNT: Shape = Int(0.0);
const METADATA: Field = optional("metadata", Map);
const ENCRYPTED: Field = optional("encryptedValue", Text);
/// AG-UI 1.1 has this wherever there is an encrypted value.
const ENCRYPTED_TYPE: Field = optional("encryptedValueType", Text).nullable();
const NAME: Field = optional("name", Text);

const SOURCE: Shape = Union(
    "type",
    &[
        ("data", &[&[required("value", Text), required("mimeType", Text)]]),
        ("url", &[&[required("value", Text).aliases(&["url"]), optional("mimeType", Text)]]),
        (
            "file",
            &[&[required("value", Text), optional("provider", Text), optional("mimeType", Text)]],
        ),
    ],
);
const MEDIA: Fields =
    &[&[required("source", SOURCE), optional("id", Text), optional("metadata", Any).nullable()]];
const TEXT_PART: Fields =
    &[&[required("text", Text), optional("id", Text), optional("metadata", Any)]];
pub(super) const MESSAGE_PART: Shape = Union(
    "type",
    &[
        ("text", TEXT_PART),
        ("image", MEDIA),
        ("audio", MEDIA),
        ("video", MEDIA),
        ("document", MEDIA),
    ],
);
// The official client forgives a null in a media part's metadata only inside messages.
const RESULT_MEDIA: Fields =
    &[&[required("source", SOURCE), optional("id", Text), optional("metadata", Any)]];
pub(super) const RESULT_PART: Shape = Union(
    "type",
    &[
        ("text", TEXT_PART),
        ("image", RESULT_MEDIA),
        ("audio", RESULT_MEDIA),
        ("video", RESULT_MEDIA),
        ("document", RESULT_MEDIA),
    ],
);

const TOOL_CALL: Shape = Record(&[&[
    required("id", Id),
    required("type", Word(&["function"])).or(Neutral("\"function\"")),
    required(
        "function",
        Record(&[&[required("name", Text), required("arguments", JsonText).or(EMPTY)]]),
    ),
    ENCRYPTED,
    ENCRYPTED_TYPE,
    METADATA,
]]);

const ANY_MESSAGE: &[Field] =
    &[required("id", Id).or(FreshId), optional("subagentRunId", Id), METADATA];
const INSTRUCTION: Fields =
    &[ANY_MESSAGE, &[required("content", Text).or(EMPTY), NAME, ENCRYPTED, ENCRYPTED_TYPE]];
const MESSAGE: Shape = Union(
    "role",
    &[
        (
            "user",
            &[
                ANY_MESSAGE,
                &[required("content", MessageContent).or(EMPTY), NAME, ENCRYPTED, ENCRYPTED_TYPE],
            ],
        ),
        (
            "assistant",
            &[
                ANY_MESSAGE,
                &[
                    optional("content", Text).essential(),
                    optional("toolCalls", List(&TOOL_CALL)).essential(),
                    NAME,
                    ENCRYPTED,
                    ENCRYPTED_TYPE,
                ],
            ],
        ),
        (
            "tool",
            &[
                ANY_MESSAGE,
                &[
                    required("content", MessageContent).or(EMPTY),
                    required("toolCallId", Id),
                    optional("error", Text),
                    ENCRYPTED,
                    ENCRYPTED_TYPE,
                ],
            ],
        ),
        ("system", INSTRUCTION),
        ("developer", INSTRUCTION),
        (
            "reasoning",
            &[ANY_MESSAGE, &[required("content", Text).or(EMPTY), ENCRYPTED, ENCRYPTED_TYPE]],
        ),
        (
            "activity",
            &[ANY_MESSAGE, &[required("activityType", Text).or(EMPTY), required("content", Map)]],
        ),
    ],
);

pub(super) const INPUT: Fields = &[&[
    required("threadId", Id).or(ThreadId),
    required("runId", Id).or(RunId),
    required("messages", List(&MESSAGE)),
    optional("protocolVersion", Text),
    optional("parentRunId", Id),
    optional("state", Any).nullable(),
    optional(
        "tools",
        List(&Record(&[&[
            required("name", Text),
            required("description", Text).or(EMPTY),
            optional("parameters", Any).nullable(),
            METADATA,
        ]])),
    ),
    optional(
        "context",
        List(&Record(&[&[required("description", Text).or(EMPTY), required("value", JsonText)]])),
    ),
    optional("forwardedProps", Any).nullable(),
    optional(
        "resume",
        PerInterrupt(
            0,
            &Record(&[&[
                required("interruptId", Id),
                required("status", Word(&["resolved", "cancelled"])),
                optional("payload", Any).nullable(),
                METADATA,
            ]]),
        ),
    ),
]];

const PATH: Field = required("path", Pointer);
// A serialiser that leaves out nulls also leaves out a `value` of null, so repair puts it back.
const WITH_VALUE: Fields = &[&[PATH, required("value", Any).or(Neutral("null"))]];
const WITH_FROM: Fields = &[&[PATH, required("from", Pointer)]];
const PATCH: Shape = List(&Union(
    "op",
    &[
        ("add", WITH_VALUE),
        ("replace", WITH_VALUE),
        ("remove", &[&[PATH]]),
        ("move", WITH_FROM),
        ("copy", WITH_FROM),
        ("test", WITH_VALUE),
    ],
));

const INTERRUPT: Shape = Record(&[&[
    required("id", Id).or(FreshId),
    required("reason", Text).or(EMPTY),
    optional("message", Text),
    optional("toolCallId", Id),
    optional("responseSchema", Map),
    optional("expiresAt", Text),
    optional("subagentRunId", Id),
    METADATA,
]]);
const OUTCOME: Shape = Union(
    "type",
    &[
        ("success", &[&[optional("pendingToolCallIds", List(&Id)).nullable()]]),
        (
            "interrupt",
            &[&[required("interrupts", PerInterrupt(1, &INTERRUPT)).aliases(&["interrupt"])]],
        ),
        ("cancelled", &[]),
    ],
);
const SUBAGENT_OUTCOME: Shape =
    Union("type", &[("success", &[]), ("suspended", &[&[optional("interruptIds", List(&Id))]])]);

const USAGE_COUNTS: &[Field] = &[
    optional("model", Text),
    optional("inputTokens", COUNT),
    optional("outputTokens", COUNT),
    optional("totalTokens", COUNT),
];
const USAGE_DETAILS: &[Field] = &[
    optional("provider", Text),
    optional("reasoningTokens", COUNT),
    optional("cachedInputTokens", COUNT),
    optional("cacheWriteInputTokens", COUNT),
];
// The official client forgives nulls in these only on `RUN_FINISHED`.
const NULLABLE_USAGE_DETAILS: &[Field] = &[
    USAGE_DETAILS[0].nullable(),
    USAGE_DETAILS[1].nullable(),
    USAGE_DETAILS[2].nullable(),
    USAGE_DETAILS[3].nullable(),
];

const BASE: &[Field] = &[
    required("type", Text),
    optional("timestamp", Int(-MAX_SAFE_INTEGER)),
    optional("rawEvent", Any).nullable(),
    METADATA,
];
const TAG: &[Field] = &[optional("subagentRunId", Id).nullable()];
const RUN_IDS: &[Field] = &[required("threadId", Id).or(ThreadId), required("runId", Id).or(RunId)];
const ERROR: &[Field] =
    &[required("message", Text).or(EMPTY).aliases(&["error", "detail"]), optional("code", Text)];
const TEXT_ROLE: Field = optional("role", Word(&["assistant", "user", "system", "developer"]));
const NEW_MESSAGE: Field = required("messageId", Id).or(FreshId).aliases(&["id"]);
const OPEN_MESSAGE: Field = required("messageId", Id).or(OpenItem).aliases(&["id"]);
const OPEN_CALL: Field = required("toolCallId", Id).or(OpenItem).aliases(&["id", "callId"]);
const OPEN_SUBAGENT: Field = required("subagentRunId", Id).or(OpenItem);
const TEXT_ALIASES: &[&str] = &["content", "text"];
const ARGUMENT_ALIASES: &[&str] = &["args", "arguments"];
const TOOL_NAME_ALIASES: &[&str] = &["toolName", "name"];
const CHUNK_DELTA: Field = optional("delta", Text).essential().aliases(TEXT_ALIASES);
const PARENT_MESSAGE: Field = optional("parentMessageId", Id).nullable();
const STEP_NAME: Field = required("stepName", Text).aliases(&["name", "step"]);

pub(super) const fn fields_of(kind: EventType) -> Fields {
    use EventType::*;
    macro_rules! fields {
        ($($group:ident),* ; $($field:expr),* $(,)?) => { const { &[&[$($field),*], BASE, $($group),*] } };
    }
    match kind {
        RunStarted => fields![RUN_IDS;
            optional("protocolVersion", Text),
            optional("parentRunId", Id).nullable(),
            optional("input", Record(INPUT)).nullable(),
        ],
        RunFinished => fields![RUN_IDS;
            optional("result", Any).nullable(),
            optional("outcome", OUTCOME).nullable().essential(),
            optional("usage", List(&Record(&[USAGE_COUNTS, NULLABLE_USAGE_DETAILS]))),
        ],
        RunError => {
            fields![ERROR; optional("usage", List(&Record(&[USAGE_COUNTS, USAGE_DETAILS]))).nullable()]
        }
        StepStarted => fields![TAG; STEP_NAME.or(EMPTY)],
        StepFinished => fields![TAG; STEP_NAME.or(OpenItem)],
        TextMessageStart => fields![TAG; NEW_MESSAGE, TEXT_ROLE, NAME],
        TextMessageContent | ReasoningMessageContent => {
            fields![TAG; OPEN_MESSAGE, required("delta", Text).or(EMPTY).aliases(TEXT_ALIASES)]
        }
        TextMessageEnd | ReasoningMessageEnd | ReasoningEnd => fields![TAG; OPEN_MESSAGE],
        TextMessageChunk => fields![TAG; optional("messageId", Id), TEXT_ROLE, NAME, CHUNK_DELTA],
        ToolCallStart => fields![TAG;
            OPEN_CALL.or(FreshId),
            required("toolCallName", Text).aliases(TOOL_NAME_ALIASES),
            PARENT_MESSAGE,
        ],
        ToolCallArgs => {
            fields![TAG; OPEN_CALL, required("delta", JsonText).or(EMPTY).aliases(ARGUMENT_ALIASES)]
        }
        ToolCallEnd => fields![TAG; OPEN_CALL],
        ToolCallChunk => fields![TAG;
            optional("toolCallId", Id),
            optional("toolCallName", Text).aliases(TOOL_NAME_ALIASES),
            PARENT_MESSAGE,
            optional("delta", JsonText).essential().aliases(ARGUMENT_ALIASES),
        ],
        ToolCallResult => fields![TAG;
            required("messageId", Id).or(FreshId),
            required("toolCallId", Id).or(UnansweredCall).aliases(&["callId"]),
            required("content", ResultContent).or(EMPTY).aliases(&["result", "output"]),
            optional("role", Word(&["tool"])).nullable(),
        ],
        ReasoningStart => fields![TAG; NEW_MESSAGE],
        ReasoningMessageStart => {
            fields![TAG; NEW_MESSAGE, required("role", Word(&["reasoning"])).or(Neutral("\"reasoning\""))]
        }
        ReasoningMessageChunk => fields![TAG; optional("messageId", Id), CHUNK_DELTA],
        ReasoningEncryptedValue => fields![TAG;
            required("subtype", Word(&["message", "tool-call"])),
            required("entityId", Id),
            required("encryptedValue", Text),
            ENCRYPTED_TYPE,
        ],
        StateSnapshot => {
            fields![TAG; required("snapshot", Any).aliases(&["state", "data", "value"])]
        }
        StateDelta => {
            fields![TAG; required("delta", PATCH).aliases(&["patch", "patches", "operations", "ops"])]
        }
        MessagesSnapshot => fields![; required("messages", List(&MESSAGE)).aliases(&["snapshot"])],
        ActivitySnapshot => fields![TAG;
            NEW_MESSAGE,
            required("activityType", Text).or(ActivityType),
            required("content", Map).aliases(&["snapshot", "data"]),
            optional("replace", Bool),
        ],
        ActivityDelta => fields![TAG;
            required("messageId", Id),
            required("activityType", Text).or(ActivityType),
            required("patch", PATCH).aliases(&["delta"]),
        ],
        SubagentStarted => fields![;
            OPEN_SUBAGENT.or(FreshId),
            required("name", Text).or(EMPTY),
            optional("description", Text),
            optional("parentSubagentRunId", Id),
            optional("parentToolCallId", Id),
            optional("parentMessageId", Id),
        ],
        SubagentFinished => fields![;
            OPEN_SUBAGENT,
            optional("result", Any).nullable(),
            optional("outcome", SUBAGENT_OUTCOME),
        ],
        SubagentError => fields![ERROR; OPEN_SUBAGENT],
        Raw => {
            fields![TAG; required("event", Any).or(Neutral("null")).aliases(&["data"]), optional("source", Text)]
        }
        Custom => fields![TAG;
            required("name", Text).or(EMPTY),
            required("value", Any).or(Neutral("null")).aliases(&["data", "payload"]),
        ],
    }
}
