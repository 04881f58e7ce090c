"""Turns what one agent does in a run into runbus hooks, with secrets masked. It does no I/O.

Agent Zero fires no end hook after a cancel, an error or steering, so nothing here waits for one.
Whatever is open is closed by the next thing that happens.
"""

import re
from collections.abc import Mapping
from typing import Any

from .iteration import ANSWER_TOOL, Iteration
from .masking import Masker
from .output import Output, SubagentOutput, new_id

PARALLEL_TOOL = "parallel"
# Clients send a thread's results back with every request, which `max_body_size` limits.
MAX_RESULT_CHARACTERS = 20_000
_MAX_NAME_CHARACTERS = 60
_JOB_ERROR = re.compile(r'("error":\s*)"(?:[^"\\]|\\.)*+"')


class Translator:
    # Whether the agent is in a tool that may be waiting for a subordinate.
    can_delegate = False

    def __init__(self, masker: Masker, output: Output) -> None:
        self.iteration = Iteration(masker, output)
        # The names of the calls that the frontend is to answer, by id.
        self.frontend_calls: dict[str, str] = {}
        self._masker = masker
        self._output = output
        self._open_call: str | None = None
        self._frontend_call: tuple[str, object] | None = None
        self._proposed_answer = ""

    def iteration_started(self) -> None:
        self._abandon_call()
        self.iteration = Iteration(self._masker, self._output)
        self._output.text_end()
        self._output.step("Thinking")

    def tool_started(self, name: str, args: Mapping[str, Any], *, is_frontends: bool) -> None:
        self._abandon_call()
        if is_frontends:
            # Frontends act on a call at once, so it waits until steering can no longer drop it.
            self._frontend_call = name, self._masker.value(args)
        elif name == ANSWER_TOOL:
            self._proposed_answer = str(args.get("text") or args.get("message") or "")
        else:
            self._open_call = self._call(self._masker.text(name), self._masker.value(args))
            self.can_delegate = name != PARALLEL_TOOL

    def tool_finished(self, name: str, message: str, *, ends_loop: bool) -> None:
        if self._frontend_call:
            name, args = self._frontend_call
            self.frontend_calls[self._call(name, args)] = name
            self.iteration.is_answered = True
        elif self._open_call:
            if name == PARALLEL_TOOL:
                # The text of a provider's error can hold its address or a key.
                message = _JOB_ERROR.sub(r'\1"The job did not finish."', message)
            self._output.tool_result(self._result(message), id=self._open_call)
        elif name == ANSWER_TOOL:
            # While a goal is open, the loop goes on, and the message is only a note to the model.
            self.iteration.answer(message if ends_loop else self._proposed_answer)
        self._forget_call()

    def task_ended(self, result: str) -> None:
        """`result` is the answer unless one was given, as when a model needs no tool to answer."""
        self._abandon_call()
        if result and not self.iteration.is_answered:
            self.iteration.answer(result)
        self.iteration = Iteration(self._masker, self._output)

    def start_subagent(self, name: str, id: str) -> "Subagent":
        output = SubagentOutput(self._output.queue, id)
        output.event(
            "SUBAGENT_STARTED",
            name=self._masker.text(name)[:_MAX_NAME_CHARACTERS],
            parentSubagentRunId=self._output.subagent_id,
            parentToolCallId=self._open_call,
        )
        return Subagent(self._masker, output)

    def _call(self, name: str, args: object) -> str:
        id = f"call_{new_id()}"
        self._output.tool_call(name, args, id=id)
        return id

    def _abandon_call(self, result: str = "The tool failed or was interrupted.") -> None:
        """Gives an open call a result, since a frontend takes a call without one as its own."""
        if self._open_call:
            self._output.tool_result(result, id=self._open_call)
        self._forget_call()

    def _forget_call(self) -> None:
        self._open_call = self._frontend_call = None
        self.can_delegate = False

    def _result(self, message: str) -> str:
        text = self._masker.text(message)
        if len(text) <= MAX_RESULT_CHARACTERS:
            return text
        half = MAX_RESULT_CHARACTERS // 2
        cut = len(text) - MAX_RESULT_CHARACTERS
        return f"{text[:half]}\n[{cut} characters are left out]\n{text[-half:]}"


class Subagent(Translator):
    """A subordinate or a parallel job."""

    # A job that an earlier run started may be in the middle of any tool.
    can_delegate = True
    _output: SubagentOutput

    def finish(self, result: str) -> None:
        self._abandon_call()
        self._output.close("SUBAGENT_FINISHED", result=self._result(result))

    def fail(self) -> None:
        self._abandon_call()
        self._output.close("SUBAGENT_ERROR", message="The subagent failed or was stopped")

    def suspend(self) -> None:
        """Ends its part in this run, although it is still at work."""
        self._abandon_call("The tool is still running in the background.")
        self._output.close("SUBAGENT_FINISHED", outcome={"type": "suspended"})
