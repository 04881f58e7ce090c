"""What each hook in `install.HOOKS` does. Chats that runbus did not start are left alone."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from agent import Agent
from helpers.tool import Response, Tool

from . import request
from .service import service
from .turn import Turn, current_turn

_WAITING = (
    "The user's app is running this tool. Its result will be your next message. "
    "If you called further tools after it, they were not run."
)
_FUNCTIONS = "a0_responses_function_tools"


class FrontendTool(Tool):  # type: ignore[misc]
    """Ends the turn. Its call is left without a result, which is how AG-UI asks a frontend."""

    async def execute(self, /, **_: object) -> Response:
        return Response(message=_WAITING, break_loop=True)


def on_hook(hook: str, agent: Agent | None, kwargs: Mapping[str, Any]) -> Awaitable[None] | None:
    """Returns something to await only in hooks that Agent Zero calls from a coroutine."""
    service.watch()
    turn = current_turn()
    if agent is None or turn is None:
        return None
    if supply := _FRONTEND_TOOL_HOOKS.get(hook):
        if turn.has_frontend_tools(agent):
            supply(turn, agent, kwargs["data"])
        return None
    return turn.report(partial(_translate, hook, turn, agent, kwargs))


def _translate(hook: str, turn: Turn, agent: Agent, kwargs: Mapping[str, Any]) -> None:
    translator = turn.team.translator_of(agent)
    if translator is None:
        return
    match hook:
        case "message_loop_start":
            translator.iteration_started()
        case "system_prompt":
            kwargs["system_prompt"].extend(request.instructions(turn.input))
            if turn.has_frontend_tools(agent):
                kwargs["system_prompt"].extend(turn.frontend_tools.prompt())
        # Agent Zero takes prose for an answer in just those calls that it builds functions for.
        case "chat_model_call_before" if kwargs["call_data"].get(_FUNCTIONS):
            translator.iteration.allows_prose = True
            if turn.has_frontend_tools(agent):
                _offer_functions(turn, kwargs["call_data"])
        case "reasoning_stream_chunk":
            translator.iteration.reasoning_grew(kwargs["stream_data"]["full"])
        case "response_stream_chunk":
            translator.iteration.reply_grew(kwargs["stream_data"]["full"])
        case "_functions/agent/Agent/call_chat_model_turn/end" if not kwargs["data"]["exception"]:
            translator.iteration.reply_ended(kwargs["data"]["result"].response)
        case "tool_execute_before":
            tool = agent.loop_data.current_tool
            name = _full_name(kwargs["tool_name"], getattr(tool, "method", None))
            args = kwargs["tool_args"]
            if is_frontends := isinstance(tool, FrontendTool):
                name, args = turn.frontend_tools.call(name, args)
            translator.tool_started(name, args, is_frontends=is_frontends)
        case "tool_execute_after":
            response = kwargs["response"]
            message = str(response.message)
            translator.tool_finished(kwargs["tool_name"], message, ends_loop=response.break_loop)
        case "_functions/agent/Agent/monologue/end":
            data = kwargs["data"]
            turn.team.agent_returned(agent, None if data["exception"] else str(data["result"]))


def _offer_functions(turn: Turn, call_data: dict[str, Any]) -> None:
    """A frontend's tool replaces one of Agent Zero's own, as it does when it is called."""
    own = [each for each in call_data[_FUNCTIONS] if each["name"] not in turn.frontend_tools]
    call_data[_FUNCTIONS] = own + turn.frontend_tools.functions()


def _allow_empty_arguments(turn: Turn, _: Agent, data: dict[str, Any]) -> None:
    """1.7 refuses a call without arguments, but a frontend's tool may well have none."""
    match data["args"]:
        case [_, {"tool_name": str(name), "tool_args": {}}] if name in turn.frontend_tools:
            data["result"] = None


def _supply_frontend_tool(turn: Turn, agent: Agent, data: dict[str, Any]) -> None:
    asked = data["kwargs"]
    if _full_name(asked["name"], asked.get("method")) in turn.frontend_tools:
        data["result"] = FrontendTool(agent=agent, **asked)


def _full_name(name: str, method: str | None) -> str:
    return f"{name}:{method}" if method else name


_FRONTEND_TOOL_HOOKS: dict[str, Callable[[Turn, Agent, dict[str, Any]], None]] = {
    "_functions/agent/Agent/validate_tool_request/start": _allow_empty_arguments,
    "_functions/agent/Agent/get_tool/start": _supply_frontend_tool,
}
