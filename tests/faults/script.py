"""What a run sends: one message, whose every piece names its run, its position and its attempt."""

import asyncio
import base64
from collections.abc import AsyncIterator
from dataclasses import dataclass
from enum import StrEnum
from random import Random
from typing import Any, NamedTuple

from .judge import History
from .node import Node

TENANTS = ("default", "acme", "globex")
# The odd spacing, order and escapes would not survive being parsed and written again.
CONTENT = b'{"delta": "%b", "type":"TEXT_MESSAGE_CONTENT","messageId":"m"}'
FILLERS = [b"", b"token", "é \\u00e9 🙂".encode(), b'\\n\\ndata: \\"\\/', b"word " * 12]
# An event of many database pages.
LARGE_FILLER = b"large " * 20_000
LARGE_CHANCE = 0.005


class Kind(StrEnum):
    EVENTS = "events"
    HOOKS = "hooks"
    UPSTREAM = "upstream"
    STDIO = "stdio"
    WORKER = "worker"

    @property
    def is_attached(self) -> bool:
        return self not in (Kind.EVENTS, Kind.HOOKS)


class Address(NamedTuple):
    """A run, by the ids that its client chose."""

    tenant: str
    thread: str
    run: str

    def __str__(self) -> str:
        return "/".join(self)

    @property
    def path(self) -> str:
        return f"{thread_path(self.thread)}/runs/{self.run}"


@dataclass(frozen=True)
class Pace:
    """Upper bounds for a run, within which each choice is random."""

    batches: int
    batch_events: int
    pause_seconds: float
    # If set, each event has this many bytes that do not compress.
    noise_bytes: int = 0


@dataclass(frozen=True)
class Batch:
    pieces: range
    filler: bytes
    is_last: bool


@dataclass(frozen=True)
class Items:
    """A batch as it is sent. Once it is durable, so are the run's first `events` events."""

    offset: int
    lines: list[bytes]
    events: int


class Run:
    def __init__(
        self, address: Address, kind: Kind, pace: Pace, random: Random, first_node: Node
    ) -> None:
        self.address = address
        self.name = str(address)
        self.kind = kind
        self.random = random
        self.history = History(self.name, is_verbatim=kind != Kind.HOOKS)
        # The node that its first request goes to, or that its worker is connected to.
        self.first_node = first_node
        # If any are named, it is published in one batch through each of these nodes, and no other.
        self.route: list[Node] = []
        self.will_be_cancelled = False
        # Whether that is done by the thread's next run, and not by a request.
        self.is_superseded = False
        # While a run is held, it goes on past its last batch. One that is hurried ends before it.
        self.is_held = self.is_hurried = False
        # A first batch that got no answer may yet arrive, and would begin a deleted thread anew.
        self.may_start_again = False
        # What its agent was told, each time that it was started.
        self.inputs: list[dict[str, Any]] = []
        self.exists = asyncio.Event()
        self.awaits_cancel = asyncio.Event()
        # This is set once the producer has stopped, though viewers may still be reading.
        self.is_quiet = asyncio.Event()
        self.is_over = asyncio.Event()
        self._pace = pace
        # This is separate from `random`, whose draws depend on timing.
        self._content_random = Random(random.random())

    def input(self) -> dict[str, Any]:
        """An agent may be told another id for the thread, so it finds its run by the name."""
        ids = {"threadId": self.address.thread, "runId": self.address.run}
        props = {"run": self.name}
        return {**ids, "messages": [], "forwardedProps": props, "protocolVersion": "1.0"}

    async def batches(self) -> AsyncIterator[Batch]:
        """A run that will be cancelled has no last batch, and falls silent until it is over."""
        random = self._content_random
        pace = self._pace
        left = len(self.route) or random.randint(1, pace.batches)
        sent = 0
        while (left > 0 or self.is_held) and not self.is_over.is_set():
            left = 0 if self.is_hurried else left - 1
            size = random.randint(1, pace.batch_events)
            filler = random.choice(FILLERS)
            if random.random() < LARGE_CHANCE:
                size = 1
                filler = LARGE_FILLER
            if pace.noise_bytes:
                filler = base64.b64encode(random.randbytes(pace.noise_bytes))
            is_last = left <= 0 and not self.is_held and not self.will_be_cancelled
            yield Batch(range(sent, sent + size), filler, is_last)
            if is_last:
                return
            sent += size
            await asyncio.sleep(random.uniform(0, pace.pause_seconds))
        if self.will_be_cancelled:
            self.awaits_cancel.set()
            await self.is_over.wait()
        else:
            yield Batch(range(sent, sent + 1), b"", is_last=True)

    def offer(self, batch: Batch, attempt: int = 0) -> Items:
        """Turns a batch into items to send, and enters its events in the history."""
        # Only an exact repeat of its last request is acknowledged by a run that has ended.
        mark = f"{self.name} try {0 if batch.is_last else attempt} ".encode()
        pieces = [b"%b#%d %b" % (mark, number, batch.filler) for number in batch.pieces]
        is_first = batch.pieces.start == 0
        opening, content, closing = self._templates()
        events = opening * is_first + [content % piece for piece in pieces]
        events += closing * batch.is_last
        start = 0 if is_first else len(opening) + batch.pieces.start
        self.history.offer(start, events)
        if self.kind != Kind.HOOKS:
            return Items(start, self._as_the_agent_says(events), start + len(events))
        hooks = [b'{"hook":"text","delta":"%b"}' % piece for piece in pieces]
        hooks += [b'{"hook":"done"}'] * batch.is_last
        return Items(batch.pieces.start, hooks, start + len(events))

    def _as_the_agent_says(self, events: list[bytes]) -> list[bytes]:
        """An agent names the thread as it was told to, and viewers must get the client's id."""
        if not self.inputs:
            return events
        threads = (self.address.thread, self.inputs[-1]["threadId"])
        ours, theirs = (f'"threadId":"{thread}"'.encode() for thread in threads)
        return [event.replace(ours, theirs) for event in events]

    def _templates(self) -> tuple[list[bytes], bytes, list[bytes]]:
        ids = f'"threadId":"{self.address.thread}","runId":"{self.address.run}"'.encode()
        started = b'{"type":"RUN_STARTED",%b}' % ids
        if self.kind == Kind.HOOKS:
            return (
                [started, b'{"type":"TEXT_MESSAGE_START"}'],
                b'{"type":"TEXT_MESSAGE_CONTENT","delta":"%b"}',
                [b'{"type":"TEXT_MESSAGE_END"}', b'{"outcome":{"type":"success"}}'],
            )
        return (
            [started, b'{"type":"TEXT_MESSAGE_START","messageId":"m","role":"assistant"}'],
            CONTENT,
            [b'{"type":"TEXT_MESSAGE_END","messageId":"m"}', b'{"type":"RUN_FINISHED",%b}' % ids],
        )


def thread_path(thread: str) -> str:
    return f"/v1/threads/{thread}"
