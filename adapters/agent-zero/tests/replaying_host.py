"""A stand-in for Agent Zero, which fires an installed plugin's hooks as the real one was seen to.

Usage: python -S replaying_host.py ROOT

`traces/` holds hook calls recorded in Agent Zero 1.7. A new context replays the one that
`ROOT/trace` names, and fails if it is not sent what the real one was sent. With `-S`, the plugin
has only what its installer gave it.

Each line of stdin is answered by a line of stdout that starts with `>`. `{"chat": TEXT}` is an
ordinary chat, and anything else is a request of the dashboard's.
"""

import asyncio
import json
import runpy
import sys
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from threading import Thread
from types import SimpleNamespace
from typing import Any, ClassVar
from unittest.mock import Mock

ROOT = Path(sys.argv[1])
PLUGIN = ROOT / "usr/plugins/runbus"
SECRETS = {"DEMO_TOKEN": "made-up-secret-4242"}
LOOP = asyncio.new_event_loop()


class Anything:
    """A base class that keeps its keyword arguments."""

    def __init__(self, **members: object) -> None:
        self.__dict__.update(members)


@cache
def extensions(hook: str) -> list[type]:
    files = sorted((PLUGIN / "extensions/python" / hook).glob("*.py"))
    return [runpy.run_path(str(file))["Runbus"] for file in files]


def fire_now(hook: str, agent: "Agent | None", **kwargs: object) -> None:
    for extension in extensions(hook):
        assert extension(agent=agent).execute(**kwargs) is None, f"{hook} cannot be awaited"


async def fire(hook: str, agent: "Agent", **kwargs: object) -> None:
    for extension in extensions(hook):
        if rest := extension(agent=agent).execute(**kwargs):
            await rest


@dataclass
class UserMessage:
    message: str
    attachments: list[str] = field(default_factory=list)
    system_message: list[str] = field(default_factory=list)


@dataclass
class Agent:
    DATA_NAME_SUBORDINATE = "_subordinate"
    number: int
    context: "AgentContext"
    intervention: UserMessage | None = None
    loop_data: SimpleNamespace = field(default_factory=SimpleNamespace)

    def get_data(self, _: str) -> None:
        return None


class AgentContext:
    contexts: ClassVar[dict[str, "AgentContext"]] = {}
    get = contexts.get
    use = contexts.get

    def __init__(self, _: object, id: str, type: object) -> None:
        trace = Path(__file__).parent / "traces" / f"{(ROOT / 'trace').read_text()}.jsonl"
        self.lines = map(json.loads, trace.read_text().splitlines())
        self.id = id
        self.data = {}
        self.log = Mock()
        self.agents = [Agent(0, self), Agent(1, self)]
        self.agent0 = self.agents[0]
        self.streaming_agent = None
        self.task: Future[str] | None = None
        self.contexts[id] = self

    def is_running(self) -> bool:
        return self.task is not None and not self.task.done()

    def kill_process(self) -> None:
        self.task.cancel()

    def communicate(self, message: UserMessage) -> SimpleNamespace:
        if self.is_running():
            self.agent0.intervention = message
        else:
            self.task = asyncio.run_coroutine_threadsafe(self.replay(message), LOOP)
        return SimpleNamespace(result_sync=self.task.result)

    async def replay(self, message: UserMessage) -> str:
        recorded = next(line for line in self.lines if line.get("call") == "communicate")
        assert message.message == recorded["message"]
        for line in self.lines:
            match line:
                case {"call": "communicate", "message": steering}:
                    while not self.agent0.intervention:  # noqa: ASYNC110
                        await asyncio.sleep(0.01)
                    assert self.agent0.intervention.message == steering
                    self.agent0.intervention = None
                case {"call": "kill_process"}:
                    await asyncio.Future()
                case {"call": "task.result", "result": result}:
                    return result
                case {"call": "task.result"}:
                    raise RuntimeError(ConnectionError(f"refused the key {SECRETS['DEMO_TOKEN']}"))
                case {"hook": hook, "agent": int(number), "kwargs": kwargs}:
                    await self.replay_hook(hook, self.agents[number], kwargs)
        raise AssertionError("the trace has no result")

    async def replay_hook(self, hook: str, agent: Agent, kwargs: dict[str, Any]) -> None:
        if hook == "system_prompt":
            kwargs["system_prompt"] = []
        if hook == "tool_execute_before":
            asked = {"name": kwargs["tool_name"], "method": None, "args": kwargs["tool_args"]}
            data = {"args": (agent,), "kwargs": asked, "result": Anything(**asked)}
            fire_now("_functions/agent/Agent/get_tool/start", agent, data=data)
            agent.loop_data.current_tool = data["result"]
        if hook == "tool_execute_after":
            kwargs["response"] = Anything(**kwargs["response"])
        await fire(hook, agent, **kwargs)


def say(line: str) -> None:
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def enabled_plugins(_: None) -> list[str]:
    return [] if (PLUGIN / ".toggle-0").exists() else ["runbus"]


def provide_modules() -> None:
    modules = {
        "agent": Mock(Agent=Agent, AgentContext=AgentContext, UserMessage=UserMessage),
        "initialize": Mock(),
        "helpers": Mock(
            files=Mock(get_abs_path=ROOT.joinpath),
            plugins=Mock(get_enabled_plugins=enabled_plugins),
            runtime=Mock(is_dockerized=(ROOT / "dockerized").exists),
        ),
        "helpers.api": Mock(ApiHandler=Anything),
        "helpers.defer": Mock(EventLoopThread=lambda _: Mock(loop=LOOP), DeferredTask=Anything),
        "helpers.extension": Mock(Extension=Anything),
        "helpers.notification": Mock(),
        "helpers.print_style": Mock(PrintStyle=Mock(standard=say, warning=say)),
        "helpers.secrets": Mock(get_secrets_manager=lambda _: Mock(load_secrets=SECRETS.copy)),
        "helpers.tool": Mock(Tool=Anything, Response=Anything),
    }
    sys.modules.update(modules)
    sys.path.insert(0, str(ROOT))


def answer(request: dict[str, str]) -> object:
    # Agent Zero does this whenever any plugin changes.
    for name in [name for name in sys.modules if name.startswith("usr.plugins")]:
        del sys.modules[name]
    if "chat" in request:
        context = AgentContext(None, id="ordinary", type=None)
        return context.communicate(UserMessage(request["chat"])).result_sync()
    handler = runpy.run_path(str(PLUGIN / "api/status.py"))["Status"]()
    return asyncio.run(handler.process(request, None))


if __name__ == "__main__":
    provide_modules()
    Thread(target=LOOP.run_forever, daemon=True).start()
    fire_now("_functions/__main__/init_a0/end", None, data={})
    for request in sys.stdin:
        say(f">{json.dumps(answer(json.loads(request)))}")
