"""Faults of three hubs on PostgreSQL, which each of them reaches through a relay of its own.

Beside the general traffic, each fault has *probes*: one run of every kind, which starts at the node
in question and keeps sending events for as long as the fault lasts. A fault returns the moment at
which its cause went away.
"""

import asyncio
import contextlib
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from .database import Database, url_through
from .judge import Damage
from .node import Node
from .recovery import PROMISED_SECONDS, await_service
from .relay import Connection, Direction, Relay
from .script import Kind, Pace, Run
from .shift import Shift
from .traffic import Load, Traffic
from .waiting import deadline, until

NODES = 3
LOAD = Load(6, Pace(batches=30, batch_events=40, pause_seconds=0.1), thinking_seconds=0.6)
# Several clusters of a debug build share two cores with this.
LIGHT = Load(2, Pace(batches=15, batch_events=40, pause_seconds=0.3), thinking_seconds=2)
PROBE_PACE = Pace(batches=1, batch_events=3, pause_seconds=0.5)
# A node that has been silent for about this long is declared dead.
LEASE_SECONDS = 8
# How long a load balancer takes to notice that a node is not ready.
NOTICE_SECONDS = 0.2


async def run_shift(shift: Shift, kinds: list[str], load: Load | None) -> None:
    """Makes each of these faults once, in a random order. There is one standby to fail over to."""
    async with contextlib.AsyncExitStack() as stack:
        database = await stack.enter_async_context(Database.open())
        relays = [await stack.enter_async_context(Relay.open(database.ports)) for _ in range(NODES)]
        stores = (["--store", url_through(relay.ports)] for relay in relays)
        traffic = await stack.enter_async_context(shift.traffic(*stores))
        cluster = _Cluster(shift, database, relays, traffic)
        await cluster.start()
        if load:
            traffic.start(load)
        for kind in shift.random("order").sample(kinds, len(kinds)):
            await cluster.inject(kind)
        await traffic.drain()
        await traffic.audit()


class _Cluster:
    def __init__(
        self, shift: Shift, database: Database, relays: list[Relay], traffic: Traffic
    ) -> None:
        self._shift = shift
        self._database = database
        self._traffic = traffic
        self._balancer = traffic.balancer
        self._nodes = traffic.balancer.nodes
        self._relays = dict(zip(self._nodes, relays, strict=True))
        self._random = shift.random("faults")
        self._probes: list[Run] = []
        self._kind = ""

    async def start(self) -> None:
        """Starts all nodes at once, on an empty database."""
        for node in self._nodes:
            await node.start()
        await until(
            "the nodes to listen",
            lambda: all(node.in_rotation.is_set() or not node.is_alive for node in self._nodes),
        )
        await await_service(self._traffic, time.monotonic())
        self._mark_stable()

    async def inject(self, kind: str) -> None:
        node = self._random.choice(self._nodes)
        self._kind = kind
        await self._start_probes(node)
        await asyncio.sleep(self._random.uniform(0, 0.5))
        self._shift.log.info("fault: %s; the probes are at %s", kind, node.name)
        await self._expect_service(await _INJECTORS[kind](self, node))
        self._mark_stable()
        self._shift.log.info("the fault is over")
        for relay in self._relays.values():
            relay.close_silent()
        await self._end_probes()
        self._shift.stats.faults[kind] += 1

    async def kill_node(self, node: Node) -> float:
        """The node may be back before its lease has run out. Its old runs must end all the same."""
        killed_at = time.monotonic()
        await node.kill()
        if self._random.random() < 0.3:
            await self._restart_within_lease(node, killed_at)
        else:
            await self._expect_takeover(killed_at)
            await node.start()
        return time.monotonic()

    async def freeze_node(self, node: Node) -> float:
        """The node wakes with events and requests that it no longer has the right to write."""
        async with self._frozen(node) as frozen_at:
            await self._expect_takeover(frozen_at)
        return time.monotonic()

    async def pause_node(self, node: Node) -> float:
        """The node wakes at about the time when the others expel it, so either may win."""
        async with self._frozen(node):
            await asyncio.sleep(self._random.uniform(LEASE_SECONDS - 3, LEASE_SECONDS + 1))
        return time.monotonic()

    async def restart_each_node(self, first: Node) -> float:
        """No run may fail, and no node but the one that is draining may refuse a request."""
        self._balancer.expects_no_refusals = True
        for node in [first, *self._others(first)]:
            if node != first:
                await self._expect_service(time.monotonic())
                self._mark_stable()
                await self._start_probes(node)
            await self._drain(node)
            await node.start()
        await self._expect_service(time.monotonic())
        self._balancer.expects_no_refusals = False
        return time.monotonic()

    async def cut_listeners(self, _: Node) -> float:
        await self._database.await_listeners(NODES)
        await self._database.cut_listeners(self._random.uniform(0.5, 3))
        await self._expect_service(time.monotonic())
        await self._database.await_listeners(NODES)
        return time.monotonic()

    async def restart_database(self, _: Node) -> float:
        await self._stop_database()
        await self._database.start()
        return time.monotonic()

    async def outlast_leases(self, _: Node) -> float:
        """Every lease runs out, and yet no node has died."""
        await self._stop_database()
        await asyncio.sleep(LEASE_SECONDS + self._random.uniform(2, 4))
        await self._database.start()
        return time.monotonic()

    async def fail_over(self, _: Node) -> float:
        """The standby goes first, so the primary dies with commits that only it has."""
        await self._database.stop_standby()
        await asyncio.sleep(self._random.uniform(0.2, 1))
        await self._database.fail_over()
        return time.monotonic()

    async def fail_over_unsafely(self, _: Node) -> float:
        """Nodes that find their commits gone may drop their viewers; the loss is what must show."""
        await self._database.stop_standby()
        await self._database.set_synchronous(False)
        await _progress(self._probes)
        for node in self._nodes:
            node.mark_disrupted()
        await self._database.fail_over()
        return time.monotonic()

    async def silence_one_connection(self, node: Node) -> float:
        """It is one that is in use, since an idle one might never be missed."""
        connections = self._relays[node].connections
        recent = max(connection.used_at for connection in connections) - 0.2
        busy = [connection for connection in connections if connection.used_at >= recent]
        return await self._silence([self._random.choice(busy)])

    async def silence_all_connections(self, node: Node) -> float:
        return await self._silence(self._relays[node].connections)

    async def partition_briefly(self, node: Node, direction: Direction) -> float:
        self._relays[node].block(direction)
        await asyncio.sleep(self._random.uniform(0.5, 3))
        self._relays[node].mend()
        return time.monotonic()

    async def partition_past_lease(self, node: Node, direction: Direction) -> float:
        """What the node sent meanwhile may reach the database after it has been expelled."""
        async with self._cut_off(node, direction) as cut_at:
            await self._expect_takeover(cut_at)
        return time.monotonic()

    async def delay(self, node: Node) -> float:
        self._relays[node].delay_seconds = self._random.uniform(0.02, 0.25)
        await asyncio.sleep(self._random.uniform(2, 4))
        self._relays[node].mend()
        return time.monotonic()

    async def kill_node_without_database(self, node: Node) -> float:
        """The node starts again as soon as the database does, with its old lease still there."""
        await self._stop_database()
        await node.kill()
        await self._database.start()
        await self._restart_within_lease(node, time.monotonic())
        return time.monotonic()

    async def lose_two_nodes(self, node: Node) -> float:
        """One is killed and one is cut off, so the third has to take over from both."""
        other = self._random.choice(self._others(node))
        await other.kill()
        async with self._cut_off(node, self._random.choice(list(Direction))) as cut_at:
            await self._expect_takeover(cut_at)
        await other.start()
        return time.monotonic()

    async def restart_database_in_partition(self, node: Node) -> float:
        """The node does not learn that its connections have ended until the partition does."""
        async with self._cut_off(node, Direction.FROM_DATABASE):
            await self.restart_database(node)
            await asyncio.sleep(self._random.uniform(0, LEASE_SECONDS + 2))
        return time.monotonic()

    async def fail_over_past_frozen_node(self, node: Node) -> float:
        """The node wakes to another primary, on which it has been expelled."""
        async with self._frozen(node):
            await self._expect_takeover(await self.fail_over(node))
        return time.monotonic()

    def _others(self, node: Node) -> list[Node]:
        return [other for other in self._nodes if other != node]

    def _mark_stable(self) -> None:
        for node in self._nodes:
            node.mark_stable()

    async def _stop_database(self) -> None:
        await self._database.stop(self._random.choice(["fast", "immediate"]))

    async def _restart_within_lease(self, node: Node, since: float) -> None:
        """The wait for its old lease to run out counts toward the time until service is back."""
        await node.start()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._expect_takeover(since))
            tasks.create_task(self._expect_service(since))

    async def _silence(self, connections: list[Connection]) -> float:
        """New connections work, so the time runs from the start.

        Service is checked once more when a lease has passed, as some harm takes that long to show.
        """
        silenced_at = time.monotonic()
        for connection in connections:
            connection.is_silent = True
        await self._expect_service(silenced_at)
        await asyncio.sleep(silenced_at + LEASE_SECONDS + 1 - time.monotonic())
        return time.monotonic()

    @contextlib.asynccontextmanager
    async def _frozen(self, node: Node) -> AsyncIterator[float]:
        node.signal(signal.SIGSTOP)
        async with self._out_of_rotation(node) as frozen_at:
            yield frozen_at
            node.signal(signal.SIGCONT)

    @contextlib.asynccontextmanager
    async def _cut_off(self, node: Node, direction: Direction) -> AsyncIterator[float]:
        """Half of the connections never hear from the other end again, as a reset is sent once."""
        relay = self._relays[node]
        relay.block(direction)
        async with self._out_of_rotation(node) as cut_at:
            yield cut_at
            for connection in relay.connections:
                connection.is_silent = self._random.random() < 0.5
            relay.mend()

    @contextlib.asynccontextmanager
    async def _out_of_rotation(self, node: Node) -> AsyncIterator[float]:
        node.mark_disrupted()
        lost_at = time.monotonic()
        await asyncio.sleep(NOTICE_SECONDS)
        node.in_rotation.clear()
        yield lost_at
        self._shift.log.info("%s is back", node.name)
        node.in_rotation.set()

    async def _drain(self, node: Node) -> None:
        """Meanwhile a user writes to one of the node's live threads, through another node."""
        conversation = self._traffic.new_conversation()
        async with conversation.talking_over(node, then_at=self._random.choice(self._others(node))):
            self._shift.log.info("%s gets SIGTERM", node.name)
            node.mark_disrupted(may_lose_runs=False)
            node.signal(signal.SIGTERM)
            await asyncio.sleep(NOTICE_SECONDS)
            node.in_rotation.clear()
        await _progress(self._probes)
        # The node waits for its agents, and for the streams that it serves.
        await self._end_probes()
        await until(f"{node.name} to exit", lambda: not node.is_alive)

    async def _start_probes(self, node: Node) -> None:
        self._probes = await asyncio.gather(*(self._start_probe(kind, node) for kind in Kind))

    async def _start_probe(self, kind: Kind, node: Node) -> Run:
        async with deadline(f"a run of the kind {kind} to start at {node.name}"):
            while True:
                run = self._traffic.new_run(kind, PROBE_PACE, node)
                run.is_held = True
                driving = self._traffic.driver.drive(run)
                if await _has_begun(run, driving.done):
                    return run
                run.is_held = False

    async def _end_probes(self) -> None:
        for run in self._probes:
            run.is_held = False
        for run in self._probes:
            await run.is_over.wait()

    async def _expect_service(self, since: float) -> None:
        self._shift.stats.time_recovery(self._kind, await await_service(self._traffic, since))

    async def _expect_takeover(self, lost_at: float) -> None:
        for run in self._probes:
            if run.kind.is_attached:
                await self._expect_failure(run, lost_at + PROMISED_SECONDS)
        took = time.monotonic() - lost_at
        self._shift.stats.time("Longest until a lost node's attached runs had ended", took)
        await _progress([run for run in self._probes if not run.kind.is_attached])

    async def _expect_failure(self, run: Run, due: float) -> None:
        """Only a question that was asked after the time `due` counts against the hub."""
        async with deadline(f"run {run.name} to fail", Damage.ENDING):
            while True:
                is_late = time.monotonic() > due
                answer = await self._balancer.ask("GET", run.address.path, run.address.tenant)
                status = answer.expect(200, run.name)["status"]
                if status == "failed":
                    run.history.reported = status
                    return
                if is_late:
                    evidence = f"it is {status}, {PROMISED_SECONDS} s after its node was lost"
                    raise run.history.violation(Damage.ENDING, evidence)
                await asyncio.sleep(0.1)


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


_Faults = dict[str, Callable[[_Cluster, Node], Awaitable[float]]]
FAULTS: _Faults = {
    "node killed": _Cluster.kill_node,
    "node frozen past its lease": _Cluster.freeze_node,
    "node frozen for about its lease": _Cluster.pause_node,
    "rolling restart": _Cluster.restart_each_node,
    "listeners cut": _Cluster.cut_listeners,
    "database restarted": _Cluster.restart_database,
    "database away past the leases": _Cluster.outlast_leases,
    "failover": _Cluster.fail_over,
    "one connection silent": _Cluster.silence_one_connection,
    "all connections silent": _Cluster.silence_all_connections,
    **{
        f"{length} partition {direction}": partial(partition, direction=direction)
        for length, partition in (
            ("short", _Cluster.partition_briefly),
            ("long", _Cluster.partition_past_lease),
        )
        for direction in Direction
    },
    "delay": _Cluster.delay,
    "node killed while the database is away": _Cluster.kill_node_without_database,
    "one node killed and one cut off": _Cluster.lose_two_nodes,
    "database restarted in a partition": _Cluster.restart_database_in_partition,
    "failover while a node is frozen": _Cluster.fail_over_past_frozen_node,
}
# The control, which loses acknowledged events.
UNSAFE_FAILOVER = "failover to an asynchronous standby"
_INJECTORS = FAULTS | {UNSAFE_FAILOVER: _Cluster.fail_over_unsafely}
