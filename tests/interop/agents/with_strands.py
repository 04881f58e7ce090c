"""A Strands agent, which keeps each thread in memory and waits there for approvals."""

from collections.abc import AsyncIterator
from typing import NoReturn

from ag_ui_strands import StrandsAgent, StrandsAgentConfig, ToolBehavior  # type: ignore[import-untyped]
from strands import Agent, tool
from strands.models import Model
from strands.types.content import Messages
from strands.types.streaming import StreamEvent

from . import script


class ScriptedModel(Model):
    def update_config(self, **_: object) -> None:
        pass

    def get_config(self) -> dict[str, str]:
        return {}

    def structured_output(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("this model only streams")

    async def stream(
        self, messages: Messages, *_: object, **__: object
    ) -> AsyncIterator[StreamEvent]:
        is_calling = False
        yield {"messageStart": {"role": "assistant"}}
        async for piece in script.reply(history_of(messages)):
            match piece:
                case script.Call(call_id, name):
                    is_calling = True
                    yield {
                        "contentBlockStart": {
                            "start": {"toolUse": {"toolUseId": call_id, "name": name}}
                        }
                    }
                case script.Arguments(arguments):
                    yield {"contentBlockDelta": {"delta": {"toolUse": {"input": arguments}}}}
                case _:
                    yield {"contentBlockDelta": {"delta": {"text": piece}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if is_calling else "end_turn"}}


def history_of(messages: Messages) -> script.History:
    history: script.History = []
    for message in messages:
        for block in message["content"]:
            if "toolUse" in block:
                history.append(script.Call(block["toolUse"]["toolUseId"]))
            elif "toolResult" in block:
                result = block["toolResult"]
                text = "".join(part.get("text", "") for part in result["content"])
                history.append(script.Result(result["toolUseId"], text))
            elif message["role"] == "user":
                history.append(script.Prompt(block["text"]))
    return history


template = Agent(
    model=ScriptedModel(),
    tools=[tool(script.get_weather), tool(script.search), tool(script.deploy)],
    system_prompt=script.SYSTEM_PROMPT,
    callback_handler=None,
)
config = StrandsAgentConfig(tool_behaviors={"deploy": ToolBehavior(interrupt_on_call=True)})
agent = StrandsAgent(template, name="strands", config=config)
