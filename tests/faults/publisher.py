"""A producer that publishes over HTTP, and never sends again what was acknowledged."""

import asyncio
from collections.abc import AsyncIterator, Callable

from .balancer import Balancer, Request
from .judge import Damage
from .node import Node
from .script import Batch, Items, Run

STREAMED_CHANCE = 0.2


async def publish(balancer: Balancer, run: Run) -> None:
    route = iter(run.route)
    async for batch in run.batches():
        items = await _deliver(balancer, run, batch, next(route, None))
        run.history.acknowledge(items.events)
        run.exists.set()


async def _deliver(balancer: Balancer, run: Run, batch: Batch, only: Node | None) -> Items:
    items: Items

    def attempt(number: int) -> Request:
        nonlocal items
        items = run.offer(batch, number)
        run.may_start_again |= number > 0 and items.offset == 0
        path = f"{run.address.path}/events?offset={items.offset}"
        tenant = run.address.tenant
        if run.random.random() < STREAMED_CHANCE:
            body = _in_two_parts(b"\n".join(items.lines) + b"\n", run.random.randrange)
            return Request("POST", path, tenant, body, "application/x-ndjson")
        return Request("POST", path, tenant, b"[%b]" % b",".join(items.lines))

    first = None if run.exists.is_set() else run.first_node
    answer = await balancer.ask_until_answered(attempt, first, only)
    taken = answer.expect(200, f"run {run.name}, publishing at {items.offset}")["nextOffset"]
    sent = items.offset + len(items.lines)
    if taken != sent:
        damage = Damage.LOSS if taken < sent else Damage.DOUBLE
        raise run.history.violation(damage, f"{sent} items were sent, and {taken} taken")
    return items


async def _in_two_parts(body: bytes, choose: Callable[[int, int], int]) -> AsyncIterator[bytes]:
    """A fault between the parts leaves the request half taken, and a line half read."""
    middle = choose(1, len(body))
    yield body[:middle]
    await asyncio.sleep(0.002)
    yield body[middle:]
