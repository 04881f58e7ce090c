"""What each hook in `install.HOOKS` does. Chats that runbus did not start are left alone."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from agent import Agent
from helpers.tool import Response, Tool
from runbus import RunEnded

from . import request
from .service import service
from .turn import Turn, turns

_WAITING = "The user's app is running this tool. Its result will be your next message."


class FrontendTool(Tool):  # type: ignore[misc]
    """Ends the turn. Its call is left without a result, which is how AG-UI asks a frontend."""

    async def execute(self, /, **_: object) -> Response:
        return Response(message=_WAITING, break_loop=True)


def on_hook(hook: str, agent: Agent | None, kwargs: Mapping[str, Any]) -> Awaitable[None] | None:
    """Returns something to await only in hooks that Agent Zero calls from a coroutine."""
    service.watch()
    turn = turns.get(agent.context.id) if agent else None
    if agent is None or turn is None:
        return None
    if adjust := _ADJUSTMENTS.get(hook):
        adjust(turn, agent, kwargs)
        return None
    _translate(hook, turn, agent, kwargs)
    return _flush(turn)


def _translate(hook: str, turn: Turn, agent: Agent, kwargs: Mapping[str, Any]) -> None:
    translator = turn.translator
    number = agent.number
    match hook:
        case "message_loop_start":
            translator.iteration_started(number)
        case "reasoning_stream_chunk":
            translator.reasoning_grew(number, kwargs["stream_data"]["full"])
        case "response_stream_chunk":
            translator.request_grew(number, kwargs["stream_data"]["full"])
        case "tool_execute_before":
            tool = agent.loop_data.current_tool
            name = _full_name(kwargs["tool_name"], getattr(tool, "method", None))
            is_frontends = isinstance(tool, FrontendTool)
            translator.tool_started(number, name, kwargs["tool_args"], is_frontends=is_frontends)
        case "tool_execute_after":
            translator.tool_finished(number, kwargs["tool_name"], str(kwargs["response"].message))


async def _flush(turn: Turn) -> None:
    # The turn learns of the run's end by itself, and stops the agent.
    with suppress(RunEnded):
        await turn.flush()


def _add_instructions(turn: Turn, agent: Agent, kwargs: Mapping[str, Any]) -> None:
    kwargs["system_prompt"].extend(request.instructions(turn.input, with_tools=agent.number == 0))


def _allow_empty_arguments(turn: Turn, agent: Agent, kwargs: Mapping[str, Any]) -> None:
    """Agent Zero refuses a call without arguments, but a frontend's tool may well have none."""
    match kwargs["data"]["args"]:
        case [_, {"tool_name": str(name), "tool_args": {}}] if _is_frontends(name, turn, agent):
            kwargs["data"]["result"] = None


def _supply_frontend_tool(turn: Turn, agent: Agent, kwargs: Mapping[str, Any]) -> None:
    asked = kwargs["data"]["kwargs"]
    if _is_frontends(_full_name(asked["name"], asked.get("method")), turn, agent):
        kwargs["data"]["result"] = FrontendTool(agent=agent, **asked)


def _is_frontends(name: str, turn: Turn, agent: Agent) -> bool:
    """A subordinate cannot wait for a frontend, since only its own loop would end."""
    return agent.number == 0 and name in turn.frontend_tools


def _full_name(name: str, method: str | None) -> str:
    return f"{name}:{method}" if method else name


_ADJUSTMENTS: dict[str, Callable[[Turn, Agent, Mapping[str, Any]], None]] = {
    "system_prompt": _add_instructions,
    "_functions/agent/Agent/validate_tool_request/start": _allow_empty_arguments,
    "_functions/agent/Agent/get_tool/start": _supply_frontend_tool,
}
