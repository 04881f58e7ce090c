"""One turn of a conversation: a run, on its thread's context.

All of this runs on the event loop of Agent Zero's contexts, as its hooks do, so none of it needs
a lock, and none of it may block.
"""

import asyncio
from collections.abc import Iterator
from concurrent import futures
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
from .masking import Masker
from .translator import Translator

# Keys of a context's data, which Agent Zero saves with the chat.
_DELIVERED = "runbus_heard"
_FRONTEND_CALLS = "runbus_frontend_calls"

# The live turns, by their context's id.
turns: dict[str, "Turn"] = {}


async def serve(run: Run, own_token: str) -> None:
    id = request.context_id(run.input)
    # The hub has cancelled the thread's earlier run, which may still be winding down.
    while earlier := turns.get(id):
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
    turn = turns[id] = Turn(run, context, own_token)
    try:
        await turn.execute(new_input, recap)
    finally:
        del turns[id]
        turn.over.set()


class Turn:
    def __init__(self, run: Run, context: AgentContext, own_token: str) -> None:
        secrets = get_secrets_manager(context).load_secrets() | {"RUNBUS_TOKEN": own_token}
        self.input = run.input
        self.frontend_tools = request.frontend_tools(run.input)
        self.translator = Translator(Masker(secrets))
        self.over = asyncio.Event()
        self._run = run
        self._context = context

    async def flush(self) -> None:
        """Sends the translator's hooks. If the hub is behind, this chat alone waits."""
        for item in self.translator.take():
            await self._run.aio.emit(item)

    async def execute(self, new_input: request.NewInput, recap: list[str]) -> None:
        AgentContext.use(self._context.id)
        # In a chat that was saved while a subordinate spoke, the message would go to that one.
        self._context.streaming_agent = None
        self._context.data[_DELIVERED] = []
        message: UserMessage | None = self._deliver(new_input, recap)
        listener = asyncio.create_task(self._listen_for_steering())
        try:
            while message:
                await self._work_on(message)
                # Steering that came too late for that task starts the next one.
                message = self._take_unread()
        except BaseException:
            await self._stop()
            raise
        finally:
            listener.cancel()
            self._take_unread()
            self._save_chat()

    async def _work_on(self, message: UserMessage) -> None:
        result, error = await _outcome(self._context.communicate(message))
        self.translator.task_ended(str(result or ""))
        await self.flush()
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

    def _agents(self) -> Iterator[Agent]:
        agent = self._context.agent0
        while agent:
            yield agent
            agent = agent.get_data(Agent.DATA_NAME_SUBORDINATE)

    async def _stop(self) -> None:
        self._context.kill_process()
        # Until the task has unwound, a new one would wake its end hooks.
        for _ in range(250):
            if self._context.streaming_agent is None:
                break
            await asyncio.sleep(0.02)
        self._context.log.set_progress("Cancelled", active=False)

    def _save_chat(self) -> None:
        if self.translator.frontend_calls:
            self._context.data[_FRONTEND_CALLS] = self.translator.frontend_calls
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
