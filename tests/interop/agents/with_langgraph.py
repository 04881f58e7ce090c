"""A LangGraph agent with a checkpointer, a tool of its own and one that interrupts."""

import json
from collections.abc import AsyncIterator
from typing import Self

from ag_ui_langgraph import LangGraphAgent  # type: ignore[import-untyped]
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage, HumanMessage, ToolMessage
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
        prompts = [str(message.text) for message in messages if isinstance(message, HumanMessage)]
        result = str(messages[-1].text) if isinstance(messages[-1], ToolMessage) else None
        if result is None and (call := script.tool_for(prompts[-1])):
            for chunk in [
                tool_call_chunk(name=call[0], args="", id=f"call-{len(prompts)}", index=0),
                tool_call_chunk(args=json.dumps(call[1]), index=0),
            ]:
                yield ChatGenerationChunk(
                    message=AIMessageChunk(content="", tool_call_chunks=[chunk])
                )
            return
        async for piece in script.answer(prompts, result):
            yield ChatGenerationChunk(message=AIMessageChunk(content=piece))


def get_weather(city: str) -> str:
    """Gives the weather in a city."""
    return f"sunny in {city}"


def deploy(target: str) -> str:
    """Deploys, once that is approved."""
    answer = interrupt(f"Deploy to {target}?")
    return f"deployed to {target}" if answer.get("approved") else "declined"


graph = create_agent(ScriptedModel(), [get_weather, deploy], checkpointer=MemorySaver())
agent = LangGraphAgent(name="langgraph", graph=graph)
