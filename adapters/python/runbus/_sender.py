"""Hands a run's items to its channel, in the way that suits whoever is calling.

The agent's function is told of trouble by an exception, which ends it. Any other OS thread or task
is the host's, and must outlive the run: it gets no exception, and waits only for a limited time.
"""

import asyncio
from collections.abc import Mapping
from concurrent.futures import wait
from contextlib import suppress
from contextvars import ContextVar
from threading import Thread, current_thread
from typing import Any

from ._channel import Channel, encode
from ._errors import RunEnded, log

# Seconds that a host waits for a hub that takes nothing. It is twice what a hub waits for a lost
# worker by default.
_PATIENCE = 30.0
_ENDING_HOOKS = ("done", "interrupt", "error")
_ENDING_EVENTS = ("RUN_FINISHED", "RUN_ERROR")

# The run whose coroutine this context comes from. `asyncio.to_thread` carries it along.
_context_run: ContextVar[Channel | None] = ContextVar("runbus_run", default=None)


class Sender:
    """The part of a run that its plain and its awaited methods share."""

    def __init__(self, channel: Channel, function_thread: Thread | None = None) -> None:
        self.channel = channel
        self._function_coroutine: object = None
        self._function_thread = function_thread
        self._has_warned = False

    def note_coroutine(self, coroutine: object) -> None:
        """Call this on the function's OS thread, before its coroutine is made a task."""
        self._function_coroutine = coroutine
        _context_run.set(self.channel)

    def send(self, item: Mapping[str, Any]) -> None:
        try:
            line = encode(item)
            last = self._is_last(item)
            if self.channel.offer(line, last=last):
                self._send_once_there_is_room(line, last)
        except Exception as error:
            self.report(error)

    def send_text(self, delta: str) -> None:
        """Nearly all hooks are text, and a string is much quicker to encode than a dict."""
        try:
            line = b'{"hook":"text","delta":%b}' % encode(delta)
            if self.channel.offer(line):
                self._send_once_there_is_room(line, False)
        except Exception as error:
            self.report(error)

    async def send_async(self, item: Mapping[str, Any]) -> None:
        try:
            line = encode(item)
            last = self._is_last(item)
            while room := self.channel.offer(line, last=last):
                patience = None if self.is_in_function() else _PATIENCE
                try:
                    await asyncio.wait_for(asyncio.wrap_future(room), patience)
                except TimeoutError:
                    self._give_up_on_the_hub()
        except Exception as error:
            self.report(error)

    def report(self, error: Exception) -> None:
        """Deals with an item that was not taken: raises in the function, and logs elsewhere."""
        if self.is_in_function():
            raise error
        if not isinstance(error, RunEnded):
            self.fail_with(error)
        elif not (self.channel.is_cancelled or self._has_warned):
            self._has_warned = True
            log.error(
                "run %s had ended, so a hook was dropped; a function that returns before its "
                "work is done must call run.keep_open()",
                self.channel.run,
            )

    def fail_with(self, error: BaseException) -> None:
        """Fails the run. An exception's text can hold anything, so viewers are not shown it."""
        log.error("the agent failed in run %s", self.channel.run, exc_info=error)
        self._fail("The agent failed", "agent_failed")

    def is_in_function(self) -> bool:
        if current_thread() is self._function_thread:
            return True
        if _is_on_event_loop():
            task = asyncio.current_task()
            return task is not None and task.get_coro() is self._function_coroutine
        # A host's pool may copy the context too, so the OS thread must be one of asyncio's own,
        # which hand an exception to whoever awaits them.
        is_asyncios = current_thread().name.startswith("asyncio_")
        return is_asyncios and _context_run.get() is self.channel and not self.channel.is_kept_open

    def _is_last(self, item: Mapping[str, Any]) -> bool:
        # A function may replay earlier runs, so its terminal events need not be its last.
        if self.channel.is_kept_open and item.get("type") in _ENDING_EVENTS:
            return True
        return item.get("hook") in _ENDING_HOOKS

    def _send_once_there_is_room(self, line: bytes, last: bool) -> None:
        patience = None if current_thread() is self._function_thread else _PATIENCE
        # Waiting on an event loop would hold up all of its tasks.
        use_reserve = _is_on_event_loop()
        while room := self.channel.offer(line, last=last, use_reserve=use_reserve):
            if not wait([room], patience).done:
                self._give_up_on_the_hub()

    def _give_up_on_the_hub(self) -> None:
        log.error("run %s failed: the hub took nothing for %g s", self.channel.run, _PATIENCE)
        self._fail("The agent could not reach the hub", "hub_unreachable")

    def _fail(self, message: str, code: str) -> None:
        if self.channel.add_failure(message, code):
            # The caller may hold a lock that one of its own `on_cancel` callbacks takes.
            Thread(target=self.channel.announce_end, name="runbus-cancel", daemon=True).start()


def _is_on_event_loop() -> bool:
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        return True
    return False
