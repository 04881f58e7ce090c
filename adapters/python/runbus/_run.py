"""What an agent's function is given, and what a publisher begins."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any, Self

from ._channel import Message
from ._errors import RunEnded
from ._hooks import Hooks
from ._sender import Sender

# A coroutine that never has to wait still lets its loop's other tasks run this often.
_ITEMS_PER_YIELD = 64


class Run(Hooks[None]):
    """One run. Any OS thread may emit at any time. A call waits only while the hub is far behind.

    The hook methods raise only in the agent's function. Elsewhere they do nothing once the run has
    ended, and an item that cannot be sent fails the run.

    `with run:` ends the run when the block is left: as a failure if it raised, or else with `done`.
    """

    def __init__(self, input: dict[str, Any], sender: Sender) -> None:
        self.input = input
        """AG-UI's `RunAgentInput`: `threadId`, `messages`, `tools`, `state` and the rest."""
        self.aio = AsyncHooks(sender)
        """The same methods to await, which never block an event loop."""
        self._sender = sender
        self._channel = sender.channel

    @property
    def prompt(self) -> str:
        """The text of the last user message."""
        asked = (each["content"] for each in self.input["messages"][::-1] if each["role"] == "user")
        content = next(asked, "")
        if isinstance(content, str):
            return content
        return "\n".join(part["text"] for part in content if part.get("type") == "text")

    @property
    def cancelled(self) -> bool:
        """Whether the run was cut short: by a cancel, a timeout, a failure or the hub's end."""
        return self._channel.is_cancelled

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Calls `callback` once the run is cancelled, on an OS thread that it must not block."""
        self._channel.cancelled.add_done_callback(lambda _: callback())

    def wait(self, timeout: float | None = None) -> bool:
        """Whether, within `timeout`, the run is cancelled or the hub has confirmed its end."""
        return bool(wait([self._channel.over], timeout).done)

    def keep_open(self, timeout: float = 600) -> None:
        """Lets the run outlast its function, until `done`, `interrupt` or `error` is called.

        The run fails if it then goes for `timeout` seconds without an item.
        """
        if not timeout > 0:
            raise ValueError("the timeout must be more than 0 seconds")
        self._channel.keep_open(timeout)

    def emit(self, item: Mapping[str, Any]) -> None:
        self._sender.send(item)

    def text(self, delta: str) -> None:
        """Adds to the answer."""
        if isinstance(delta, str):
            self._sender.send_text(delta)
        else:
            super().text(delta)

    def steering(self, timeout: float | None = 0) -> Message | None:
        """The next user message that was sent to this run, if one comes within `timeout`.

        A call that would wait raises `RunEnded` once the run has ended, on any OS thread.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            while isinstance(message := self._channel.next_steering(), Future):
                left = None if deadline is None else deadline - time.monotonic()
                if not wait([message], left).done:
                    return None
        except RunEnded:
            if timeout == 0 and not self._sender.is_in_function():
                return None
            raise
        return message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if self._channel.has_ended:
            return
        if error is None:
            self.done()
        else:
            self._sender.fail_with(error)

    def _refuse(self, error: Exception) -> None:
        self._sender.report(error)


class AsyncHooks(Hooks[Awaitable[None]]):
    """A run's methods for coroutines, on any event loop."""

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._channel = sender.channel
        self._count = itertools.count(1)

    async def emit(self, item: Mapping[str, Any]) -> None:
        await self._sender.send_async(item)
        if next(self._count) % _ITEMS_PER_YIELD == 0:
            await asyncio.sleep(0)

    async def steering(self) -> Message:
        """Waits for the next user message to this run. Raises `RunEnded` if the run ends first."""
        while isinstance(message := self._channel.next_steering(), Future):
            await asyncio.wrap_future(message)
        return message

    async def wait(self) -> None:
        """Waits until the run is cancelled, or the hub has confirmed its end."""
        await asyncio.wrap_future(self._channel.over)

    async def _refuse(self, error: Exception) -> None:
        self._sender.report(error)
