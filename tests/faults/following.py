"""The judge of a follower: whether its stream tells the thread's turns in order. It does no I/O.

A follower's ids are opaque, so its place is worked out from what it was sent. An event must be the
thread's next one. Snapshots must give a path that the thread has really had, and may pass over
events only at the first join or where a branch begins.
"""

import json
import re
from collections import deque
from typing import NamedTuple

from .judge import Damage, Violation
from .messages import Event, Message, apply
from .tree import Tree

FRAME = re.compile(rb"(?:id: (.+)\n)?data: (.*)")


class Place(NamedTuple):
    turn: int
    events: int


class Following:
    """What one follower has been sent, over all its connections."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.last_id: str | None = None
        self._unfinished = b""
        # Frames with no id count only together with the next frame that has one.
        self._step: list[bytes] = []
        self._unjudged: deque[list[bytes]] = deque()
        # Some events change no message, so after snapshots the follower may be at several places.
        self._places = {Place(0, 0)}

    def reconnect(self) -> None:
        self._unfinished = b""
        self._step = []

    def receive(self, chunk: bytes) -> None:
        *frames, self._unfinished = (self._unfinished + chunk).split(b"\n\n")
        for frame in frames:
            if frame.startswith(b":"):
                continue
            parts = FRAME.fullmatch(frame)
            if not parts:
                raise self._tree.violation(Damage.CHANGE, f"{frame[:200]!r} is not a frame")
            self._step.append(parts[2])
            if parts[1]:
                self.last_id = parts[1].decode()
                self._unjudged.append(self._step)
                self._step = []

    def judge(self) -> bool:
        """Says whether the follower has the whole thread. The tree must have every turn so far."""
        self._pass_void_turns()
        while self._unjudged:
            step = self._unjudged.popleft()
            self._tree.check_tenant(b"".join(step).decode())
            places = self._after_event(step[0]) if len(step) == 1 else self._after_snapshots(step)
            if not places:
                raise self._misplaced(step)
            self._places = places
            self._pass_void_turns()
        turns = self._tree.exchanges
        return Place(len(turns) - 1, len(turns[-1].log)) in self._places

    def _pass_void_turns(self) -> None:
        """A hub need not show a follower a run that left the thread as it was."""
        turns = self._tree.exchanges
        for turn, at in list(self._places):
            while at == len(turns[turn].log) and turn + 1 < len(turns) and turns[turn + 1].is_void:
                turn, at = turn + 1, len(turns[turn + 1].log)
                self._places.add(Place(turn, at))

    def _after_event(self, event: bytes) -> set[Place]:
        turns = self._tree.exchanges
        places = set()
        for place in self._places:
            turn, at = place
            if at == len(turns[turn].log):
                turn, at = turn + 1, 0
            if turn == len(turns):
                continue
            if event == turns[turn].log[at] if at else self._opens(turn, place, json.loads(event)):
                places.add(Place(turn, at + 1))
        return places

    def _opens(self, turn: int, place: Place, event: Event) -> bool:
        """A follower's RUN_STARTED is not the run's own, since it brings the user's message."""
        exchange = self._tree.exchanges[turn]
        is_its_start = event["type"] == "RUN_STARTED" and event["runId"] == exchange.run_id
        return is_its_start and apply(self._path_at(place), [event]) == exchange.base

    def _after_snapshots(self, step: list[bytes]) -> set[Place]:
        turns = self._tree.exchanges
        start = min(self._places)
        held = apply(self._path_at(start), map(json.loads, step))
        may_skip = any(place.events == 0 for place in self._places)
        places = set()
        for turn, exchange in enumerate(turns[start.turn :], start.turn):
            may_skip |= turn > start.turn and exchange.begins_branch
            if may_skip and held[: len(exchange.base)] == exchange.base:
                within = (Place(turn, at) for at in range(len(exchange.log) + 1))
                places |= {at for at in within if at >= start and self._path_at(at) == held}
        return places

    def _path_at(self, place: Place) -> list[Message]:
        return self._tree.exchanges[place.turn].path_after(place.events)

    def _misplaced(self, step: list[bytes]) -> Violation:
        start = min(self._places)
        turns = self._tree.exchanges
        origins = [
            Place(turn, exchange.log.index(step[-1]))
            for turn, exchange in enumerate(turns)
            if step[-1] in exchange.log
        ]
        damage = Damage.CHANGE
        if len(step) == 1 and origins and origins[0] not in self._places:
            damage = Damage.GAP if origins[-1] > start else Damage.DOUBLE
        sent = [frame[:2000] for frame in step]
        evidence = (
            f"after {start.events} events of {turns[start.turn].run_id}, a follower got {sent}"
        )
        return self._tree.violation(damage, evidence)
