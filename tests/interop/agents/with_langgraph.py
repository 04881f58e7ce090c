"""A LangGraph agent with a checkpointer, tools of its own and one that interrupts."""

from base64 import b64decode
from collections.abc import AsyncIterator
from typing import Self

from ag_ui_langgraph import LangGraphAgent  # type: ignore[import-untyped]
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    ToolMessage,
)
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langgraph.checkpoint.memory import MemorySaver
from langgraph.types import interrupt

from . import script


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: object, **__: object) -> Self:
        return self

    def _generate(self, *_: object, **__: object) -> ChatResult:
        raise NotImplementedError("this model only streams")

    async def _astream(
        self, messages: list[BaseMessage], *_: object, **__: object
    ) -> AsyncIterator[ChatGenerationChunk]:
        async for piece in script.reply(history_of(messages)):
            match piece:
                case script.Call(call_id, name):
                    text, calls = "", [tool_call_chunk(name=name, args="", id=call_id, index=0)]
                case script.Arguments(arguments):
                    text, calls = "", [tool_call_chunk(args=arguments, index=0)]
                case _:
                    text, calls = piece, []
            yield ChatGenerationChunk(message=AIMessageChunk(content=text, tool_call_chunks=calls))


def history_of(messages: list[BaseMessage]) -> script.History:
    history: script.History = []
    for message in messages:
        if isinstance(message, HumanMessage):
            history.append(script.Prompt(str(message.text), photos_in(message)))
        elif isinstance(message, AIMessage):
            if message.text:
                history.append(script.Answer(str(message.text)))
            history.extend(script.Call(str(call["id"])) for call in message.tool_calls)
        elif isinstance(message, ToolMessage):
            history.append(script.Result(message.tool_call_id, str(message.text)))
    return history


def photos_in(message: HumanMessage) -> list[bytes]:
    """A photo that came as a link has no bytes."""
    images = [block for block in message.content_blocks if block["type"] == "image"]
    return [b64decode(image.get("base64", "")) for image in images]


def deploy(target: str) -> str:
    """Deploys, once that is approved."""
    answer = interrupt(f"Deploy to {target}?")
    return script.deploy(target) if answer.get("approved") else "declined"


graph = create_agent(
    ScriptedModel(),
    [script.get_weather, script.search, deploy],
    system_prompt=script.SYSTEM_PROMPT,
    checkpointer=MemorySaver(),
)
agent = LangGraphAgent(name="langgraph", graph=graph)
