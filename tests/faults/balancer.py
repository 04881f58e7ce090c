"""A load balancer with no sticky routing, and requests that are retried through it."""

import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from aiohttp import ClientError, ClientSession, ClientTimeout

from .judge import Damage, Violation
from .node import Node
from .waiting import RETRY_SECONDS

# After this a request's outcome is unknown, and it is sent again. The first may still arrive.
REQUEST_TIMEOUT = ClientTimeout(total=4)
# A node that froze between accepting a connection and reading its request wakes to answer 408.
TRY_AGAIN = (408, 503)
CODES_OF_LOSS = ("offset_gap", "past_end", "unknown_position", "not_pending")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    tenant: str = "default"
    body: bytes | AsyncIterator[bytes] | None = None
    content_type: str = "application/json"


@dataclass(frozen=True)
class Answer:
    status: int
    body: dict[str, Any]
    attempts: int = 1

    def expect(self, status: int, subject: str) -> dict[str, Any]:
        if self.status != status:
            raise refusal(self.status, json.dumps(self.body), subject)
        return self.body


class Balancer:
    def __init__(
        self, nodes: list[Node], session: ClientSession, tokens: dict[str, str], random: Random
    ) -> None:
        self.nodes = nodes
        self.session = session
        # While this is set, only a node that is disrupted itself may answer 503.
        self.expects_no_refusals = False
        self._tokens = tokens
        self._random = random

    def headers(self, tenant: str, last_event_id: str | None = None) -> dict[str, str]:
        position = {"Last-Event-ID": last_event_id} if last_event_id else {}
        return {"Authorization": f"Bearer {self._tokens[tenant]}", **position}

    def may_retry(self, node: Node, status: int, body: str, has_excuse: bool = False) -> bool:
        """Says whether an answer is one that a fault explains, and that leaves the outcome open."""
        is_sound = self.expects_no_refusals and not node.is_disrupted and not has_excuse
        # The traffic is far below any memory budget.
        return status in TRY_AGAIN and not is_sound and "overloaded" not in body

    async def pick(self, preferred: Node | None = None) -> Node:
        while not (serving := [node for node in self.nodes if node.in_rotation.is_set()]):
            await self.nodes[0].in_rotation.wait()
        return preferred if preferred in serving else self._random.choice(serving)

    async def ask_once(self, node: Node, request: Request) -> Answer | None:
        """Returns None if no answer came."""
        try:
            async with self.session.request(
                request.method,
                node.url + request.path,
                data=request.body,
                headers={"Content-Type": request.content_type, **self.headers(request.tenant)},
                timeout=REQUEST_TIMEOUT,
            ) as response:
                return Answer(response.status, json.loads(await response.read() or "{}"))
        except (ClientError, TimeoutError):
            return None

    async def ask_until_answered(
        self, attempt: Callable[[int], Request], first: Node | None = None, only: Node | None = None
    ) -> Answer:
        """Makes attempts until the outcome is known, at any node unless there is an `only`."""
        attempts = itertools.count()
        while True:
            if only:
                await only.in_rotation.wait()
            node = await self.pick(only or first)
            first = None
            number = next(attempts)
            answer = await self.ask_once(node, attempt(number))
            if answer and not self.may_retry(node, answer.status, json.dumps(answer.body)):
                return Answer(answer.status, answer.body, number + 1)
            await asyncio.sleep(RETRY_SECONDS)

    async def ask(self, method: str, path: str, tenant: str) -> Answer:
        return await self.ask_until_answered(lambda _: Request(method, path, tenant))


def refusal(status: int, body: str, subject: str) -> Violation:
    """The harness asks only for what it knows to exist, so a hub that lacks it has lost it."""
    is_missing = status == 404 or any(code in body for code in CODES_OF_LOSS)
    return Violation(Damage.LOSS if is_missing else Damage.SERVICE, f"{subject}: {status} {body}")
