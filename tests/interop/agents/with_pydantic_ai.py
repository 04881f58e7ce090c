"""A pydantic-ai agent with tools of its own and one that needs approval."""

from collections.abc import AsyncIterator

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from . import script


def prompt_of(part: UserPromptPart) -> script.Prompt:
    items = [part.content] if isinstance(part.content, str) else part.content
    text = "".join(item for item in items if isinstance(item, str))
    return script.Prompt(text, [item.data for item in items if isinstance(item, BinaryContent)])


async def stream(messages: list[ModelMessage], _: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    history: script.History = []
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, UserPromptPart):
            history.append(prompt_of(part))
        elif isinstance(part, TextPart) and part.content:
            history.append(script.Answer(part.content))
        elif isinstance(part, ToolCallPart):
            history.append(script.Call(part.tool_call_id))
        elif isinstance(part, ToolReturnPart):
            history.append(script.Result(part.tool_call_id, str(part.content)))
    async for piece in script.reply(history):
        match piece:
            case script.Call(call_id, name):
                yield {0: DeltaToolCall(name, tool_call_id=call_id)}
            case script.Arguments(arguments):
                yield {0: DeltaToolCall(json_args=arguments)}
            case _:
                yield piece


agent: Agent[None, str | DeferredToolRequests] = Agent(
    FunctionModel(stream_function=stream),
    output_type=[str, DeferredToolRequests],
    instructions=script.SYSTEM_PROMPT,
)
agent.tool_plain(script.get_weather)
agent.tool_plain(script.search)
agent.tool_plain(requires_approval=True)(script.deploy)
