"""Faults of three hubs on PostgreSQL.

Beside the general traffic, each fault has witnesses: a run of every kind that is made at the node
in question, and that talks for as long as the fault lasts.
"""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable

from .database import Database
from .fleet import Request
from .judge import Damage
from .node import Node
from .script import Kind, Pace, Run
from .shift import Shift
from .traffic import Traffic
from .waiting import patience, until

NODES, PRODUCERS = 3, 6
PACE = Pace(batches=30, batch_events=40, pause_seconds=0.1)
WITNESS_PACE = Pace(batches=1, batch_events=3, pause_seconds=0.2)
# A node that has been silent for about this long is declared dead.
LEASE_SECONDS = 8
# By then its attached runs must have ended.
PROMISED_SECONDS = 15


class _Cluster:
    def __init__(self, shift: Shift, database: Database, traffic: Traffic) -> None:
        self._shift, self._database, self._traffic = shift, database, traffic
        self._fleet, self._random = traffic.fleet, shift.random("faults")
        self._witnesses: list[Run] = []

    async def start(self) -> None:
        """All at once, on an empty database."""
        for node in self._fleet.nodes:
            await node.start()
        for node in self._fleet.nodes:
            await self._admit(node)

    async def suffer(self, kind: str) -> None:
        node = self._random.choice(self._fleet.nodes)
        self._witnesses = [await self._witness(run_kind, node) for run_kind in Kind]
        await asyncio.sleep(self._random.uniform(0, 0.5))
        self._shift.log.info("fault: %s; the witnesses are at %s", kind, node.name)
        await _MAKERS[kind](self, node)
        self._shift.log.info("the fault is over")
        for run in self._witnesses:
            run.is_held = False
        for run in self._witnesses:
            await run.is_over.wait()
        for node in self._fleet.nodes:
            node.require_alive()
        self._shift.tally.faults[kind] += 1

    async def kill_node(self, node: Node) -> None:
        """It may be back before its lease has run out, which must not keep its old runs open."""
        is_back_at_once, struck_at = self._random.random() < 0.3, time.monotonic()
        await node.kill()
        if is_back_at_once:
            await node.start()
        await self._expect_takeover(struck_at)
        if not is_back_at_once:
            await node.start()
        await self._admit(node)

    async def freeze_node(self, node: Node) -> None:
        """It wakes with its agents' events and some requests to write, and no right to."""
        struck_at = await self._freeze(node)
        await self._expect_takeover(struck_at)
        await self._thaw(node)

    async def pause_node(self, node: Node) -> None:
        """It wakes at about the time when the others give it up, so either may win."""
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
        await _progress(self._witnesses)
        for node in self._fleet.nodes:
            node.trouble()
        await self._database.fail_over()

    async def _stop_database_for(self, seconds: float) -> None:
        await self._database.stop(self._random.choice(["fast", "immediate"]))
        await asyncio.sleep(seconds)
        await self._database.start()
        await self._expect_resumption()

    async def _freeze(self, node: Node) -> float:
        node.trouble()
        node.signal(signal.SIGSTOP)
        struck_at = time.monotonic()
        # A load balancer takes a while to notice.
        await asyncio.sleep(0.2)
        node.in_rotation.clear()
        return struck_at

    async def _thaw(self, node: Node) -> None:
        self._shift.log.info("%s wakes", node.name)
        node.signal(signal.SIGCONT)
        node.in_rotation.set()
        await self._admit(node)

    async def _admit(self, node: Node) -> None:
        """Waits until the node is ready and has seen a run through. Then it has no more excuses."""
        await until(
            f"{node.name} to listen", lambda: node.in_rotation.is_set() or not node.is_alive
        )
        async with patience(f"{node.name} to join"):
            while True:
                node.require_alive()
                ready = await self._fleet.ask_once(node, Request("GET", "/ready"))
                if ready and ready.status == 200:
                    trial = self._traffic.new_run(Kind.UPSTREAM, WITNESS_PACE, node)
                    verdict = await self._traffic.play(trial)
                    if verdict and verdict.status == "finished":
                        return node.calm()
                await asyncio.sleep(0.1)

    async def _witness(self, kind: Kind, node: Node) -> Run:
        async with patience(f"a run of the kind {kind} to start at {node.name}"):
            while True:
                run = self._traffic.new_run(kind, WITNESS_PACE, node)
                run.is_held = True
                playing = self._traffic.play(run)
                if await _has_begun(run, playing.done):
                    return run
                run.is_held = False

    async def _expect_takeover(self, struck_at: float) -> None:
        for run in self._witnesses:
            if run.kind.is_attached:
                await self._expect_failure(run, struck_at + PROMISED_SECONDS)
        took = time.monotonic() - struck_at
        self._shift.tally.time("Longest until a lost node's attached runs had ended", took)
        await _progress([run for run in self._witnesses if not run.kind.is_attached])

    async def _expect_failure(self, run: Run, deadline: float) -> None:
        """Only a question that was asked after the deadline counts against the hub."""
        async with patience(f"run {run.name} to fail", Damage.ENDING):
            while True:
                is_late = time.monotonic() > deadline
                status = (await self._fleet.ask("GET", run.path)).expect(200, run.name)["status"]
                if status == "failed":
                    run.ledger.reported = status
                    return
                if is_late:
                    evidence = f"it is {status}, {PROMISED_SECONDS} s after its node was lost"
                    raise run.ledger.violation(Damage.ENDING, evidence)
                await asyncio.sleep(0.1)

    async def _expect_resumption(self) -> None:
        since = time.monotonic()
        await _progress(self._witnesses)
        took = time.monotonic() - since
        self._shift.tally.time("Longest until runs went on after a database fault", took)


async def _has_begun(run: Run, is_done: Callable[[], bool]) -> bool:
    await until(f"run {run.name} to begin", lambda: run.ledger.shown or is_done())
    return not is_done()


async def _progress(runs: list[Run]) -> None:
    """Waits until viewers have seen, of each run, something that it had not yet said."""
    goals = {run.ledger: run.ledger.offered for run in runs}
    await until(
        f"the runs {[run.name for run in runs]} to go on",
        lambda: all(len(ledger.shown) > goal for ledger, goal in goals.items()),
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
_MAKERS = FAULTS | {UNSAFE_FAILOVER: _Cluster.fail_over_unsafely}


async def run_shift(shift: Shift, kinds: list[str], producers: int = PRODUCERS) -> None:
    """Makes each of these faults once, in a random order. There is one standby to fail over to."""
    async with (
        Database.open() as database,
        shift.traffic(NODES, "--store", database.url) as traffic,
    ):
        cluster = _Cluster(shift, database, traffic)
        await cluster.start()
        traffic.flow(producers, PACE)
        for kind in shift.random("order").sample(kinds, len(kinds)):
            await cluster.suffer(kind)
        await traffic.settle()
        await traffic.audit()
