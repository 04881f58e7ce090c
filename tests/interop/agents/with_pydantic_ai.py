"""A pydantic-ai agent with a tool of its own and one that needs approval."""

import json
from collections.abc import AsyncIterator

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import ModelMessage, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from . import script


async def stream(messages: list[ModelMessage], _: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    parts = [part for message in messages for part in message.parts]
    prompts = [str(part.content) for part in parts if isinstance(part, UserPromptPart)]
    result = str(parts[-1].content) if isinstance(parts[-1], ToolReturnPart) else None
    if result is None and (call := script.tool_for(prompts[-1])):
        name, arguments = call[0], json.dumps(call[1])
        yield {0: DeltaToolCall(name, arguments[:5], tool_call_id=f"call-{len(prompts)}")}
        yield {0: DeltaToolCall(json_args=arguments[5:])}
        return
    async for piece in script.answer(prompts, result):
        yield piece


agent: Agent[None, str | DeferredToolRequests] = Agent(
    FunctionModel(stream_function=stream), output_type=[str, DeferredToolRequests]
)


@agent.tool_plain
def get_weather(city: str) -> str:
    """Gives the weather in a city."""
    return f"sunny in {city}"


@agent.tool_plain(requires_approval=True)
def deploy(target: str) -> str:
    """Deploys, once that is approved."""
    return f"deployed to {target}"
