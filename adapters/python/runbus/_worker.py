"""Calls an agent's function for each run that a hub hands over."""

import asyncio
import inspect
import time
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from concurrent import futures
from contextlib import suppress
from threading import Semaphore, Thread, current_thread
from typing import Any, Self

from ._address import Address
from ._channel import Channel
from ._connection import Connection
from ._errors import RunEnded, log
from ._run import Run
from ._sender import Sender

Function = Callable[[Run], object]

# Times are in seconds.
_CHECK_INTERVAL = 0.25
_WAIT_FOR_LATE_HOOKS = 5.0


class Worker:
    """Serves the agent `agent` of the hub at `url`, in the background, until it is closed.

    `function` may be plain or `async`. What it yields is emitted, a `str` that it returns is its
    last message's whole text, and anything else that it returns is the run's result. Coroutines
    run on `loop`, or else on a loop of the worker's own.

    Raises `HubError` if the hub cannot be reached now. Later, a lost hub is retried for ever.
    """

    def __init__(
        self,
        function: Function,
        url: str,
        *,
        token: str | None = None,
        agent: str = "default",
        capacity: int = 100,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        if capacity < 1:
            raise ValueError("capacity must be at least 1")
        self._function = function
        self._slots = Semaphore(capacity)
        self._connection = Connection(Address(url, token), agent, capacity, self._start)
        self._loop = loop or _loop_until(self._connection.ended)
        self._connection.open()

    @property
    def runs(self) -> int:
        """How many runs the worker is serving."""
        return self._connection.runs

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it has been closed within `timeout`. Raises `HubError` if it was turned away."""
        if not futures.wait([self._connection.ended], timeout).done:
            return False
        self._connection.ended.result()
        return True

    def close(self, timeout: float = 30) -> None:
        """Takes no new runs, gives the live ones `timeout` seconds, and leaves."""
        try:
            self._connection.drain(timeout)
        finally:
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, input: dict[str, Any], channel: Channel) -> None:
        Thread(target=self._serve, args=[input, channel], name="runbus-run", daemon=True).start()

    def _serve(self, input: dict[str, Any], channel: Channel) -> None:
        # The hub has let go of a cancelled run, but a function that ignores that keeps its slot.
        while not self._slots.acquire(timeout=1):
            if channel.is_cancelled:
                return
        try:
            if not channel.is_cancelled:
                self._call_and_wait(input, channel)
        except BaseException as error:
            if not (channel.has_ended and isinstance(error, RunEnded | futures.CancelledError)):
                log.exception("the agent failed in run %s", channel.run)
            # An exception's text can hold anything, so viewers are not shown it.
            channel.fail("The agent failed", "agent_failed")
        finally:
            self._slots.release()
            channel.end()

    def _call_and_wait(self, input: dict[str, Any], channel: Channel) -> None:
        """Returns once the run has ended, or may finish."""
        sender = Sender(channel, current_thread())
        self._call(Run(input, sender), sender)
        # Once this reference is gone, the sender lives only if the host holds one of its methods.
        held_sender = weakref.ref(sender)
        del sender
        if channel.is_empty and not channel.is_kept_open:
            _fail_if_hooks_come_late(channel, lambda: held_sender() is not None)
        while channel.is_kept_open and not channel.has_ended:
            futures.wait([channel.over], _CHECK_INTERVAL)
            channel.fail_if_abandoned()

    def _call(self, run: Run, sender: Sender) -> None:
        result = self._function(run)
        if inspect.isasyncgen(result):
            result = _emit_all(result, run)
        if inspect.iscoroutine(result):
            sender.note_coroutine(result)
            result = self._await(result, run)
        if inspect.isgenerator(result):
            for item in result:
                run.emit(_as_item(item))
        elif result is None or sender.channel.is_kept_open:
            return
        elif isinstance(result, str):
            run.text_end(result)
        else:
            run.done(result)

    def _await(self, coroutine: Coroutine[Any, Any, object], run: Run) -> object:
        task = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        run.on_cancel(task.cancel)
        return task.result()


def _fail_if_hooks_come_late(channel: Channel, can_come: Callable[[], bool]) -> None:
    """Keeps a function that handed its work over, without `keep_open`, from an empty success."""
    deadline = time.monotonic() + _WAIT_FOR_LATE_HOOKS
    while can_come() and channel.is_empty and time.monotonic() < deadline:
        if futures.wait([channel.over], _CHECK_INTERVAL).done:
            return
    if not (channel.is_empty or channel.is_kept_open or channel.has_ended):
        log.error("run %s failed: its function returned early, without keep_open()", channel.run)
        channel.fail("The agent returned before its work was done", "not_kept_open")


async def _emit_all(items: AsyncIterator[object], run: Run) -> None:
    async for item in items:
        await run.aio.emit(_as_item(item))


def _as_item(yielded: object) -> Mapping[str, Any]:
    if isinstance(yielded, str):
        return {"hook": "text", "delta": yielded}
    if isinstance(yielded, dict):
        return yielded
    raise TypeError(f"an agent yields a str or a dict, not {type(yielded).__name__}")


def _loop_until(ended: futures.Future[None]) -> asyncio.AbstractEventLoop:
    """Starts an event loop on an OS thread of its own, which runs until `ended` is done."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop):
            worker_ended = asyncio.wrap_future(ended, loop=loop)
            while not worker_ended.done():
                # A task that calls `sys.exit` fails its own run, and not the others on this loop.
                with suppress(SystemExit, Exception):
                    loop.run_until_complete(worker_ended)

    Thread(target=run, name="runbus-loop", daemon=True).start()
    return loop
