"""Agent Zero's doings in one run, as runbus hooks. It does no I/O, and masks all that it says.

Agent Zero fires no end hook after a cancel, an error or steering, so nothing here waits for one.
Whatever is open is closed by the next thing that happens.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runbus import Hooks

from .masking import MaskedStream, Masker
from .reader import Piece, Reader

ANSWER_TOOL = "response"
# Clients send a thread's results back with every request, which `max_body_size` limits.
MAX_RESULT_CHARACTERS = 20_000
_MAX_STEP_CHARACTERS = 60
_ANSWER_PATHS = [(args, key) for args in ("tool_args", "args") for key in ("text", "message")]


class _Script(Hooks[None]):
    def __init__(self) -> None:
        self.items: list[Mapping[str, Any]] = []

    def emit(self, item: Mapping[str, Any]) -> None:
        if item.get("delta") != "":
            self.items.append(item)


class _Iteration:
    """One call of the model: its reasoning, and then its request for a tool."""

    def __init__(self, masker: Masker, say: Hooks[None]) -> None:
        self.is_answered = False
        self._masker = masker
        self._say = say
        self._reader = Reader()
        self._reasoning = MaskedStream(masker)
        self._reasoning_read = 0
        self._thoughts = MaskedStream(masker)
        self._thought_break = ""
        self._headline = ""
        self._tool = ""
        self._tool_is_answer = False
        self._answer = MaskedStream(masker)
        # Text that would be the answer, but the tool's name is still to come.
        self._unclaimed: list[Piece] = []
        self._is_answering = False

    def reason(self, so_far: str) -> None:
        self._think(self._reasoning.feed(so_far[self._reasoning_read :]))
        self._reasoning_read = len(so_far)
        self._thought_break = "\n\n"

    def request(self, so_far: str) -> None:
        self._think(self._reasoning.feed("", last=True))
        for piece in self._reader.read(so_far):
            self._hear(piece)
        if self._tool_is_answer and self._unclaimed:
            self._is_answering = True
            for piece in self._unclaimed:
                self._say.text(self._answer.feed(piece.text, last=piece.last))
            self._unclaimed.clear()

    def _hear(self, piece: Piece) -> None:
        if piece.path[0] == "thoughts":
            self._think(self._thoughts.feed(self._thought_break + piece.text, last=piece.last))
            self._thought_break = "\n" if piece.last else ""
        elif piece.path == ("headline",):
            self._headline += piece.text
            if piece.last and self._headline.strip():
                self._say.step(self._masker.text(self._headline).strip()[:_MAX_STEP_CHARACTERS])
        elif piece.path in [("tool_name",), ("tool",)]:
            self._tool += piece.text
            self._tool_is_answer = piece.last and self._tool == ANSWER_TOOL
        elif piece.path in _ANSWER_PATHS:
            self._unclaimed.append(piece)

    def _think(self, text: str) -> None:
        # Reasoning would close the answer's message.
        if not self._is_answering:
            self._say.reasoning(text)


@dataclass
class _Speaker:
    """Agent 0, or a subordinate that is at work."""

    iteration: _Iteration
    open_call: str | None = None
    frontend_call: tuple[str, object] | None = None


@dataclass
class Narrator:
    """`agent` is always an agent's number, which is its depth among subordinates."""

    masker: Masker
    # The names of the calls that the frontend is to answer, by id.
    frontend_calls: dict[str, str] = field(default_factory=dict)
    _say: _Script = field(default_factory=_Script)
    _speakers: list[_Speaker] = field(default_factory=list)

    def take(self) -> list[Mapping[str, Any]]:
        """What it has said since the last time."""
        items, self._say.items = self._say.items, []
        return items

    def iteration_started(self, agent: int) -> None:
        speaker = self._turn_to(agent)
        self._abandon_call(speaker)
        speaker.iteration = _Iteration(self.masker, self._say)
        self._say.text_end()
        self._say.step("Thinking")

    def reasoning_grew(self, agent: int, so_far: str) -> None:
        self._turn_to(agent).iteration.reason(so_far)

    def request_grew(self, agent: int, so_far: str) -> None:
        self._turn_to(agent).iteration.request(so_far)

    def tool_started(self, agent: int, name: str, args: object, *, is_frontends: bool) -> None:
        speaker = self._turn_to(agent)
        self._abandon_call(speaker)
        if is_frontends:
            # Frontends act on a call at once, so it waits until steering can no longer drop it.
            speaker.frontend_call = name, self.masker.value(args)
        elif name != ANSWER_TOOL:
            speaker.open_call = _new_id()
            self._say.tool_call(
                self.masker.text(name), self.masker.value(args), id=speaker.open_call
            )

    def tool_finished(self, agent: int, name: str, message: str) -> None:
        text = self.masker.text(message)
        speaker = self._turn_to(agent, result=_shortened(text))
        if speaker.frontend_call:
            (name, args), id = speaker.frontend_call, _new_id()
            self.frontend_calls[id] = name
            self._say.tool_call(name, args, id=id)
            speaker.iteration.is_answered = True
        elif speaker.open_call:
            self._say.tool_result(_shortened(text), id=speaker.open_call)
        elif name == ANSWER_TOOL:
            self._say.text_end(text)
            speaker.iteration.is_answered = True
        speaker.open_call = speaker.frontend_call = None

    def task_ended(self, result: str) -> None:
        """`result` is the answer unless one was given, as when a model needs no tool to answer."""
        speaker = self._turn_to(0)
        self._abandon_call(speaker)
        if result and not speaker.iteration.is_answered:
            self._say.text_end(self.masker.text(result))
        speaker.iteration = _Iteration(self.masker, self._say)

    def _turn_to(self, agent: int, result: str | None = None) -> _Speaker:
        while len(self._speakers) > agent + 1:
            self._abandon_call(self._speakers.pop())
            if result is None:
                self._say.subagent_end(error="The subordinate did not finish")
            else:
                self._say.subagent_end(result)
        while len(self._speakers) < agent + 1:
            if self._speakers:
                self._say.subagent(f"Agent {len(self._speakers)}")
            self._speakers.append(_Speaker(_Iteration(self.masker, self._say)))
        return self._speakers[agent]

    def _abandon_call(self, speaker: _Speaker) -> None:
        """A call that is left without a result would be taken for the frontend's."""
        if speaker.open_call:
            self._say.tool_result("The tool failed or was interrupted.", id=speaker.open_call)
        speaker.open_call = speaker.frontend_call = None


def _new_id() -> str:
    return f"call_{uuid.uuid4().hex}"


def _shortened(result: str) -> str:
    if len(result) <= MAX_RESULT_CHARACTERS:
        return result
    half, cut = MAX_RESULT_CHARACTERS // 2, len(result) - MAX_RESULT_CHARACTERS
    return f"{result[:half]}\n[{cut} characters are left out]\n{result[-half:]}"
