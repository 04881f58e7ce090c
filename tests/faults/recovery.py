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
POLL_SECONDS = 0.05
# An agent that waits for no acknowledgement may be far ahead. This is more than a batch.
ENOUGH_EVENTS = 300


async def await_service(traffic: Traffic, since: float) -> float:
    """Returns how long after `since` every node had seen new runs through, and every run moved."""
    nodes = traffic.balancer.nodes
    under_way = traffic.driver.under_way.items()
    stalled = {f"run {run.name} stands still": _has_moved(run, task) for task, run in under_way}
    trials = {}
    try:
        async with (
            asyncio.timeout(since + PROMISED_SECONDS - time.monotonic()),
            asyncio.TaskGroup() as tasks,
        ):
            for node, owner in zip(nodes, [*nodes[1:], nodes[0]], strict=True):
                running = _run_agent(traffic, node)
                trials[f"{node.name} is not ready, or finishes no run"] = tasks.create_task(running)
                lack = f"{node.name} takes no events for a run that began at {owner.name}"
                trials[lack] = tasks.create_task(_publish(traffic, [owner, node]))
            await until("runs to move", lambda: all(moved() for moved in stalled.values()))
    except TimeoutError:
        lacks = [lack for lack, trial in trials.items() if trial.cancelled()]
        lacks += [lack for lack, moved in stalled.items() if not moved()]
        evidence = f"{PROMISED_SECONDS} s after the cause had gone, {'; '.join(lacks[:6])}"
        raise Violation(Damage.RECOVERY, evidence) from None
    return time.monotonic() - since


async def is_ready(traffic: Traffic, node: Node) -> bool | None:
    """Returns None if the node gives no answer."""
    if not node.in_rotation.is_set():
        return None
    answer = await traffic.balancer.ask_once(node, Request("GET", "/ready"))
    return answer.status == 200 if answer else None


async def _await_ready(traffic: Traffic, node: Node) -> None:
    while not await is_ready(traffic, node):
        node.require_alive()
        await asyncio.sleep(POLL_SECONDS)


async def _run_agent(traffic: Traffic, node: Node) -> None:
    while True:
        await _await_ready(traffic, node)
        trial = traffic.new_run(Kind.UPSTREAM, TRIAL_PACE, node)
        verdict = await asyncio.shield(traffic.driver.drive(trial))
        if verdict and verdict.status == "finished":
            return
        await asyncio.sleep(POLL_SECONDS)


async def _publish(traffic: Traffic, route: list[Node]) -> None:
    """Other publishers try one node after another, which would hide one that cannot forward."""
    await _await_ready(traffic, route[0])
    trial = traffic.new_run(Kind.EVENTS, TRIAL_PACE, route[0])
    trial.route = route
    await asyncio.shield(traffic.driver.drive(trial))


def _has_moved(run: Run, driving: asyncio.Task[Verdict | None]) -> Callable[[], bool]:
    """A run has moved once it has ended, or viewers have an event that it had not yet sent."""
    history = run.history
    goal = min(history.offered, len(history.shown) + ENOUGH_EVENTS)
    return lambda: len(history.shown) > goal or driving.done()
