"""Calls an agent's function for each run that a hub hands over."""

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from concurrent import futures
from contextlib import suppress
from threading import Semaphore, Thread
from typing import Any, Self

from ._channel import Channel
from ._connection import Connection, log
from ._errors import RunEnded
from ._run import Run

Function = Callable[[Run], object]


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
        token = (token or os.environ.get("RUNBUS_TOKEN", "")).strip()
        self._function = function
        self._slots = Semaphore(capacity)
        self._connection = Connection(url, token, agent, capacity, self._start)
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
        run = Run(input, channel)
        # The hub has let go of a cancelled run, but a function that ignores that keeps its slot.
        while not self._slots.acquire(timeout=1):
            if run.cancelled:
                return
        try:
            if not run.cancelled:
                self._call(run)
        except BaseException as error:
            if not (channel.has_ended and isinstance(error, RunEnded | futures.CancelledError)):
                log.exception("the agent failed in run %s", channel.run)
            # An exception's text can hold anything, so viewers are not shown it.
            channel.fail("The agent failed", "agent_failed")
        finally:
            self._slots.release()
            channel.end()

    def _call(self, run: Run) -> None:
        result = self._function(run)
        if inspect.isasyncgen(result):
            result = _emit_all(result, run)
        if inspect.iscoroutine(result):
            result = self._await(result, run)
        if inspect.isgenerator(result):
            for item in result:
                run.emit(_as_item(item))
        elif isinstance(result, str):
            run.text_end(result)
        elif result is not None:
            run.done(result)

    def _await(self, coroutine: Coroutine[Any, Any, object], run: Run) -> object:
        task = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        run.on_cancel(task.cancel)
        return task.result()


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
