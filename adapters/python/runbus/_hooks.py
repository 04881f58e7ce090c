"""One method for each hook. The hub opens, names and closes things, so any order is a valid run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

Sent = TypeVar("Sent")


class Hooks(ABC, Generic[Sent]):
    """What an agent can emit. Every method comes down to `emit`."""

    @abstractmethod
    def emit(self, item: Mapping[str, Any]) -> Sent:
        """Sends one hook or AG-UI event, as it stands now."""

    def text(self, delta: str) -> Sent:
        """Adds to the answer."""
        return self._delta("text", delta)

    def text_end(self, text: str | None = None) -> Sent:
        """Closes the message. With its whole `text`, the hub completes or corrects it first."""
        return self._hook("text_end", text=text)

    def reasoning(self, delta: str) -> Sent:
        """Adds to the agent's visible thinking."""
        return self._delta("reasoning", delta)

    def tool_call(self, name: str, args: object = None, *, id: str | None = None) -> Sent:
        """A whole call. Left without a result, it is the frontend's to run."""
        return self._hook("tool_call", name=name, args=args, id=id)

    def tool_call_start(self, name: str, *, id: str | None = None) -> Sent:
        """Starts a call whose arguments follow in pieces."""
        return self._hook("tool_call_start", name=name, id=id)

    def tool_args(self, delta: str, *, id: str | None = None) -> Sent:
        """A piece of the arguments' JSON."""
        return self._delta("tool_args", delta, id)

    def tool_call_end(self, *, id: str | None = None) -> Sent:
        """Ends the arguments."""
        return self._hook("tool_call_end", id=id)

    def tool_result(self, content: object, *, id: str | None = None) -> Sent:
        """Answers the call `id`, or else the oldest unanswered one."""
        return self._hook("tool_result", content=content, id=id)

    def step(self, name: str) -> Sent:
        """Starts a step, ending the one before."""
        return self._hook("step", name=name)

    def step_end(self) -> Sent:
        """Ends the step."""
        return self._hook("step_end")

    def state(self, state: object) -> Sent:
        """The whole shared state. Viewers get a patch where that is smaller."""
        return self.emit({"hook": "state", "state": state})

    def activity(self, name: str, content: Mapping[str, Any], *, id: str | None = None) -> Sent:
        """Shows progress. The same `id`, or else the same `name`, updates it."""
        return self._hook("activity", name=name, content=content, id=id)

    def custom(self, name: str, value: object) -> Sent:
        """An event that only your own frontend knows."""
        return self.emit({"hook": "custom", "name": name, "value": value})

    def subagent(self, name: str) -> Sent:
        """What follows, up to `subagent_end`, is this subagent's."""
        return self._hook("subagent", name=name)

    def subagent_end(self, result: object = None, *, error: str | None = None) -> Sent:
        """Ends the innermost subagent."""
        return self._hook("subagent_end", result=result, error=error)

    def done(self, result: object = None, *, usage: object = None) -> Sent:
        """Ends the run as a success, as returning from the function does."""
        return self._hook("done", result=result, usage=usage)

    def interrupt(
        self,
        reason: str,
        message: str | None = None,
        *,
        id: str | None = None,
        tool_call_id: str | None = None,
        response_schema: Mapping[str, Any] | None = None,
        expires_at: str | None = None,
    ) -> Sent:
        """Ends the run with a question. The answer is in the next run's `input["resume"]`."""
        return self._hook(
            "interrupt",
            reason=reason,
            message=message,
            id=id,
            toolCallId=tool_call_id,
            responseSchema=response_schema,
            expiresAt=expires_at,
        )

    def error(self, message: str, *, code: str | None = None) -> Sent:
        """Ends the run as a failure. Viewers see the message."""
        return self._hook("error", message=message, code=code)

    def _hook(self, hook: str, **members: object) -> Sent:
        given = {name: value for name, value in members.items() if value is not None}
        return self.emit({"hook": hook, **given})

    def _delta(self, hook: str, delta: object, id: str | None = None) -> Sent:
        """Checks the type here, so that the traceback shows the agent's line that is wrong."""
        if not isinstance(delta, str):
            return self._refuse(TypeError(f"a delta must be a str, not {type(delta).__name__}"))
        return self._hook(hook, delta=delta, id=id)

    def _refuse(self, error: Exception) -> Sent:
        raise error
