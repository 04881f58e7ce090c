"""Turns what Agent Zero does in one run into runbus hooks, with secrets masked. It does no I/O.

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


class _HookBuffer(Hooks[None]):
    def __init__(self) -> None:
        self.items: list[Mapping[str, Any]] = []

    def emit(self, item: Mapping[str, Any]) -> None:
        if item.get("delta") != "":
            self.items.append(item)


class _Iteration:
    """One call of the model: its reasoning, and then its request for a tool."""

    def __init__(self, masker: Masker, hooks: Hooks[None]) -> None:
        self.is_answered = False
        self._masker = masker
        self._hooks = hooks
        self._reader = Reader()
        self._reasoning = MaskedStream(masker)
        self._reasoning_read = 0
        self._thoughts = MaskedStream(masker)
        self._thought_break = ""
        self._headline = ""
        self._tool = ""
        self._tool_is_answer = False
        self._answer = MaskedStream(masker)
        # This text is the answer if the tool, whose name may come later, is the answer tool.
        self._possible_answer: list[Piece] = []
        self._is_answering = False

    def reason(self, so_far: str) -> None:
        self._emit_reasoning(self._reasoning.feed(so_far[self._reasoning_read :]))
        self._reasoning_read = len(so_far)
        self._thought_break = "\n\n"

    def request(self, so_far: str) -> None:
        self._emit_reasoning(self._reasoning.feed("", last=True))
        for piece in self._reader.read(so_far):
            self._read_piece(piece)
        if self._tool_is_answer and self._possible_answer:
            self._is_answering = True
            for piece in self._possible_answer:
                self._hooks.text(self._answer.feed(piece.text, last=piece.last))
            self._possible_answer.clear()

    def _read_piece(self, piece: Piece) -> None:
        if piece.path[0] == "thoughts":
            self._emit_reasoning(
                self._thoughts.feed(self._thought_break + piece.text, last=piece.last)
            )
            self._thought_break = "\n" if piece.last else ""
        elif piece.path == ("headline",):
            self._headline += piece.text
            if piece.last and self._headline.strip():
                self._hooks.step(self._masker.text(self._headline).strip()[:_MAX_STEP_CHARACTERS])
        elif piece.path in [("tool_name",), ("tool",)]:
            self._tool += piece.text
            self._tool_is_answer = piece.last and self._tool == ANSWER_TOOL
        elif piece.path in _ANSWER_PATHS:
            self._possible_answer.append(piece)

    def _emit_reasoning(self, text: str) -> None:
        # Once the answer has begun, reasoning is dropped, since it would close that message.
        if not self._is_answering:
            self._hooks.reasoning(text)


@dataclass
class _ActiveAgent:
    """Agent 0, or a subordinate that is at work."""

    iteration: _Iteration
    open_call: str | None = None
    frontend_call: tuple[str, object] | None = None


@dataclass
class Translator:
    """Collects one run's hooks. `agent` is an agent's number: its depth among subordinates."""

    masker: Masker
    # The names of the calls that the frontend is to answer, by id.
    frontend_calls: dict[str, str] = field(default_factory=dict)
    _hooks: _HookBuffer = field(default_factory=_HookBuffer)
    _agents: list[_ActiveAgent] = field(default_factory=list)

    def take(self) -> list[Mapping[str, Any]]:
        """Returns the hooks that have been collected since the last call."""
        items = self._hooks.items
        self._hooks.items = []
        return items

    def iteration_started(self, agent: int) -> None:
        active = self._switch_to(agent)
        self._abandon_call(active)
        active.iteration = _Iteration(self.masker, self._hooks)
        self._hooks.text_end()
        self._hooks.step("Thinking")

    def reasoning_grew(self, agent: int, so_far: str) -> None:
        self._switch_to(agent).iteration.reason(so_far)

    def request_grew(self, agent: int, so_far: str) -> None:
        self._switch_to(agent).iteration.request(so_far)

    def tool_started(self, agent: int, name: str, args: object, *, is_frontends: bool) -> None:
        active = self._switch_to(agent)
        self._abandon_call(active)
        if is_frontends:
            # Frontends act on a call at once, so it waits until steering can no longer drop it.
            active.frontend_call = name, self.masker.value(args)
        elif name != ANSWER_TOOL:
            active.open_call = _new_id()
            self._hooks.tool_call(
                self.masker.text(name), self.masker.value(args), id=active.open_call
            )

    def tool_finished(self, agent: int, name: str, message: str) -> None:
        text = self.masker.text(message)
        active = self._switch_to(agent, result=_shortened(text))
        if active.frontend_call:
            name, args = active.frontend_call
            id = _new_id()
            self.frontend_calls[id] = name
            self._hooks.tool_call(name, args, id=id)
            active.iteration.is_answered = True
        elif active.open_call:
            self._hooks.tool_result(_shortened(text), id=active.open_call)
        elif name == ANSWER_TOOL:
            self._hooks.text_end(text)
            active.iteration.is_answered = True
        active.open_call = active.frontend_call = None

    def task_ended(self, result: str) -> None:
        """`result` is the answer unless one was given, as when a model needs no tool to answer."""
        active = self._switch_to(0)
        self._abandon_call(active)
        if result and not active.iteration.is_answered:
            self._hooks.text_end(self.masker.text(result))
        active.iteration = _Iteration(self.masker, self._hooks)

    def _switch_to(self, agent: int, result: str | None = None) -> _ActiveAgent:
        """Ends or starts subagents until the agent with this number is the innermost."""
        while len(self._agents) > agent + 1:
            self._abandon_call(self._agents.pop())
            if result is None:
                self._hooks.subagent_end(error="The subordinate did not finish")
            else:
                self._hooks.subagent_end(result)
        while len(self._agents) < agent + 1:
            if self._agents:
                self._hooks.subagent(f"Agent {len(self._agents)}")
            self._agents.append(_ActiveAgent(_Iteration(self.masker, self._hooks)))
        return self._agents[agent]

    def _abandon_call(self, active: _ActiveAgent) -> None:
        """Gives an open call a result, since a frontend takes a call without one as its own."""
        if active.open_call:
            self._hooks.tool_result("The tool failed or was interrupted.", id=active.open_call)
        active.open_call = active.frontend_call = None


def _new_id() -> str:
    return f"call_{uuid.uuid4().hex}"


def _shortened(result: str) -> str:
    if len(result) <= MAX_RESULT_CHARACTERS:
        return result
    half = MAX_RESULT_CHARACTERS // 2
    cut = len(result) - MAX_RESULT_CHARACTERS
    return f"{result[:half]}\n[{cut} characters are left out]\n{result[-half:]}"
