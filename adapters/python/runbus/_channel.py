"""What waits between one run and the hub. It does no I/O, and any thread may call it.

An item is kept until the hub says that it is durable, so a new connection can send it again. At
most one window of bytes is kept, or a single item if that is larger.

A method that cannot go on yet gives a future, after which it is worth calling again. A thread
blocks on that and a coroutine awaits it, so both share these rules.
"""

import json
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from threading import Lock
from typing import Any, NamedTuple

from ._errors import RunEnded

# An agent that lets this many steering messages pile up is not reading them.
MAX_UNREAD = 100

Message = dict[str, Any]

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode(item: object) -> bytes:
    """Half a surrogate pair has no UTF-8, but Python's escape for it is JSON's too."""
    return _to_json(item).encode("utf-8", "backslashreplace")


class Limits(NamedTuple):
    """What the hub allows, in bytes."""

    window: int
    item: int


class _Batch(NamedTuple):
    offset: int
    items: int
    lines: bytes


class Channel:
    """`wake` is called when there is something to `take`, and not again before it is taken."""

    def __init__(self, run: str, limits: Limits, wake: Callable[["Channel"], None]) -> None:
        self.run = run
        self.steered = 0
        # Done if the hub stops a run that its agent has not ended.
        self.cancelled = _signal()
        self._limits = limits
        self._wake = wake
        self._lock = Lock()
        self._fresh: list[bytes] = []
        self._unacknowledged: deque[_Batch] = deque()
        self._resend = False
        self._sign_of_life_is_due = False
        self._next_offset = 0
        self._held_bytes = 0
        self._woken = False
        self._ended = False
        self._stopped = False
        self._unread: deque[Message] = deque()
        self._change: Future[None] | None = None

    @property
    def has_ended(self) -> bool:
        return self._ended

    def offer(self, line: bytes, *, last: bool = False) -> Future[None] | None:
        """Takes an item's JSON, unless the window is full."""
        size = len(line) + 1
        if len(line) > self._limits.item:
            raise ValueError(f"an item of {len(line)} bytes is over the hub's {self._limits.item}")
        with self._lock:
            if self._ended:
                raise RunEnded("the run has ended")
            if self._held_bytes and self._held_bytes + size > self._limits.window:
                return self._next_change()
            self._held_bytes += size
            self._fresh.append(line)
            self._ended = last
            if not self._woken:
                self._wake_once()
        if last:
            self._changed()
        return None

    def end(self) -> None:
        """No more items follow."""
        with self._lock:
            if self._ended:
                return
            self._ended = True
            self._wake_once()
        self._changed()

    def fail(self, message: str, code: str) -> None:
        """Ends the run with an error, and tells its agent to stop."""
        line = encode({"hook": "error", "message": message, "code": code})
        with self._lock:
            if self._ended:
                return
            self._ended = True
            self._fresh.append(line)
            self._wake_once()
        self._cancel()

    def take(self) -> bytes | None:
        """The next message for the hub: all that this connection has not yet sent."""
        with self._lock:
            self._woken = False
            if self._stopped:
                return None
            batches = list(self._unacknowledged) if self._resend else []
            self._resend = False
            if self._fresh:
                batches.append(_Batch(self._next_offset, len(self._fresh), b"\n".join(self._fresh)))
                self._unacknowledged.append(batches[-1])
                self._next_offset += len(self._fresh)
                self._fresh = []
            offset = batches[0].offset if batches else self._next_offset
            header = {"type": "items", "run": self.run, "offset": offset, "end": self._ended}
            is_due, self._sign_of_life_is_due = self._sign_of_life_is_due, False
        if not (batches or header["end"] or is_due):
            return None
        return b"\n".join([encode(header), *(batch.lines for batch in batches)])

    def rewind(self) -> None:
        """The connection is new, so what was sent may be lost."""
        with self._lock:
            self._resend = True
            self._wake_once()

    def show_life(self) -> None:
        """Has a message sent even if it is empty, or the hub would end a run that is only quiet."""
        with self._lock:
            if not self._ended:
                self._sign_of_life_is_due = True
                self._wake_once()

    def acknowledge(self, offset: int) -> None:
        """The first `offset` items are durable."""
        with self._lock:
            held = self._unacknowledged
            while held and held[0].offset + held[0].items <= offset:
                self._held_bytes -= len(held.popleft().lines) + 1
        self._changed()

    def steer(self, message: Message) -> None:
        with self._lock:
            self.steered += 1
            has_room = len(self._unread) < MAX_UNREAD
            if has_room:
                self._unread.append(message)
        if not has_room:
            self.fail(f"The agent left {MAX_UNREAD} steering messages unread", "steering_unread")
        self._changed()

    def next_steering(self) -> Message | Future[None]:
        with self._lock:
            if self._ended:
                raise RunEnded("the run has ended")
            return self._unread.popleft() if self._unread else self._next_change()

    def stop(self) -> None:
        """The hub wants nothing more of this run."""
        with self._lock:
            was_ended = self._ended
            self._ended = self._stopped = True
            self._fresh = []
            self._unacknowledged.clear()
        if not was_ended:
            self._cancel()

    def _cancel(self) -> None:
        self.cancelled.set_result(None)
        self._changed()

    def _wake_once(self) -> None:
        if not self._woken:
            self._woken = True
            self._wake(self)

    def _next_change(self) -> Future[None]:
        self._change = self._change or _signal()
        return self._change

    def _changed(self) -> None:
        with self._lock:
            change, self._change = self._change, None
        if change:
            change.set_result(None)


def _signal() -> Future[None]:
    """A future that a waiter who gives up cannot cancel for the others."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future
