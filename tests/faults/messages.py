"""The messages that a client holds after it has applied some events."""

from collections.abc import Iterable
from typing import Any

Message = dict[str, Any]
Event = dict[str, Any]


def apply(held: list[Message], events: Iterable[Event]) -> list[Message]:
    """Knows the events that the harness sends, and the snapshots that a hub makes of them.

    The harness's agents write only to their newest message. It is replaced and never changed, since
    other paths may share it.
    """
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
                messages[-1] = messages[-1] | {"content": messages[-1]["content"] + event["delta"]}
            case "TOOL_CALL_START":
                function = {"name": event["toolCallName"], "arguments": ""}
                call = {"id": event["toolCallId"], "type": "function", "function": function}
                calls = messages[-1].get("toolCalls", [])
                messages[-1] = messages[-1] | {"toolCalls": [*calls, call]}
            case "TOOL_CALL_ARGS":
                *calls, call = messages[-1]["toolCalls"]
                arguments = call["function"]["arguments"] + event["delta"]
                call = call | {"function": call["function"] | {"arguments": arguments}}
                messages[-1] = messages[-1] | {"toolCalls": [*calls, call]}
            case "TOOL_CALL_RESULT":
                result = {key: event[key] for key in ("role", "content", "toolCallId")}
                messages.append({"id": event["messageId"], **result})
    return messages
