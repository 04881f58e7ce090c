"""Whether service is back in time, once the cause of a fault has gone."""

import asyncio
import time
from collections.abc import Callable

from .balancer import Request
from .judge import Damage, Verdict, Violation
from .node import Node
from .script import Kind, Pace, Run
from .traffic import Traffic
from .waiting import until

PROMISED_SECONDS = 15
TRIAL_PACE = Pace(batches=1, batch_events=3, pause_seconds=0)
POLL_SECONDS = 0.02
# An agent that waits for no acknowledgement may be far ahead. This is more than a batch.
ENOUGH_EVENTS = 300


async def await_service(traffic: Traffic, since: float) -> float:
    """Returns how long after `since` every node had seen new runs through, and every run moved."""
    nodes = traffic.balancer.nodes
    under_way = traffic.driver.under_way.items()
    stalled = {run.name: _has_moved(run, driving) for driving, run in under_way}
    lacking = {node: "" for node in nodes}
    try:
        async with asyncio.timeout(since + PROMISED_SECONDS - time.monotonic()):
            async with asyncio.TaskGroup() as tasks:
                for node in nodes:
                    tasks.create_task(_try_out(traffic, node, lacking))
            await until("runs to move", lambda: all(moved() for moved in stalled.values()))
    except TimeoutError:
        faults = [f"{node.name} {lack}" for node, lack in lacking.items()]
        faults += [f"run {name} stands still" for name, moved in stalled.items() if not moved()]
        evidence = f"{PROMISED_SECONDS} s after the cause had gone, {', '.join(faults[:6])}"
        raise Violation(Damage.RECOVERY, evidence) from None
    return time.monotonic() - since


async def is_ready(traffic: Traffic, node: Node) -> bool | None:
    """Returns None if the node gives no answer."""
    if not node.in_rotation.is_set():
        return None
    answer = await traffic.balancer.ask_once(node, Request("GET", "/ready"))
    return answer.status == 200 if answer else None


async def _try_out(traffic: Traffic, node: Node, lacking: dict[Node, str]) -> None:
    while True:
        node.require_alive()
        lacking[node] = "is not ready"
        if await is_ready(traffic, node):
            lacking[node] = "is ready, and finishes no run"
            trial = traffic.new_run(Kind.UPSTREAM, TRIAL_PACE, node)
            verdict = await asyncio.shield(traffic.driver.drive(trial))
            if verdict and verdict.status == "finished":
                break
        await asyncio.sleep(POLL_SECONDS)
    # Other publishers try one node after another, which would hide a node that cannot forward.
    nodes = traffic.balancer.nodes
    owner = nodes[nodes.index(node) - 1]
    lacking[node] = f"takes no events for a run that began at {owner.name}"
    trial = traffic.new_run(Kind.EVENTS, TRIAL_PACE, owner)
    trial.route = [owner, node]
    await asyncio.shield(traffic.driver.drive(trial))
    del lacking[node]


def _has_moved(run: Run, driving: asyncio.Task[Verdict | None]) -> Callable[[], bool]:
    """A run has moved once it has ended, or viewers have an event that it had not yet sent."""
    history = run.history
    goal = min(history.offered, len(history.shown) + ENOUGH_EVENTS)
    return lambda: len(history.shown) > goal or driving.done()
