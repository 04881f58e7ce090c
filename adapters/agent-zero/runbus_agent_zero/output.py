"""Where the agents of one run write. All of them add to one queue, in the order of their work."""

import json
import uuid
from collections import deque
from collections.abc import Mapping
from typing import Any

from runbus import Hooks

Item = Mapping[str, Any]


class Output(Hooks[None]):
    """Queues the hooks of the run's own agent as they are."""

    subagent_id: str | None = None

    def __init__(self, queue: deque[Item]) -> None:
        self.queue = queue

    def emit(self, item: Item) -> None:
        if item.get("delta") != "":
            self._add(item)

    def _add(self, hook: Item) -> None:
        self.queue.append(hook)


class SubagentOutput(Output):
    """Queues a subagent's hooks as events that carry its id.

    The hub gives every hook to the innermost subagent, which would mix up subagents that work at
    the same time.
    """

    def __init__(self, queue: deque[Item], subagent_id: str) -> None:
        super().__init__(queue)
        self.subagent_id = subagent_id
        # The open message's kind, as its events name it, with its id and its text so far.
        self._kind: str | None = None
        self._message_id = ""
        self._text = ""
        self._step: str | None = None

    def event(self, type: str, **members: object) -> None:
        given = {name: value for name, value in members.items() if value is not None}
        self.queue.append({"type": type, "subagentRunId": self.subagent_id, **given})

    def close(self, type: str, **members: object) -> None:
        """Ends what is open, and then the subagent, with an event of this type."""
        self._end_message()
        self._change_step(None)
        self.event(type, **members)

    def _add(self, hook: Item) -> None:
        match hook:
            case {"hook": "text", "delta": delta}:
                self._write("TEXT", delta)
            case {"hook": "reasoning", "delta": delta}:
                self._write("REASONING", delta)
            case {"hook": "text_end", "text": whole}:
                self._end_text_as(whole)
            case {"hook": "text_end"}:
                self._end_message()
            case {"hook": "step", "name": name}:
                self._change_step(name)
            case {"hook": "tool_call", "id": id, "name": name, "args": args}:
                self._call(id, name, args)
            case {"hook": "tool_result", "id": id, "content": content}:
                self.event("TOOL_CALL_RESULT", messageId=new_id(), toolCallId=id, content=content)
            case _:
                raise ValueError(f"a subagent has no events for the hook {hook['hook']}")

    def _write(self, kind: str, delta: str) -> None:
        if self._kind != kind:
            self._start_message(kind)
        self._text += delta
        self.event(f"{kind}_MESSAGE_CONTENT", messageId=self._message_id, delta=delta)

    def _start_message(self, kind: str) -> None:
        self._end_message()
        self._kind = kind
        self._message_id = new_id()
        if kind == "REASONING":
            self.event("REASONING_START", messageId=self._message_id)
        role = "reasoning" if kind == "REASONING" else "assistant"
        self.event(f"{kind}_MESSAGE_START", messageId=self._message_id, role=role)

    def _end_message(self) -> None:
        if self._kind:
            self.event(f"{self._kind}_MESSAGE_END", messageId=self._message_id)
        if self._kind == "REASONING":
            self.event("REASONING_END", messageId=self._message_id)
        self._kind = None
        self._text = ""

    def _end_text_as(self, whole: str) -> None:
        """If the streamed text began differently, the right one follows it as a new message."""
        if self._kind != "TEXT" or not whole.startswith(self._text):
            self._end_message()
        self.text(whole.removeprefix(self._text))
        self._end_message()

    def _change_step(self, name: str | None) -> None:
        if self._step:
            self.event("STEP_FINISHED", stepName=self._step)
        if name:
            self.event("STEP_STARTED", stepName=name)
        self._step = name

    def _call(self, id: str, name: str, args: object) -> None:
        self._end_message()
        self.event("TOOL_CALL_START", toolCallId=id, toolCallName=name, parentMessageId=new_id())
        arguments = json.dumps(args, ensure_ascii=False, separators=(",", ":"))
        self.event("TOOL_CALL_ARGS", toolCallId=id, delta=arguments)
        self.event("TOOL_CALL_END", toolCallId=id)


def new_id() -> str:
    return uuid.uuid4().hex
