"""What both test models say, and the gates with which a check holds them in mid-answer."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field


@dataclass
class Gate:
    opened: asyncio.Event = field(default_factory=asyncio.Event)
    abandoned: asyncio.Event = field(default_factory=asyncio.Event)


gates: defaultdict[str, Gate] = defaultdict(Gate)


def tool_for(prompt: str) -> tuple[str, dict[str, str]] | None:
    """The call that `weather CITY`, `deploy TARGET` or `light NAME` asks for."""
    match prompt.split():
        case ["weather", city]:
            return "get_weather", {"city": city}
        case ["deploy", target]:
            return "deploy", {"target": target}
        case ["light", name]:
            return "HassTurnOn", {"name": name}
    return None


async def answer(prompts: list[str], tool_result: str | None) -> AsyncIterator[str]:
    """Streams the reply to the last prompt. `wait NAME` stops halfway until that gate is opened."""
    if tool_result is not None:
        yield "The tool said: "
        yield tool_result
    elif prompts[-1].startswith("wait "):
        gate = gates[prompts[-1].removeprefix("wait ")]
        try:
            yield "Before "
            yield "the gate."
            await gate.opened.wait()
        finally:
            if not gate.opened.is_set():
                gate.abandoned.set()
        yield " After"
        yield " it."
    else:
        yield "I have heard: "
        yield ", ".join(prompts)
