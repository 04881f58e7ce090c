"""The judge: what was sent, acknowledged and shown of one run, and whether that adds up.

It does no I/O, and takes the hub's word for nothing.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

TERMINAL = ("RUN_FINISHED", "RUN_ERROR")
# What a hub may add to a run that it ends itself.
HUB_ENDING = re.compile(
    "(RUN_STARTED )?(TEXT_MESSAGE_END |TOOL_CALL_END )?(RUN_FINISHED|RUN_ERROR)"
)
FRAME = re.compile(rb"id: (\d+)\ndata: (.*)")


class Damage(StrEnum):
    LOSS = "loss"
    DOUBLE = "double"
    GAP = "gap"
    CHANGE = "changed bytes"
    ENDING = "missing or wrong ending"
    LEAK = "leak between tenants"
    RECOVERY = "late recovery"
    SERVICE = "broken promise"


class Violation(Exception):
    def __init__(self, damage: Damage, evidence: str) -> None:
        super().__init__(f"{damage}: {evidence}")
        self.damage = damage


@dataclass(frozen=True)
class Verdict:
    """All that is kept of a run that was found whole."""

    status: str
    events: int
    digest: bytes


class History:
    """What happened to one run. Positions count from 0, and an event's id is its position + 1."""

    def __init__(self, name: str, *, is_verbatim: bool = True) -> None:
        self.name = name
        # For hooks the hub writes the events, so only the fields that were offered are compared.
        self._is_verbatim = is_verbatim
        # Every version that was sent of each event. A retry differs from the attempt before it, so
        # that it cannot paper over an event that was shown and then lost.
        self._offered: list[list[bytes]] = []
        self.acknowledged = 0
        # Each event as the first viewer to reach it saw it.
        self.shown: list[bytes] = []
        # The statuses that a fault or a cancel gives the hub reason to end the run with.
        self.allowed_endings: set[str] = set()
        # The status that the hub has reported, which must not change.
        self.reported: str | None = None
        self._text = ""

    @property
    def offered(self) -> int:
        return len(self._offered)

    def progress(self) -> int:
        """Events that were never offered do not count, so a hub cannot make it grow for ever."""
        return self.acknowledged + min(len(self.shown), self.offered)

    def violation(self, damage: Damage, evidence: str) -> Violation:
        return Violation(damage, f"run {self.name}: {evidence}")

    def offer(self, start: int, events: list[bytes]) -> None:
        for versions, event in zip(self._offered[start:], events, strict=False):
            versions.append(event)
        self._offered += [[event] for event in events[len(self._offered) - start :]]

    def acknowledge(self, count: int) -> None:
        self.acknowledged = max(self.acknowledged, count)

    def show(self, start: int, events: list[bytes]) -> None:
        known = self.shown[start : start + len(events)]
        if known != events[: len(known)]:
            at = next(at for at, event in enumerate(known) if event != events[at])
            evidence = f"id {start + at + 1} was {known[at][:200]!r}, then {events[at][:200]!r}"
            raise self.violation(Damage.CHANGE, evidence)
        self.shown += events[len(known) :]

    def verdict(self) -> Verdict:
        """Judges a run that a viewer has read to its end."""
        try:
            log: list[dict[str, Any]] = json.loads(b"[%b]" % b",".join(self.shown))
        except ValueError as error:
            raise self.violation(Damage.CHANGE, f"an event is not JSON: {error}") from None
        endings = [at + 1 for at, event in enumerate(log) if event.get("type") in TERMINAL]
        if endings != [len(log)]:
            raise self.violation(Damage.ENDING, f"of {len(log)} events, {endings} are terminal")
        kept = next((at for at in range(len(log)) if not self._was_offered(at, at)), len(log))
        added = " ".join(str(event.get("type")) for event in log[kept:])
        if added and not HUB_ENDING.fullmatch(added):
            raise self._misplaced(kept)
        if kept < self.acknowledged:
            raise self.violation(Damage.LOSS, f"{self.acknowledged} acknowledged, {kept} kept")
        status = status_of(log[-1])
        if added and status not in self.allowed_endings:
            raise self.violation(Damage.ENDING, f"nothing called for {self.shown[-1]!r}")
        if self.reported not in (None, status):
            raise self.violation(Damage.ENDING, f"it was {self.reported}, and is now {status}")
        self._text = "".join(event.get("delta", "") for event in log)
        return Verdict(status, len(log), self._digest())

    def confirm_text(self, thread_text: str) -> None:
        """Checks the stored message of a run that has its verdict, and a thread to itself."""
        if thread_text != self._text:
            raise self.violation(Damage.CHANGE, "the thread's message is not what its events say")

    def confirm(self, verdict: Verdict) -> None:
        """Checks that a later reading, shown to this history, is the run that had `verdict`."""
        if len(self.shown) != verdict.events:
            damage = Damage.LOSS if len(self.shown) < verdict.events else Damage.DOUBLE
            raise self.violation(damage, f"it had {verdict.events} events, now {len(self.shown)}")
        if self._digest() != verdict.digest:
            raise self.violation(Damage.CHANGE, "it has changed since it ended")

    def _digest(self) -> bytes:
        return hashlib.sha256(b"\n".join(self.shown)).digest()

    def _was_offered(self, shown_at: int, offered_at: int) -> bool:
        if offered_at >= len(self._offered):
            return False
        event = self.shown[shown_at]
        versions = self._offered[offered_at]
        if self._is_verbatim:
            return event in versions
        fields = json.loads(event).items()
        return any(json.loads(version).items() <= fields for version in versions)

    def _misplaced(self, at: int) -> Violation:
        evidence = f"id {at + 1} is {self.shown[at][:200]!r}"
        for origin in range(len(self._offered)):
            if self._was_offered(at, origin):
                damage = Damage.DOUBLE if origin < at else Damage.GAP
                return self.violation(damage, f"{evidence}, which was sent as {origin + 1}")
        return self.violation(Damage.CHANGE, f"{evidence}, which was never sent")


class View:
    """What one viewer has seen of a run, over all its connections."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._unfinished = b""
        self.last_id = 0

    def reconnect(self) -> None:
        self._unfinished = b""

    def receive(self, chunk: bytes) -> None:
        *frames, self._unfinished = (self._unfinished + chunk).split(b"\n\n")
        start = self.last_id
        events = []
        for frame in frames:
            head = b"id: %d\ndata: " % (self.last_id + 1)
            if frame.startswith(head):
                events.append(frame[len(head) :])
                self.last_id += 1
            elif not frame.startswith(b":"):
                raise self._out_of_order(frame)
        self._history.show(start, events)

    def end(self) -> None:
        """Checks the end of a stream, when the hub has said that nothing follows."""
        shown = self._history.shown
        if self.last_id < len(shown):
            evidence = f"a stream ended at id {self.last_id}, but {len(shown)} had been shown"
            raise self._history.violation(Damage.LOSS, evidence)
        last = shown[-1] if shown else b""
        if self._unfinished or not any(f'"{kind}"'.encode() in last for kind in TERMINAL):
            evidence = f"a stream ended cleanly at id {self.last_id}, {last[:200]!r}"
            raise self._history.violation(Damage.ENDING, evidence)

    def _out_of_order(self, frame: bytes) -> Violation:
        parts = FRAME.fullmatch(frame)
        if not parts:
            return self._history.violation(Damage.CHANGE, f"{frame[:200]!r} is not a frame")
        damage = Damage.DOUBLE if int(parts[1]) <= self.last_id else Damage.GAP
        return self._history.violation(damage, f"id {int(parts[1])} came after {self.last_id}")


def status_of(terminal: dict[str, Any]) -> str:
    if terminal["type"] == "RUN_ERROR":
        return "failed"
    outcome = terminal.get("outcome", {}).get("type")
    return {"cancelled": "cancelled", "interrupt": "interrupted"}.get(outcome, "finished")
