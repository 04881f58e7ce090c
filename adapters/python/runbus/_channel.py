"""The buffer between one run and the hub. It does no I/O, and any OS thread may call it.

An item is kept until the hub says that it is durable, so a new connection can send it again. At
most one window of bytes is on its way, or a single item if that is larger. No more than that is
kept, except for callers that cannot wait, who may fill the reserve.

A method that would have to wait returns a future, and the caller tries again once that is done.
An OS thread blocks on the future and a coroutine awaits it, so one class serves both.
"""

import json
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from threading import Lock
from typing import Any, NamedTuple

from ._errors import RunEnded, log

# An agent that lets this many steering messages pile up is not reading them.
MAX_UNREAD = 100
# How many windows a run may keep, with its reserve.
MAX_WINDOWS = 16

Message = dict[str, Any]

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode(item: object) -> bytes:
    """Writes compact JSON. Half a surrogate pair has no UTF-8, so it is written as an escape."""
    return _to_json(item).encode("utf-8", "backslashreplace")


def failure(message: str, code: str) -> bytes:
    """The item that fails a run."""
    return encode({"hook": "error", "message": message, "code": code})


class Limits(NamedTuple):
    """What the hub allows, in bytes."""

    window: int
    item: int


class Batch(NamedTuple):
    """The items from `offset` up to `next_offset`, one on each line."""

    offset: int
    next_offset: int
    lines: bytes
    is_last: bool = False


class Channel:
    """One run's buffer. It calls `wake` when there is something to `take`, once until taken."""

    def __init__(self, run: str, limits: Limits, wake: Callable[["Channel"], None]) -> None:
        self.run = run
        self.steered = 0
        # Whether the run was stopped before its agent had ended it, and a future for that.
        self.is_cancelled = False
        self.cancelled = _signal()
        # This future completes once the run is cancelled, or the hub wants nothing more of it.
        self.over = _signal()
        self._limits = limits
        self._wake = wake
        self._lock = Lock()
        self._unsent: list[bytes] = []
        self._unacknowledged: deque[Batch] = deque()
        self._resend = False
        self._keep_alive_is_due = False
        self._next_offset = 0
        self._held_bytes = 0
        self._sent_bytes = 0
        self._longest_silence: float | None = None
        self._last_item_at = 0.0
        self._woken = False
        self._ended = False
        self._stopped = False
        self._unread: deque[Message] = deque()
        self._change: Future[None] | None = None

    @property
    def has_ended(self) -> bool:
        return self._ended

    @property
    def is_empty(self) -> bool:
        with self._lock:
            return not (self._next_offset or self._unsent)

    @property
    def is_kept_open(self) -> bool:
        return self._longest_silence is not None

    def offer(
        self, line: bytes, *, last: bool = False, use_reserve: bool = False
    ) -> Future[None] | None:
        """Adds an item's JSON. If there is no room, it returns a future to wait for instead."""
        size = len(line) + 1
        if len(line) > self._limits.item:
            raise ValueError(f"an item of {len(line)} bytes is over the hub's {self._limits.item}")
        limit = self._limits.window * MAX_WINDOWS if use_reserve else self._limits.window
        with self._lock:
            if self._ended:
                raise RunEnded("the run has ended")
            if self._longest_silence:
                self._last_item_at = time.monotonic()
            if self._held_bytes and self._held_bytes + size > limit:
                return self._next_change()
            self._held_bytes += size
            self._unsent.append(line)
            self._ended = last
            if not self._woken:
                self._wake_once()
        if last:
            self._changed()
        return None

    def keep_open(self, longest_silence: float) -> None:
        self._last_item_at = time.monotonic()
        self._longest_silence = longest_silence

    def fail_if_abandoned(self) -> None:
        """Fails a run that is kept open, if it has had no item for too long."""
        limit = self._longest_silence
        if limit and not self._ended and time.monotonic() - self._last_item_at > limit:
            log.error("run %s failed: it was left open, and sent nothing for %g s", self.run, limit)
            self.fail("The agent never ended the run", "run_abandoned")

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
        if self.add_failure(message, code):
            self.announce_end()

    def add_failure(self, message: str, code: str) -> bool:
        """Whether this ended the run, in which case `announce_end` must follow."""
        line = failure(message, code)
        with self._lock:
            if self._ended:
                return False
            self._ended = self.is_cancelled = True
            self._held_bytes += len(line) + 1
            self._unsent.append(line)
            self._wake_once()
        return True

    def take(self) -> Batch | None:
        """Returns what to send next: all that this connection has not sent, up to the window."""
        with self._lock:
            self._woken = False
            if self._stopped:
                return None
            batches = list(self._unacknowledged) if self._resend else []
            self._resend = False
            if count := self._count_that_fits():
                batches.append(self._make_batch(count))
            next_offset = self._next_offset
            is_last = self._ended and not self._unsent
            is_due = self._keep_alive_is_due
            self._keep_alive_is_due = False
        if not (batches or is_last or is_due):
            return None
        offset = batches[0].offset if batches else next_offset
        return Batch(offset, next_offset, b"\n".join(batch.lines for batch in batches), is_last)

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
            while held and held[0].next_offset <= offset:
                size = len(held.popleft().lines) + 1
                self._held_bytes -= size
                self._sent_bytes -= size
            if self._unsent:
                self._wake_once()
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

    def stop(self, *, is_cut_short: bool = False) -> None:
        """Drops everything, because the hub wants nothing more of this run."""
        with self._lock:
            self.is_cancelled |= is_cut_short or not self._ended
            self._ended = self._stopped = True
            self._unsent = []
            self._unacknowledged.clear()
        self.announce_end()

    def announce_end(self) -> None:
        """Wakes whoever waits, and calls the host's `on_cancel` callbacks if that is due."""
        self._changed()
        for signal in [self.over, self.cancelled] if self.is_cancelled else [self.over]:
            # A run that fails is announced then, and again when the hub stops it.
            with suppress(InvalidStateError):
                signal.set_result(None)

    def _count_that_fits(self) -> int:
        if self._held_bytes <= self._limits.window:
            return len(self._unsent)
        sent_bytes = self._sent_bytes
        for count, line in enumerate(self._unsent):
            if sent_bytes and sent_bytes + len(line) + 1 > self._limits.window:
                return count
            sent_bytes += len(line) + 1
        return len(self._unsent)

    def _make_batch(self, count: int) -> Batch:
        lines = b"\n".join(self._unsent[:count])
        del self._unsent[:count]
        batch = Batch(self._next_offset, self._next_offset + count, lines)
        self._unacknowledged.append(batch)
        self._next_offset += count
        self._sent_bytes += len(lines) + 1
        return batch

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
