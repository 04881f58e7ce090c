"""Faults of one hub on SQLite. Each ends a process, and the next one starts on what is left."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator
from pathlib import Path

from .balancer import Request
from .disk import FOR_GOOD, Disk, DiskFault
from .script import Pace
from .shift import Shift
from .traffic import Traffic
from .waiting import RETRY_SECONDS, deadline, until

PRODUCERS = 10
SHORT_RUNS = Pace(batches=30, batch_events=250, pause_seconds=0.002)
# Few of these begin or end, so the journal fills, and is flushed beside the commits.
LONG_RUNS = Pace(batches=600, batch_events=100, pause_seconds=0.002)
# How long a process may live, in three measures. Each spans a few checkpoints of the WAL.
LIFE_EVENTS = 30_000
LIFE_WRITES = 3_000
LIFE_SYNCS = 150
# The share of faults that come in the first hundredth of a life, which is mostly recovery.
EARLY_CHANCE = 0.15
# About as many writes as it takes to end the orphaned runs and make the first checkpoint.
RECOVERY_WRITES = 100


async def run_shift(shift: Shift, library: Path, pace: Pace, faults: int, events: int) -> None:
    """Goes on until it has made that many faults, and that many events were acknowledged."""
    async with _OneNode.open(shift, library, pace) as hub:
        kinds = {
            "kill -9": hub.kill,
            "full disk": hub.fill_disk,
            "failed sync": hub.fail_sync,
            "power loss": hub.cut_power,
        }
        for number in itertools.count():
            if number >= faults and hub.traffic.acknowledged >= events:
                break
            if number % len(kinds) == 0:
                order = hub.random.sample(list(kinds), len(kinds))
            kind = order[number % len(kinds)]
            shift.log.info("next fault: %s", kind)
            await kinds[kind]()
            shift.stats.faults[kind] += 1
        await hub.audit()


async def run_without_sync(shift: Shift, library: Path) -> None:
    """Cuts the power of a hub whose syncs do nothing, which the judge must find out."""
    async with _OneNode.open(shift, library, SHORT_RUNS) as hub:
        await hub.run_then_kill(LIFE_EVENTS // 10)
        await hub.run_then_kill(LIFE_EVENTS // 10, DiskFault("nosync", after=0))
        await hub.lose_power(survival=0)
        await hub.audit()


class _OneNode:
    def __init__(self, shift: Shift, disk: Disk, traffic: Traffic) -> None:
        self.traffic = traffic
        self.random = shift.random("faults")
        self._shift = shift
        self._disk = disk
        [self._node] = traffic.balancer.nodes

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, shift: Shift, library: Path, pace: Pace) -> AsyncIterator["_OneNode"]:
        disk = Disk(shift.directory, library)
        async with shift.traffic(1, "--data-dir", disk.cache) as traffic:
            traffic.start_producers(PRODUCERS, pace)
            yield cls(shift, disk, traffic)

    async def kill(self) -> None:
        """Kills the hub from outside at any moment, or from inside just before a write or sync."""
        if self.random.random() < 0.5:
            await self.run_then_kill(self._moment(LIFE_EVENTS))
        else:
            await self._run_until_fault(DiskFault("kill", self._moment(LIFE_WRITES)))
            await self._node.kill()

    async def cut_power(self) -> None:
        await self.kill()
        await self.lose_power(self.random.choice([0, 0, 0.5, 0.99]))

    async def fill_disk(self) -> None:
        await self._break_disk(DiskFault("full", self._moment(LIFE_WRITES), self._duration()))

    async def fail_sync(self) -> None:
        await self._break_disk(DiskFault("sync", self._moment(LIFE_SYNCS), self._duration()))

    async def run_then_kill(self, events: int, fault: DiskFault | None = None) -> None:
        """Runs a hub until it has acknowledged that many events, and kills it."""
        goal = self.traffic.acknowledged + events
        node = self._node
        await self._start(fault)
        await until("progress", lambda: self.traffic.acknowledged >= goal or not node.is_alive)
        await asyncio.sleep(self.random.uniform(0, 0.01))
        node.require_alive()
        await node.kill()

    async def lose_power(self, survival: float) -> None:
        self._shift.log.info("power loss, which spares %s of the unsynced sectors", survival)
        sectors = self._shift.random(f"sectors {self.random.random()}")
        await asyncio.to_thread(self._disk.lose_power, sectors, survival)

    async def audit(self) -> None:
        """Lets the runs end, and reads them all again from nothing but what was synced."""
        await self._serve()
        await self.traffic.drain()
        await self._node.kill()
        await self.lose_power(survival=0)
        await self._serve()
        await self.traffic.audit()

    async def _serve(self) -> None:
        node = self._node
        await self._start()
        await until("the hub to start", lambda: node.in_rotation.is_set() or not node.is_alive)
        node.require_alive()

    async def _start(self, fault: DiskFault | None = None) -> None:
        if fault is None:
            self._node.mark_stable()
        await self._node.start(self._disk.environment(fault))

    async def _run_until_fault(self, fault: DiskFault) -> None:
        node = self._node
        self._shift.log.info("%s", fault)
        await self._start(fault)
        await until(str(fault), lambda: node.has_met_disk_fault or not node.is_alive)
        if not node.has_met_disk_fault:
            node.require_alive()

    async def _break_disk(self, fault: DiskFault) -> None:
        """The hub must report the fault. Then it is stopped, killed, or loses power too."""
        node = self._node
        balancer = self.traffic.balancer
        await self._run_until_fault(fault)
        async with deadline(f"/health to fail after {fault}"):
            while node.is_alive:
                if node.in_rotation.is_set():
                    health = await balancer.ask_once(node, Request("GET", "/health"))
                    if health and health.status == 503:
                        break
                await asyncio.sleep(RETRY_SECONDS)
        ending = self.random.choice(["shut down", "kill", "power loss", "power loss in recovery"])
        self._shift.log.info("then: %s", ending)
        if ending == "shut down":
            node.shut_down()
            await until("the hub to exit", lambda: not node.is_alive)
        await node.kill()
        if ending == "power loss":
            await self.lose_power(survival=0)
        elif ending == "power loss in recovery":
            # The next process reads what the failed sync left in the cache, and may build on it.
            await self._run_until_fault(DiskFault("kill", self.random.randint(0, RECOVERY_WRITES)))
            await node.kill()
            await self.lose_power(survival=0.5)

    def _moment(self, life: int) -> int:
        is_early = self.random.random() < EARLY_CHANCE
        return self.random.randint(0, max(life // 100, 5) if is_early else life)

    def _duration(self) -> int:
        """Chooses how often the disk fails. Once is included, as a hub might wrongly carry on."""
        return self.random.choice([1, FOR_GOOD])
