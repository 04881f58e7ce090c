"""One turn of a conversation: a run, on its thread's context.

All of this runs on the event loop of Agent Zero's contexts, and none of it may block. Parallel jobs
fire their hooks on another OS thread, so `Turn.report` brings every hook here.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent import futures
from contextvars import ContextVar
from pathlib import Path
from threading import Thread

from agent import Agent, AgentContext, AgentContextType, UserMessage
from helpers import files, persist_chat
from helpers.defer import DeferredTask
from helpers.print_style import PrintStyle
from helpers.secrets import get_secrets_manager
from initialize import initialize_agent
from runbus import Run, RunEnded

from . import request
from .frontend_tools import FrontendTools
from .masking import Masker
from .output import Item, Output
from .team import Team
from .translator import Translator

# Keys of a context's data, which Agent Zero saves with the chat.
_DELIVERED = "runbus_heard"
_FRONTEND_CALLS = "runbus_frontend_calls"
# The key of an agent's data that links to the conversation as its provider stores it.
_RESPONSES_STATE = "responses_state"
_SECONDS_BETWEEN_JOB_CHECKS = 0.2

# The live turns, by their context's id.
_turns: dict[str, "Turn"] = {}
# Every task that a turn starts inherits this, on any OS thread. A task that someone starts in Agent
# Zero's own window does not, even in the chat of one of the turn's subordinates.
_context_id: ContextVar[str] = ContextVar("runbus_context_id", default="")


def current_turn() -> "Turn | None":
    """The live turn of the thread that the calling task was started for."""
    return _turns.get(_context_id.get())


async def serve(run: Run, own_token: str) -> None:
    id = request.context_id(run.input)
    # The hub has cancelled the thread's earlier run, which may still be winding down.
    while earlier := _turns.get(id):
        await earlier.over.wait()
    context = AgentContext.get(id)
    if context and context.is_running():
        await run.aio.error("This chat is busy in Agent Zero's own window", code="thread_busy")
        return
    try:
        new_input = _new_input(run.input["messages"], context)
    except request.BadRequest as error:
        await run.aio.error(str(error), code="invalid_input")
        return
    recap = [] if context else request.recap(run.input["messages"])
    context = context or AgentContext(initialize_agent(), id=id, type=AgentContextType.USER)
    turn = _turns[id] = Turn(run, context, own_token)
    try:
        await turn.execute(new_input, recap)
    finally:
        del _turns[id]
        turn.over.set()


class Turn:
    def __init__(self, run: Run, context: AgentContext, own_token: str) -> None:
        secrets = get_secrets_manager(context).load_secrets() | {"RUNBUS_TOKEN": own_token}
        self.input = run.input
        self.frontend_tools = FrontendTools(run.input["tools"])
        self.over = asyncio.Event()
        self._run = run
        self._context = context
        self._loop = asyncio.get_running_loop()
        # Each agent waits until this is empty, so it holds at most one hook's items for each.
        self._unsent: deque[Item] = deque()
        self._sending = asyncio.Lock()
        self._is_ending = False
        self._translator = Translator(Masker(secrets), Output(self._unsent))
        self.team = Team(context, self._translator)

    def has_frontend_tools(self, agent: Agent) -> bool:
        """A subordinate or a job cannot wait for a frontend, since only its own loop would end."""
        return agent is self._context.agent0

    def report(self, translate: Callable[[], None]) -> Awaitable[None]:
        """Calls `translate` on the turn's loop and sends the outcome. Any loop may await this."""
        reported = asyncio.run_coroutine_threadsafe(self._report(translate), self._loop)
        # A job that is killed while it waits must not take an unsent item with it.
        return asyncio.shield(asyncio.wrap_future(reported))

    async def execute(self, new_input: request.NewInput, recap: list[str]) -> None:
        AgentContext.use(self._context.id)
        _context_id.set(self._context.id)
        # In a chat that was saved while a subordinate spoke, the message would go to that one.
        self._context.streaming_agent = None
        self._context.data[_DELIVERED] = []
        self._resend_system_prompts()
        message: UserMessage | None = self._deliver(new_input, recap)
        listener = asyncio.create_task(self._listen_for_steering())
        follower = asyncio.create_task(self._follow_jobs())
        try:
            while message:
                await self._work_on(message)
                # Steering that came too late for that task starts the next one.
                message = self._take_unread()
        except BaseException:
            await self._stop()
            raise
        finally:
            self._is_ending = True
            listener.cancel()
            follower.cancel()
            self._take_unread()
            self._save_chat()
        self.team.suspend()
        await self._flush()

    async def _report(self, translate: Callable[[], None]) -> None:
        if not self._is_ending:
            translate()
            await self._flush()

    async def _flush(self) -> None:
        """Sends what is queued. If the hub is behind, this chat alone waits."""
        async with self._sending:
            while self._unsent:
                await self._run.aio.emit(self._unsent.popleft())

    async def _follow_jobs(self) -> None:
        while True:
            await self.report(self.team.follow_jobs)
            await asyncio.sleep(_SECONDS_BETWEEN_JOB_CHECKS)

    async def _work_on(self, message: UserMessage) -> None:
        result, error = await _outcome(self._context.communicate(message))
        self.team.task_ended(str(result or ""))
        await self._flush()
        self._is_ending = error is not None
        if isinstance(error, futures.CancelledError):
            await self._run.aio.error("The chat was stopped in Agent Zero", code="agent_stopped")
        elif error:
            # The text of a provider's error can hold its address or a key.
            cause = error.args[0] if error.args and isinstance(error.args[0], Exception) else error
            text = f"Agent Zero failed with {type(cause).__name__}; its chat has the details"
            await self._run.aio.error(text, code="agent_failed")
        if error:
            self._take_unread()

    async def _listen_for_steering(self) -> None:
        while True:
            try:
                steering = await self._run.aio.steering()
                message = self._deliver(request.new_input([steering], [], {}, _uploads()), [])
            except RunEnded:
                return
            except request.BadRequest as error:
                PrintStyle.warning(f"runbus: a steering message was dropped: {error}")
                continue
            # An agent holds one unread message, which a second would overwrite, so they are joined.
            unread = _joined([self._take_unread(), message])
            if self._context.is_running():
                self._context.communicate(unread)
            else:
                self._context.agent0.intervention = unread

    def _deliver(self, new_input: request.NewInput, recap: list[str]) -> UserMessage:
        self._context.data[_DELIVERED] += new_input.delivered
        shown = {"attachments": [Path(path).name for path in new_input.attachments]}
        self._context.log.log(type="user", heading="", content=new_input.text, kvps=shown)
        return UserMessage(new_input.text, new_input.attachments, recap)

    def _take_unread(self) -> UserMessage | None:
        unread = []
        for agent in self._agents():
            unread.append(agent.intervention)
            agent.intervention = None
        return _joined(unread)

    def _resend_system_prompts(self) -> None:
        """A provider that stores the conversation would keep an earlier run's state and context."""
        for agent in self._agents():
            (agent.get_data(_RESPONSES_STATE) or {}).pop("response_id", None)

    def _agents(self) -> Iterator[Agent]:
        agent = self._context.agent0
        while agent:
            yield agent
            agent = agent.get_data(Agent.DATA_NAME_SUBORDINATE)

    async def _stop(self) -> None:
        self.team.stop()
        # Until the task has unwound, a new one would wake its end hooks.
        for _ in range(250):
            await asyncio.sleep(0.02)
            if self._context.streaming_agent is None:
                break
        # An agent may have started a job in the moment before it was killed.
        self.team.stop()
        self._context.log.set_progress("Cancelled", active=False)

    def _save_chat(self) -> None:
        if self._translator.frontend_calls:
            self._context.data[_FRONTEND_CALLS] = self._translator.frontend_calls
        # A chat that was deleted meanwhile stays deleted.
        if AgentContext.get(self._context.id) is self._context:
            persist_chat.save_tmp_chat(self._context)


def _new_input(messages: list[request.Message], context: AgentContext | None) -> request.NewInput:
    data = context.data if context else {}
    return request.new_input(
        messages, data.get(_DELIVERED, []), data.get(_FRONTEND_CALLS, {}), _uploads()
    )


def _uploads() -> Path:
    return Path(files.get_abs_path("usr", "uploads"))


def _joined(messages: list[UserMessage | None]) -> UserMessage | None:
    given = [message for message in messages if message]
    attachments = [path for message in given for path in message.attachments]
    return UserMessage("\n\n".join(it.message for it in given), attachments) if given else None


async def _outcome(task: DeferredTask) -> tuple[object, BaseException | None]:
    """Awaits a task. Its own `result` would block one of the few OS threads that chats share."""
    outcome: futures.Future[tuple[object, BaseException | None]] = futures.Future()
    outcome.set_running_or_notify_cancel()

    def wait() -> None:
        try:
            outcome.set_result((task.result_sync(), None))
        except BaseException as error:
            outcome.set_result((None, error))

    Thread(target=wait, name="runbus-turn", daemon=True).start()
    return await asyncio.wrap_future(outcome)
