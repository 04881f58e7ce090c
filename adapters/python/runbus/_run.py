"""What an agent's function is given."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any

from ._channel import Channel, Message, encode
from ._hooks import Hooks, checked_delta

_ENDINGS = ("done", "interrupt", "error")
# A coroutine that never has to wait still lets its loop's other tasks run this often.
_ITEMS_PER_YIELD = 64


class Run(Hooks[None]):
    """One run. Any OS thread may emit. A call waits only while the hub is far behind."""

    def __init__(self, input: dict[str, Any], channel: Channel) -> None:
        self.input = input
        """AG-UI's `RunAgentInput`: `threadId`, `messages`, `tools`, `state` and the rest."""
        self.aio = AsyncHooks(channel)
        """The same methods to await, which never block an event loop."""
        self._channel = channel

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
        """Whether the run was ended from outside: by a cancel, a timeout, or the hub's end."""
        return self._channel.cancelled.done()

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Calls `callback` once the run is cancelled, on an OS thread that it must not block."""
        self._channel.cancelled.add_done_callback(lambda _: callback())

    def emit(self, item: Mapping[str, Any]) -> None:
        self._send(encode(item), item.get("hook") in _ENDINGS)

    def text(self, delta: str) -> None:
        """Adds to the answer."""
        # Nearly all hooks are text, and a string is much quicker to encode than a dict.
        self._send(b'{"hook":"text","delta":%b}' % encode(checked_delta(delta)), False)

    def steering(self, timeout: float | None = 0) -> Message | None:
        """The next user message that was sent to this run, if one comes within `timeout`."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while isinstance(message := self._channel.next_steering(), Future):
            if not wait([message], None if deadline is None else deadline - time.monotonic()).done:
                return None
        return message

    def _send(self, line: bytes, last: bool) -> None:
        while room := self._channel.offer(line, last=last):
            room.result()


class AsyncHooks(Hooks[Awaitable[None]]):
    """A run's methods for coroutines, on any event loop."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._count = itertools.count(1)

    async def emit(self, item: Mapping[str, Any]) -> None:
        line = encode(item)
        last = item.get("hook") in _ENDINGS
        while room := self._channel.offer(line, last=last):
            await asyncio.wrap_future(room)
        if next(self._count) % _ITEMS_PER_YIELD == 0:
            await asyncio.sleep(0)

    async def steering(self) -> Message:
        """Waits for the next user message that is sent to this run."""
        while isinstance(message := self._channel.next_steering(), Future):
            await asyncio.wrap_future(message)
        return message
