"""Faults of three hubs on PostgreSQL.

Beside the general traffic, each fault has *probes*: one run of every kind, which starts at the node
in question and keeps sending events for as long as the fault lasts.
"""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable

from .balancer import Request
from .database import Database
from .judge import Damage
from .node import Node
from .script import Kind, Pace, Run
from .shift import Shift
from .traffic import Traffic
from .waiting import deadline, until

NODES = 3
PRODUCERS = 6
PACE = Pace(batches=30, batch_events=40, pause_seconds=0.1)
PROBE_PACE = Pace(batches=1, batch_events=3, pause_seconds=0.2)
# A node that has been silent for about this long is declared dead.
LEASE_SECONDS = 8
# A lost node's attached runs must have ended within this time.
PROMISED_SECONDS = 15


class _Cluster:
    def __init__(self, shift: Shift, database: Database, traffic: Traffic) -> None:
        self._shift = shift
        self._database = database
        self._traffic = traffic
        self._balancer = traffic.balancer
        self._random = shift.random("faults")
        self._probes: list[Run] = []

    async def start(self) -> None:
        """Starts all nodes at once, on an empty database."""
        for node in self._balancer.nodes:
            await node.start()
        for node in self._balancer.nodes:
            await self._await_ready(node)

    async def inject(self, kind: str) -> None:
        node = self._random.choice(self._balancer.nodes)
        self._probes = [await self._start_probe(run_kind, node) for run_kind in Kind]
        await asyncio.sleep(self._random.uniform(0, 0.5))
        self._shift.log.info("fault: %s; the probes are at %s", kind, node.name)
        await _INJECTORS[kind](self, node)
        self._shift.log.info("the fault is over")
        for run in self._probes:
            run.is_held = False
        for run in self._probes:
            await run.is_over.wait()
        for node in self._balancer.nodes:
            node.require_alive()
        self._shift.stats.faults[kind] += 1

    async def kill_node(self, node: Node) -> None:
        """The node may be back before its lease has run out. Its old runs must end all the same."""
        is_back_at_once = self._random.random() < 0.3
        injected_at = time.monotonic()
        await node.kill()
        if is_back_at_once:
            await node.start()
        await self._expect_takeover(injected_at)
        if not is_back_at_once:
            await node.start()
        await self._await_ready(node)

    async def freeze_node(self, node: Node) -> None:
        """The node wakes with events and requests that it no longer has the right to write."""
        injected_at = await self._freeze(node)
        await self._expect_takeover(injected_at)
        await self._thaw(node)

    async def pause_node(self, node: Node) -> None:
        """The node wakes at about the time when the others expel it, so either may win."""
        await self._freeze(node)
        await asyncio.sleep(self._random.uniform(LEASE_SECONDS - 3, LEASE_SECONDS + 1))
        await self._thaw(node)

    async def cut_listeners(self, _: Node) -> None:
        await self._database.await_listeners(NODES)
        await self._database.cut_listeners(self._random.uniform(0.5, 3))
        await self._expect_resumption()
        await self._database.await_listeners(NODES)

    async def restart_database(self, _: Node) -> None:
        await self._stop_database_for(0)

    async def outlast_leases(self, _: Node) -> None:
        """Every lease runs out, and yet no node has died."""
        await self._stop_database_for(LEASE_SECONDS + self._random.uniform(2, 4))

    async def fail_over(self, _: Node) -> None:
        """The standby goes first, so the primary dies with commits that only it has."""
        await self._database.stop_standby()
        await asyncio.sleep(self._random.uniform(0.2, 1))
        await self._database.fail_over()
        await self._expect_resumption()

    async def fail_over_unsafely(self, _: Node) -> None:
        """Nodes that find their commits gone may drop their viewers; the loss is what must show."""
        await self._database.stop_standby()
        await self._database.set_synchronous(False)
        await _progress(self._probes)
        for node in self._balancer.nodes:
            node.mark_disrupted()
        await self._database.fail_over()

    async def _stop_database_for(self, seconds: float) -> None:
        await self._database.stop(self._random.choice(["fast", "immediate"]))
        await asyncio.sleep(seconds)
        await self._database.start()
        await self._expect_resumption()

    async def _freeze(self, node: Node) -> float:
        node.mark_disrupted()
        node.signal(signal.SIGSTOP)
        injected_at = time.monotonic()
        # A load balancer takes a while to notice.
        await asyncio.sleep(0.2)
        node.in_rotation.clear()
        return injected_at

    async def _thaw(self, node: Node) -> None:
        self._shift.log.info("%s wakes", node.name)
        node.signal(signal.SIGCONT)
        node.in_rotation.set()
        await self._await_ready(node)

    async def _await_ready(self, node: Node) -> None:
        """Waits until the node is ready and has seen a run through. Then it counts as stable."""
        await until(
            f"{node.name} to listen", lambda: node.in_rotation.is_set() or not node.is_alive
        )
        async with deadline(f"{node.name} to join"):
            while True:
                node.require_alive()
                ready = await self._balancer.ask_once(node, Request("GET", "/ready"))
                if ready and ready.status == 200:
                    trial = self._traffic.new_run(Kind.UPSTREAM, PROBE_PACE, node)
                    verdict = await self._traffic.drive(trial)
                    if verdict and verdict.status == "finished":
                        return node.mark_stable()
                await asyncio.sleep(0.1)

    async def _start_probe(self, kind: Kind, node: Node) -> Run:
        async with deadline(f"a run of the kind {kind} to start at {node.name}"):
            while True:
                run = self._traffic.new_run(kind, PROBE_PACE, node)
                run.is_held = True
                driving = self._traffic.drive(run)
                if await _has_begun(run, driving.done):
                    return run
                run.is_held = False

    async def _expect_takeover(self, injected_at: float) -> None:
        for run in self._probes:
            if run.kind.is_attached:
                await self._expect_failure(run, injected_at + PROMISED_SECONDS)
        took = time.monotonic() - injected_at
        self._shift.stats.time("Longest until a lost node's attached runs had ended", took)
        await _progress([run for run in self._probes if not run.kind.is_attached])

    async def _expect_failure(self, run: Run, due: float) -> None:
        """Only a question that was asked after the time `due` counts against the hub."""
        async with deadline(f"run {run.name} to fail", Damage.ENDING):
            while True:
                is_late = time.monotonic() > due
                status = (await self._balancer.ask("GET", run.path)).expect(200, run.name)["status"]
                if status == "failed":
                    run.history.reported = status
                    return
                if is_late:
                    evidence = f"it is {status}, {PROMISED_SECONDS} s after its node was lost"
                    raise run.history.violation(Damage.ENDING, evidence)
                await asyncio.sleep(0.1)

    async def _expect_resumption(self) -> None:
        since = time.monotonic()
        await _progress(self._probes)
        took = time.monotonic() - since
        self._shift.stats.time("Longest until runs went on after a database fault", took)


async def _has_begun(run: Run, is_done: Callable[[], bool]) -> bool:
    await until(f"run {run.name} to begin", lambda: run.history.shown or is_done())
    return not is_done()


async def _progress(runs: list[Run]) -> None:
    """Waits until viewers have seen, of each run, an event that it had not yet sent."""
    goals = {run.history: run.history.offered for run in runs}
    await until(
        f"the runs {[run.name for run in runs]} to go on",
        lambda: all(len(history.shown) > goal for history, goal in goals.items()),
    )


NODE_FAULTS: dict[str, Callable[[_Cluster, Node], Awaitable[None]]] = {
    "node killed": _Cluster.kill_node,
    "node frozen past its lease": _Cluster.freeze_node,
    "node frozen for about its lease": _Cluster.pause_node,
}
DATABASE_FAULTS: dict[str, Callable[[_Cluster, Node], Awaitable[None]]] = {
    "listeners cut": _Cluster.cut_listeners,
    "database restarted": _Cluster.restart_database,
    "database away past the leases": _Cluster.outlast_leases,
    "failover": _Cluster.fail_over,
}
FAULTS = NODE_FAULTS | DATABASE_FAULTS
# The control, which loses acknowledged events.
UNSAFE_FAILOVER = "failover to an asynchronous standby"
_INJECTORS = FAULTS | {UNSAFE_FAILOVER: _Cluster.fail_over_unsafely}


async def run_shift(shift: Shift, kinds: list[str], producers: int = PRODUCERS) -> None:
    """Makes each of these faults once, in a random order. There is one standby to fail over to."""
    async with (
        Database.open() as database,
        shift.traffic(NODES, "--store", database.url) as traffic,
    ):
        cluster = _Cluster(shift, database, traffic)
        await cluster.start()
        traffic.start_producers(producers, PACE)
        for kind in shift.random("order").sample(kinds, len(kinds)):
            await cluster.inject(kind)
        await traffic.drain()
        await traffic.audit()
