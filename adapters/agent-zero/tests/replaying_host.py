"""A stand-in for Agent Zero, which fires an installed plugin's hooks as the real one was seen to.

Usage: python -S replaying_host.py ROOT

`traces/` holds hook calls recorded in Agent Zero, in a folder for each version and mode.
`own-contexts` is 2.6, changed to give each subordinate a context as later versions do. A new chat
replays the trace that `ROOT/trace` names, and fails if it is not sent what the real one was sent.
With `-S`, the plugin has only what its installer gave it.

A line of a trace is a `hook`, a `call` that was made on the chat, or the new state of a parallel
`job`. A `context` other than the chat's belongs to a job or a subordinate.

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
JOBS_LOOP = asyncio.new_event_loop()
FUNCTIONS = "a0_responses_function_tools"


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


@dataclass(eq=False)
class Agent:
    DATA_NAME_SUPERIOR = "_superior"
    DATA_NAME_SUBORDINATE = "_subordinate"
    number: int
    context: "AgentContext"
    intervention: UserMessage | None = None
    loop_data: SimpleNamespace = field(default_factory=SimpleNamespace)
    data: dict[str, object] = field(default_factory=dict)
    # The functions that its model was last offered, in a version that has any.
    functions: list[str] | None = None

    def get_data(self, key: str) -> object:
        return self.data.get(key)


class JobTask:
    is_killed = False

    def kill(self) -> None:
        self.is_killed = True

    def is_ready(self) -> bool:
        return self.is_killed


class AgentContext:
    contexts: ClassVar[dict[str, "AgentContext"]] = {}
    get = contexts.get
    use = contexts.get

    def __init__(self, _: object, id: str, type: object, number: int = 0) -> None:
        self.id = id
        self.data = {}
        self.log = Mock()
        self.agent0 = Agent(number, self)
        self.agents = {number: self.agent0}
        self.streaming_agent = None
        self.task: Future[str] | None = None
        self.replay: Replay | None = None
        self.contexts[id] = self

    def is_running(self) -> bool:
        return self.task is not None and not self.task.done()

    def kill_process(self) -> None:
        if self.task:
            self.task.cancel()

    def communicate(self, message: UserMessage) -> SimpleNamespace:
        if self.is_running():
            self.agent0.intervention = message
        else:
            self.replay = self.replay or Replay(self)
            self.task = asyncio.run_coroutine_threadsafe(self.replay.task(message), LOOP)
        return SimpleNamespace(result_sync=self.task.result)


class Replay:
    """One chat's way through a trace."""

    def __init__(self, chat: AgentContext) -> None:
        trace = Path(__file__).parent / "traces" / f"{(ROOT / 'trace').read_text()}.jsonl"
        lines = [json.loads(line) for line in trace.read_text().splitlines()]
        self.lines = iter(lines)
        self.chat = chat
        self.contexts = {lines[0]["context"]: chat}
        self.jobs: list[Anything] = []
        self.was_stopped = False

    async def task(self, message: UserMessage) -> str:
        stored = self.chat.agent0.get_data("responses_state")
        assert not stored, "the model would keep an earlier run's system prompt"
        if self.was_stopped:
            running = [job for job in self.jobs if job.state == "running"]
            assert all(job.deferred_task.is_killed for job in running), "a job outlived a Stop"
        self.skip_to(message)
        try:
            return await self.replay_to_result()
        except asyncio.CancelledError:
            self.was_stopped = True
            raise

    def skip_to(self, message: UserMessage) -> None:
        for line in self.lines:
            if line.get("call") == "communicate":
                assert message.message == line["message"]
                return
            if "job" in line:
                self.update_job(line)
        raise AssertionError("the trace has no further message")

    async def replay_to_result(self) -> str:
        for line in self.lines:
            match line:
                case {"call": "communicate", "message": steering}:
                    while not self.chat.agent0.intervention:  # noqa: ASYNC110
                        await asyncio.sleep(0.01)
                    assert self.chat.agent0.intervention.message == steering
                    self.chat.agent0.intervention = None
                case {"call": "kill_process"}:
                    await asyncio.Future()
                case {"call": "task.result", "result": result}:
                    return result
                case {"call": "task.result"}:
                    raise RuntimeError(ConnectionError(f"refused the key {SECRETS['DEMO_TOKEN']}"))
                case {"job": _}:
                    self.update_job(line)
                case {"hook": hook, "agent": int(), "kwargs": kwargs}:
                    agent = self.agent(line["context"], line["agent"], line.get("superior"))
                    fired = self.replay_hook(hook, agent, kwargs)
                    loop = LOOP if agent.context is self.chat else JOBS_LOOP
                    await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(fired, loop))
        raise AssertionError("the trace has no result")

    def agent(self, context_name: str, number: int, superior: list[Any] | None) -> Agent:
        if context_name not in self.contexts:
            id = f"{self.chat.id}/{context_name}"
            self.contexts[context_name] = AgentContext(None, id, None, number)
        context = self.contexts[context_name]
        agent = context.agents.setdefault(number, Agent(number, context))
        if superior:
            agent.data["_superior"] = self.agent(*superior, None)
        elif number - 1 in context.agents:
            agent.data["_superior"] = context.agents[number - 1]
        return agent

    def update_job(self, line: dict[str, Any]) -> None:
        jobs = self.contexts[line["context"]].data.setdefault("_parallel_jobs", {})
        id = line["job"]["id"]
        if id not in jobs:
            jobs[id] = Anything(deferred_task=JobTask())
            self.jobs.append(jobs[id])
        worker = f"{self.chat.id}/{line['job']['worker_context_id']}"
        vars(jobs[id]).update(line["job"], worker_context_id=worker)

    async def replay_hook(self, hook: str, agent: Agent, kwargs: dict[str, Any]) -> None:
        match hook:
            case "system_prompt":
                kwargs["system_prompt"] = []
            case "_functions/agent/Agent/call_chat_model_turn/end":
                kwargs["data"]["result"] = Anything(**kwargs["data"]["result"])
                agent.data["responses_state"] = {"response_id": "stored-by-the-provider"}
            case "tool_execute_before":
                self.find_tool(agent, kwargs["tool_name"], kwargs["tool_args"])
            case "tool_execute_after":
                kwargs["response"] = Anything(**kwargs["response"])
        own_functions = list(kwargs.get("call_data", {}).get(FUNCTIONS, []))
        await fire(hook, agent, **kwargs)
        if own_functions:
            offered = kwargs["call_data"][FUNCTIONS]
            assert agent is self.chat.agent0 or offered == own_functions, "only the chat may ask"
            agent.functions = [function["name"] for function in offered]

    def find_tool(self, agent: Agent, name: str, args: object) -> None:
        asked = {"name": name, "method": None, "args": args}
        own = Anything(**asked)
        data = {"args": (agent,), "kwargs": asked, "result": own}
        fire_now("_functions/agent/Agent/get_tool/start", agent, data=data)
        if data["result"] is not own:
            assert agent is self.chat.agent0, "only the chat may ask a frontend"
            assert agent.functions is None or name in agent.functions, "it was not offered"
        agent.loop_data.current_tool = data["result"]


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
    for loop in (LOOP, JOBS_LOOP):
        Thread(target=loop.run_forever, daemon=True).start()
    fire_now("_functions/__main__/init_a0/end", None, data={})
    for request in sys.stdin:
        say(f">{json.dumps(answer(json.loads(request)))}")
