"""What the test models say, what they refuse, and the gates with which a check holds them up."""

import asyncio
import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

SYSTEM_PROMPT = "THE SYSTEM PROMPT"


@dataclass
class Gate:
    reached: asyncio.Event = field(default_factory=asyncio.Event)
    opened: asyncio.Event = field(default_factory=asyncio.Event)
    abandoned: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait(self) -> None:
        self.reached.set()
        try:
            await self.opened.wait()
        finally:
            if not self.opened.is_set():
                self.abandoned.set()


gates: defaultdict[str, Gate] = defaultdict(Gate)
deployed: list[str] = []
failed_once: set[str] = set()
rolls = itertools.count(1)
inputs: dict[str, list[str]] = {}
"""For each prompt, a line for each entry of the newest history that ended with that prompt."""


@dataclass
class Prompt:
    text: str
    photos: list[bytes] = field(default_factory=list)


@dataclass
class Answer:
    text: str


@dataclass
class Call:
    id: str
    name: str = ""


@dataclass
class Result:
    call_id: str
    text: str


@dataclass
class Arguments:
    """A piece of the arguments of the call before it."""

    text: str


History = list[Prompt | Answer | Call | Result]


def describe(entry: Prompt | Answer | Call | Result) -> str:
    match entry:
        case Prompt(text, photos):
            digests = (f"[{hashlib.sha256(photo).hexdigest()[:8]}]" for photo in photos)
            return " ".join([text, *digests])
        case Call():
            return "(call)"
        case _:
            return entry.text


def get_weather(city: str) -> str:
    """Gives the weather in a city."""
    return f"sunny in {city}"


async def search(gate: str) -> str:
    """Searches, for as long as a gate is shut."""
    await gates[gate].wait()
    return "found it"


def deploy(target: str) -> str:
    """Deploys, once that is approved."""
    deployed.append(target)
    return f"deployed to {target}"


def check(history: History) -> None:
    """Refuses what model providers refuse: a call with no result, and a result with no call."""
    waiting: list[str] = []
    for entry in [*history, Prompt("")]:
        match entry:
            case Call(call_id):
                waiting.append(call_id)
            case Result(call_id) if call_id in waiting:
                waiting.remove(call_id)
            case Result(call_id):
                raise ValueError(f"the result of {call_id} follows no call")
            case Prompt() if waiting:
                raise ValueError(f"the calls {waiting} have no result")


def calls_for(prompt: str) -> list[tuple[str, dict[str, str]]]:
    """The calls that a prompt such as `weather Oslo Lima` asks for, one after another."""
    tools = {
        "weather": ("get_weather", "city"),
        "deploy": ("deploy", "target"),
        "light": ("HassTurnOn", "name"),
        "search": ("search", "gate"),
        "stall": ("get_weather", "city"),
    }
    verb, *values = prompt.split()
    if verb not in tools:
        return []
    name, parameter = tools[verb]
    return [(name, {parameter: value}) for value in values]


async def reply(history: History) -> AsyncIterator[str | Call | Arguments]:
    """Streams the reply to the last prompt.

    `wait GATE` stops halfway through its text, and `stall GATE` halfway through a call. `fail`
    fails, and so does the first reply to a result with `flaky` in it. After the prompt
    `llama`, every call has the id `call_0`, as with llama.cpp. `roll` never gets the same reply
    twice.
    """
    check(history)
    prompts = [entry.text for entry in history if isinstance(entry, Prompt)]
    asked_at = max(at for at, entry in enumerate(history) if isinstance(entry, Prompt))
    results = [entry.text for entry in history[asked_at:] if isinstance(entry, Result)]
    inputs[prompts[-1]] = [describe(entry) for entry in history]
    verb, _, rest = prompts[-1].partition(" ")
    if verb == "fail" or (results and "flaky" in results[-1] and results[-1] not in failed_once):
        failed_once.update(results)
        raise RuntimeError("Quota exceeded for key sk-INTERNAL")
    if calls := calls_for(prompts[-1])[len(results) :]:
        name, arguments = calls[0][0], json.dumps(calls[0][1])
        own_id = f"call-{len(prompts)}{'+' * len(results)}"
        yield Call("call_0" if "llama" in prompts else own_id, name)
        yield Arguments(arguments[:5])
        if verb == "stall":
            await gates[rest].wait()
        yield Arguments(arguments[5:])
    elif results:
        yield "The tool said: "
        yield ", ".join(results)
    elif verb == "wait":
        yield "Before "
        yield "the gate."
        await gates[rest].wait()
        yield " After"
        yield " it."
    elif verb == "roll":
        yield f"Roll {next(rolls)}"
    else:
        yield "I have heard: "
        yield ", ".join(prompts)
