"""The buffer between one run and the hub. It does no I/O, and any OS thread may call it.

An item is kept until the hub says that it is durable, so a new connection can send it again. At
most one window of bytes is kept, or a single item if that is larger.

A method that would have to wait returns a future, and the caller tries again once that is done.
An OS thread blocks on the future and a coroutine awaits it, so one class serves both.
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
    """Writes compact JSON. Half a surrogate pair has no UTF-8, so it is written as an escape."""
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
    """One run's buffer. It calls `wake` when there is something to `take`, once until taken."""

    def __init__(self, run: str, limits: Limits, wake: Callable[["Channel"], None]) -> None:
        self.run = run
        self.steered = 0
        # This future completes if the run is stopped before its agent has ended it.
        self.cancelled = _signal()
        self._limits = limits
        self._wake = wake
        self._lock = Lock()
        self._unsent: list[bytes] = []
        self._unacknowledged: deque[_Batch] = deque()
        self._resend = False
        self._keep_alive_is_due = False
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
        """Adds an item's JSON. If the window is full, it returns a future to wait for instead."""
        size = len(line) + 1
        if len(line) > self._limits.item:
            raise ValueError(f"an item of {len(line)} bytes is over the hub's {self._limits.item}")
        with self._lock:
            if self._ended:
                raise RunEnded("the run has ended")
            if self._held_bytes and self._held_bytes + size > self._limits.window:
                return self._next_change()
            self._held_bytes += size
            self._unsent.append(line)
            self._ended = last
            if not self._woken:
                self._wake_once()
        if last:
            self._changed()
        return None

    def end(self) -> None:
        """Marks the run as having no more items."""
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
            self._unsent.append(line)
            self._wake_once()
        self._cancel()

    def take(self) -> bytes | None:
        """Returns the next message for the hub: all that this connection has not yet sent."""
        with self._lock:
            self._woken = False
            if self._stopped:
                return None
            batches = list(self._unacknowledged) if self._resend else []
            self._resend = False
            if self._unsent:
                batches.append(
                    _Batch(self._next_offset, len(self._unsent), b"\n".join(self._unsent))
                )
                self._unacknowledged.append(batches[-1])
                self._next_offset += len(self._unsent)
                self._unsent = []
            offset = batches[0].offset if batches else self._next_offset
            header = {"type": "items", "run": self.run, "offset": offset, "end": self._ended}
            is_due = self._keep_alive_is_due
            self._keep_alive_is_due = False
        if not (batches or header["end"] or is_due):
            return None
        return b"\n".join([encode(header), *(batch.lines for batch in batches)])

    def rewind(self) -> None:
        """Has all unacknowledged items sent again, since the last connection may have lost them."""
        with self._lock:
            self._resend = True
            self._wake_once()

    def keep_alive(self) -> None:
        """Has a message sent even if it is empty, or the hub would end a run that is only quiet."""
        with self._lock:
            if not self._ended:
                self._keep_alive_is_due = True
                self._wake_once()

    def acknowledge(self, offset: int) -> None:
        """Drops the first `offset` items, which the hub has made durable."""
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
        """Drops everything, because the hub wants nothing more of this run."""
        with self._lock:
            was_ended = self._ended
            self._ended = self._stopped = True
            self._unsent = []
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
            change = self._change
            self._change = None
        if change:
            change.set_result(None)


def _signal() -> Future[None]:
    """A future that a waiter who gives up cannot cancel for the others."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future
