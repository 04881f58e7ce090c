"""The messages that a client holds after it has applied some events."""

import copy
from collections.abc import Iterable
from typing import Any

Message = dict[str, Any]
Event = dict[str, Any]


def apply(held: list[Message], events: Iterable[Event]) -> list[Message]:
    """Knows the events that the harness sends, and the snapshots that a hub makes of them."""
    messages = list(held)
    for event in events:
        match event["type"]:
            case "MESSAGES_SNAPSHOT":
                messages = list(event["messages"])
            case "RUN_STARTED":
                messages += event.get("input", {}).get("messages", [])
            case "TEXT_MESSAGE_START":
                if all(message["id"] != event["messageId"] for message in messages):
                    messages.append({"id": event["messageId"], "role": "assistant", "content": ""})
            case "TEXT_MESSAGE_CONTENT":
                _own_last(messages)["content"] += event["delta"]
            case "TOOL_CALL_START":
                function = {"name": event["toolCallName"], "arguments": ""}
                call = {"id": event["toolCallId"], "type": "function", "function": function}
                _own_last(messages).setdefault("toolCalls", []).append(call)
            case "TOOL_CALL_ARGS":
                _own_last(messages)["toolCalls"][-1]["function"]["arguments"] += event["delta"]
            case "TOOL_CALL_RESULT":
                result = {key: event[key] for key in ("role", "content", "toolCallId")}
                messages.append({"id": event["messageId"], **result})
    return messages


def _own_last(messages: list[Message]) -> Message:
    """The harness's agents write only to their newest message, which other paths may share."""
    messages[-1] = copy.deepcopy(messages[-1])
    return messages[-1]
