"""What a run's input means to Agent Zero.

A client sends the whole conversation each time, but a context has its own history. So a context
is told only what is new: the user messages that follow the last of the assistant's, and the results
of its latest calls to the frontend, less what it has had already.
"""

import base64
import hashlib
import json
import mimetypes
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Message = Mapping[str, Any]


class BadRequest(Exception):
    """The input cannot be put to Agent Zero. Viewers see the message."""


@dataclass(frozen=True)
class NewInput:
    text: str
    attachments: list[str]
    # The ids of the messages that the context has now had and that a client may send again.
    delivered: list[str]


def context_id(input: Mapping[str, Any]) -> str:
    """Derives the id of a thread's context. It names a folder, so it is never a client's string."""
    caller = input.get("runbus", {})
    key = json.dumps([caller.get("tenant"), caller.get("user"), input["threadId"]])
    return f"runbus-{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def instructions(input: Mapping[str, Any]) -> list[str]:
    """A section for the system prompt, if the frontend has anything to say there."""
    told = [each for each in input["messages"] if each["role"] in ("system", "developer")]
    facts = [_text(message) for message in told]
    facts += [f"{entry['description']}: {entry['value']}" for entry in input["context"]]
    if input.get("state"):
        facts.append(f"The app's state: {json.dumps(input['state'], ensure_ascii=False)}")
    return ["\n".join(["## From the user's app", *facts])] if facts else []


def new_input(
    messages: list[Message], delivered: list[str], frontend_calls: Mapping[str, str], uploads: Path
) -> NewInput:
    """Picks the messages that are new to the context, or in a retry the last one again."""
    answered = _answered(messages)
    told = [
        (index, message)
        for index, message in enumerate(messages)
        if message["role"] == "user" or message.get("toolCallId") in frontend_calls
    ]
    # Clients put a result right behind its call, which need not be the last assistant message.
    latest = [message for index, message in told if index >= answered or message["role"] == "tool"]
    fresh = [message for message in latest if _key(message) not in delivered]
    fresh = fresh or [message for _, message in told[-1:]]
    if not fresh:
        raise BadRequest("The input has no user message")
    texts = [
        _text(message)
        if message["role"] == "user"
        else f"Result of {frontend_calls[message['toolCallId']]}: {_result(message)}"
        for message in fresh
    ]
    files = [path for message in fresh for path in _save_attachments(message, uploads)]
    return NewInput("\n\n".join(texts), files, [_key(message) for message in latest])


def recap(messages: list[Message]) -> list[str]:
    """The conversation so far, for a context that is new although its thread is not."""
    earlier = [it for it in messages[: _answered(messages)] if not it.get("subagentRunId")]
    spoken = [it for it in earlier if it["role"] in ("user", "assistant") and _text(it)]
    lines = [f"{message['role']}: {_text(message)}" for message in spoken]
    return ["\n".join(["Earlier in this conversation:", *lines])] if lines else []


def _answered(messages: list[Message]) -> int:
    """How many messages there are up to the last of the assistant's."""
    ends = (index + 1 for index, message in enumerate(messages) if message["role"] == "assistant")
    return max(ends, default=0)


def _key(message: Message) -> str:
    """Identifies a message. A result goes by its call, since some clients send it with no id."""
    return str(message.get("toolCallId") or message["id"])


def _parts(message: Message) -> list[Message]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(message: Message) -> str:
    """Returns a message's text. Media that is not inline is named, for the agent to fetch."""
    lines = []
    for part in _parts(message):
        if part["type"] == "text":
            lines.append(part["text"])
        elif (source := part.get("source")) and source["type"] != "data":
            lines.append(f"[{part['type']}: {source['value']}]")
    return "\n".join(lines)


def _result(message: Message) -> str:
    error = f"(it failed: {message['error']})" if message.get("error") else ""
    return f"{_text(message)} {error}".strip()


def _save_attachments(message: Message, uploads: Path) -> list[str]:
    paths = []
    for source in (part.get("source", {}) for part in _parts(message)):
        if source.get("type") != "data":
            continue
        try:
            data = base64.b64decode("".join(source["value"].split()), validate=True)
        except ValueError:
            raise BadRequest("An attachment is not valid base64") from None
        extension = mimetypes.guess_extension(source.get("mimeType", "").partition(";")[0]) or ""
        path = uploads / f"runbus-{hashlib.sha256(data).hexdigest()[:32]}{extension}"
        uploads.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        paths.append(str(path))
    return paths
