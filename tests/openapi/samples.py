"""What agents and clients send: every event, every hook and every kind of message."""

from description import Json


def event(kind: str, **fields: Json) -> Json:
    return {"type": kind, **fields}


def hook(name: str, /, **fields: Json) -> Json:
    return {"hook": name, **fields}


def said(text: str, message_id: str = "u1") -> Json:
    return {"id": message_id, "role": "user", "content": text}


def script(thread: str, items: list[Json], *, waits: bool = False, **fields: Json) -> Json:
    """An input that has the scripted agent send `items`."""
    return {
        "threadId": thread,
        "runId": "r",
        "protocolVersion": "1.0",
        "messages": [said("What is the weather in Oslo?")],
        "forwardedProps": {"items": items, "waits": waits},
        **fields,
    }


USAGE = [
    {
        "provider": "acme",
        "model": "small",
        "inputTokens": 30,
        "outputTokens": 12,
        "totalTokens": 42,
        "reasoningTokens": 2,
        "cachedInputTokens": 10,
        "cacheWriteInputTokens": 5,
    }
]

PARTS = [
    {"type": "text", "text": "Look"},
    {"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}},
    {"type": "audio", "source": {"type": "url", "value": "https://example.com/a.ogg"}},
    {"type": "video", "source": {"type": "file", "value": "file-1", "provider": "acme"}},
    {"type": "document", "source": {"type": "url", "value": "https://example.com/a.pdf"}},
]

CALL = {"id": "c0", "type": "function", "function": {"name": "weather", "arguments": "{}"}}

FULL_INPUT = {
    "messages": [
        {"id": "s0", "role": "system", "content": "Be brief"},
        {"role": "developer", "content": "Use Celsius"},
        {"id": "u0", "role": "user", "content": PARTS, "name": "Ada", "metadata": {"page": 1}},
        {"id": "a0", "role": "assistant", "toolCalls": [CALL]},
        {"id": "t0", "role": "tool", "toolCallId": "c0", "content": "", "error": "no signal"},
        said("What is the weather in Oslo?"),
    ],
    "state": {"unit": "C"},
    "tools": [{"name": "confirm", "parameters": {"type": "object"}}],
    "context": [{"description": "city", "value": "Oslo"}],
}

# Some clients write `null` for whatever they leave out.
INPUT_OF_NULLS = {
    "messages": [
        said("Hello") | dict.fromkeys(["name", "metadata", "toolCalls", "toolCallId", "error"]),
        {"role": "assistant", "content": None, "toolCalls": None, "encryptedValue": None},
    ],
    **dict.fromkeys(["protocolVersion", "parentRunId", "state", "forwardedProps"]),
    **dict.fromkeys(["tools", "context", "resume"]),
}

HOOKS = [
    hook("step", name="look"),
    hook("reasoning", delta="The user wants the weather."),
    hook("tool_call", name="weather", args={"city": "Oslo"}, id="c1"),
    hook("tool_result", content="4C", id="c1"),
    hook("tool_call_start", name="confirm", id="c2"),
    hook("tool_args", delta="{}", id="c2"),
    hook("tool_call_end", id="c2"),
    hook("step_end"),
    hook("subagent", name="researcher"),
    hook("subagent_end", result={"found": 1}),
    hook("subagent", name="critic"),
    hook("subagent_end", error="too tired"),
    hook("state", state={"unit": "C", "degrees": 4}),
    hook("activity", name="plan", content={"done": 1}, id="plan"),
    hook("custom", name="note", value=[1]),
    hook("text", delta="It is 4C"),
    hook("text_end", text="It is 4C in Oslo."),
    hook("done", result={"degrees": 4}, usage=USAGE),
]

QUESTION = [
    hook("tool_call", name="pay", args={"euros": 5}, id="c1"),
    hook(
        "interrupt",
        id="i1",
        reason="tool_call",
        message="Pay?",
        toolCallId="c1",
        responseSchema={"type": "boolean"},
        expiresAt="2999-01-01T00:00:00Z",
        metadata={"risk": "low"},
    ),
]

FAILURE = [hook("text", delta="Let me"), hook("error", message="no", code="busy", usage=USAGE)]

PATCH = [
    {"op": "add", "path": "/a", "value": 1},
    {"op": "replace", "path": "/a", "value": None},
    {"op": "copy", "from": "/a", "path": "/b"},
    {"op": "move", "from": "/b", "path": "/c"},
    {"op": "test", "path": "/c", "value": None},
    {"op": "remove", "path": "/c"},
]

EVENTS = [
    event("RUN_STARTED", threadId="events", runId="r", timestamp=1, metadata={"a": 1}),
    event("MESSAGES_SNAPSHOT", messages=[said("Hello")]),
    event("STEP_STARTED", stepName="think", rawEvent={"from": "graph"}),
    event("REASONING_START", messageId="span"),
    event("REASONING_MESSAGE_START", messageId="m1", role="reasoning"),
    event("REASONING_MESSAGE_CONTENT", messageId="m1", delta="Hm"),
    event("REASONING_MESSAGE_END", messageId="m1"),
    event("REASONING_MESSAGE_CHUNK", messageId="m2", delta="Aha"),
    event("REASONING_END", messageId="span"),
    event("REASONING_ENCRYPTED_VALUE", subtype="message", entityId="m1", encryptedValue="x"),
    event("STEP_FINISHED", stepName="think"),
    event("TEXT_MESSAGE_START", messageId="m3", role="assistant"),
    event("TEXT_MESSAGE_CONTENT", messageId="m3", delta="Hi"),
    event("TEXT_MESSAGE_END", messageId="m3"),
    event("TEXT_MESSAGE_CHUNK", messageId="m4", delta="there"),
    event("TOOL_CALL_START", toolCallId="c1", toolCallName="look", parentMessageId=None),
    event("TOOL_CALL_ARGS", toolCallId="c1", delta="{}"),
    event("TOOL_CALL_END", toolCallId="c1"),
    event("TOOL_CALL_RESULT", messageId="m5", toolCallId="c1", content=PARTS, role="tool"),
    event("TOOL_CALL_CHUNK", toolCallId="c2", toolCallName="look", delta="{}"),
    event("STATE_SNAPSHOT", snapshot={}),
    event("STATE_DELTA", delta=PATCH),
    event("ACTIVITY_SNAPSHOT", messageId="m6", activityType="plan", content={}, replace=True),
    event("ACTIVITY_DELTA", messageId="m6", activityType="plan", patch=PATCH),
    event("SUBAGENT_STARTED", subagentRunId="s1", name="researcher", description="Looks"),
    event("SUBAGENT_FINISHED", subagentRunId="s1", outcome={"type": "success"}),
    event("SUBAGENT_STARTED", subagentRunId="s2", name="critic"),
    event("SUBAGENT_ERROR", subagentRunId="s2", message="too tired", code="tired"),
    event("SUBAGENT_STARTED", subagentRunId="s3", name="buyer"),
    event("SUBAGENT_FINISHED", subagentRunId="s3", outcome={"type": "suspended"}),
    event("RAW", event={"chunk": 1}, source="model"),
    event("CUSTOM", name="on_interrupt", value={"question": "Go on?"}),
    event("OF_A_LATER_VERSION", anything=1),
    event("RUN_FINISHED", threadId="events", runId="r", usage=USAGE),
]

# The hub repairs each of these, and records a finding.
DEFECTS = [
    event("TEXT_MESSAGE_CONTENT", messageId="never-started", delta="Hi"),
    event("STEP_FINISHED", stepName="never-started"),
    event("RUN_FINISHED", threadId="defects", runId="r"),
]
