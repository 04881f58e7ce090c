"""What a turn of a conversation sends: text, tool calls with their results, and questions."""

import asyncio
import json
from collections.abc import AsyncIterator
from random import Random
from typing import Any

from .messages import Event, Message
from .node import Node
from .script import Address, Batch, Items, Kind, Pace, Run
from .tree import signature

PACE = Pace(batches=1, batch_events=8, pause_seconds=0.03)
TOOL_CHANCE = 0.3
QUESTION_CHANCE = 0.2
ATTEMPT = "<attempt>"


class Turn(Run):
    def __init__(
        self,
        address: Address,
        kind: Kind,
        random: Random,
        first_node: Node,
        base: list[Message],
        answer: str | None,
    ) -> None:
        """The client posts `base`, and approves the call that the question `answer` is about."""
        super().__init__(address, kind, PACE, random, first_node)
        self.base = base
        self.answer = answer
        self._events = self._compose()
        # Where it falls silent if it is to be cancelled, which may be in the middle of a call.
        self._cut = self._content_random.randrange(3, len(self._events))

    def input(self) -> dict[str, Any]:
        approval = {"interruptId": self.answer, "status": "resolved", "payload": {"approved": True}}
        resume = {"resume": [approval]} if self.answer else {}
        return {**super().input(), "messages": self.base, **resume}

    async def batches(self) -> AsyncIterator[Batch]:
        # A hub that lost a start before it had answered may run the agent a second time.
        random = Random(self._cut)
        count = self._cut if self.will_be_cancelled else len(self._events)
        sent = 0
        while sent < count:
            pieces = range(sent, min(count, sent + random.randint(1, PACE.batch_events)))
            sent = pieces.stop
            yield Batch(pieces, b"", is_last=sent == len(self._events))
            if sent < count:
                await asyncio.sleep(random.uniform(0, PACE.pause_seconds))
        if self.will_be_cancelled:
            self.awaits_cancel.set()
            await self.is_over.wait()

    def offer(self, batch: Batch, attempt: int = 0) -> Items:
        mark = f"try {0 if batch.is_last else attempt}"
        lines = [_line(self._events[at]).replace(ATTEMPT, mark).encode() for at in batch.pieces]
        self.history.offer(batch.pieces.start, lines)
        return Items(batch.pieces.start, self._as_the_agent_says(lines), batch.pieces.stop)

    def _compose(self) -> list[Event]:
        random = self._content_random
        run_id = self.address.run
        ids = {"threadId": self.address.thread, "runId": run_id}
        events = [{"type": "RUN_STARTED", **ids}]
        if self.answer:
            events.append(self._result(self.answer.removeprefix("may-")))
        events += self._text(f"{run_id}-0")
        while random.random() < TOOL_CHANCE:
            call = f"{run_id}-call-{len(events)}"
            events += [*self._call(call, events[-1]["messageId"]), self._result(call)]
            events += self._text(f"{run_id}-{len(events)}")
        # Only an agent can be given an answer.
        if not self.kind.is_attached or random.random() >= QUESTION_CHANCE:
            return [*events, {"type": "RUN_FINISHED", **ids}]
        call = f"{run_id}-call"
        question = {"id": f"may-{call}", "reason": "tool_call", "toolCallId": call}
        outcome = {"type": "interrupt", "interrupts": [question]}
        events += self._call(call, events[-1]["messageId"])
        return [*events, {"type": "RUN_FINISHED", **ids, "outcome": outcome}]

    def _text(self, message: str) -> list[Event]:
        ids = {"messageId": message}
        return [
            {"type": "TEXT_MESSAGE_START", **ids, "role": "assistant"},
            *({"type": "TEXT_MESSAGE_CONTENT", **ids, "delta": piece} for piece in self._pieces()),
            {"type": "TEXT_MESSAGE_END", **ids},
        ]

    def _call(self, call: str, message: str) -> list[Event]:
        ids = {"toolCallId": call}
        pieces = ['{"query":"', *self._pieces(), '"}']
        return [
            {"type": "TOOL_CALL_START", **ids, "toolCallName": "find", "parentMessageId": message},
            *({"type": "TOOL_CALL_ARGS", **ids, "delta": piece} for piece in pieces),
            {"type": "TOOL_CALL_END", **ids},
        ]

    def _result(self, call: str) -> Event:
        ids = {"messageId": f"{self.address.run}-result-of-{call}", "toolCallId": call}
        return {"type": "TOOL_CALL_RESULT", **ids, "role": "tool", "content": self._pieces()[0]}

    def _pieces(self) -> list[str]:
        count = self._content_random.randint(1, 8)
        return [f"{signature(self.address.tenant)} {ATTEMPT} #{at} é. " for at in range(count)]


def _line(event: Event) -> str:
    return json.dumps(event, ensure_ascii=False, separators=(",", ":"))
