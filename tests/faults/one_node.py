"""Faults of one hub on SQLite.

Some end its process, and the next one starts on what is left. From the others the same process must
recover by itself. Each returns at the moment when its cause has gone.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from . import outsider
from .disk import FOR_GOOD, Disk, DiskFault
from .judge import Damage
from .node import DESCRIPTORS
from .recovery import PROMISED_SECONDS, await_service, is_ready
from .script import Kind, Pace
from .shift import Shift
from .traffic import Load, Traffic
from .waiting import RETRY_SECONDS, deadline, until

SHORT_RUNS = Load(10, Pace(batches=30, batch_events=250, pause_seconds=0.002), 0.2)
# Few of these begin or end, so the journal fills, and is flushed beside the commits.
LONG_RUNS = Load(10, Pace(batches=600, batch_events=100, pause_seconds=0.002), 2)
# For faults that are mostly waited out.
LIGHT = Load(4, Pace(batches=30, batch_events=40, pause_seconds=0.1), 0.3)
BULKY = Pace(batches=1, batch_events=1, pause_seconds=0, noise_bytes=400_000)
# The most that comes before a fault, in three measures. Each spans a few checkpoints of the WAL.
LIFE_EVENTS = 30_000
LIFE_WRITES = 3_000
LIFE_SYNCS = 150
# The share of restarts that meet a fault of their own.
EARLY_CHANCE = 0.15
# About as many calls as it takes to end the orphaned runs and make the first checkpoint.
RECOVERY_WRITES = 100
RECOVERY_SYNCS = 8
# For this long a hub tries a write again, and no run fails.
PATIENCE_SECONDS = 10
# Fewer than a hub has open when it is idle, and more than the simulated disk keeps for itself.
FEW_DESCRIPTORS = 32
IDLE_CONNECTIONS = 1_100


@dataclass(frozen=True)
class Work:
    """A shift makes each kind of fault `times` times, and more until it has had `events` events."""

    load: Load
    # The share of a full life that may pass before a fault.
    life: float
    times: int = 1
    events: int = 0


async def run_shift(shift: Shift, kinds: list[str], work: Work) -> None:
    async with _OneNode.open(shift, work) as hub:
        order = shift.random("order")
        for _ in range(work.times):
            for kind in order.sample(kinds, len(kinds)):
                await hub.inject(kind)
        while hub.traffic.driver.acknowledged < work.events:
            await hub.inject(order.choice(kinds))
        await hub.audit()


async def run_without_sync(shift: Shift, _: list[str], load: Load) -> None:
    """Cuts the power of a hub whose syncs do nothing, which the judge must find out."""
    async with _OneNode.open(shift, Work(load, life=0)) as hub:
        await hub.stop_syncing()
        await hub.audit()


class _OneNode:
    def __init__(self, shift: Shift, disk: Disk, traffic: Traffic, life: float) -> None:
        self.traffic = traffic
        self._random = shift.random("faults")
        self._shift = shift
        self._disk = disk
        self._life = life
        [self._node] = traffic.balancer.nodes
        self._kind = ""

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, shift: Shift, work: Work) -> AsyncIterator["_OneNode"]:
        disk = Disk(shift.directory, shift.disk_library)
        async with shift.traffic(["--data-dir", disk.cache]) as traffic:
            hub = cls(shift, disk, traffic, work.life)
            await hub._serve()
            traffic.start(work.load)
            yield hub

    async def inject(self, kind: str) -> None:
        self._shift.log.info("next fault: %s", kind)
        self._kind = kind
        await FAULTS[kind](self)
        await self._expect_service()
        self._shift.stats.faults[kind] += 1

    async def audit(self) -> None:
        """Lets the runs end, and reads them all again from nothing but what was synced."""
        await self.traffic.drain()
        await self._lose_power(survival=0)
        await self._serve()
        await self.traffic.audit()

    async def stop_syncing(self) -> None:
        await self._await_events(10)
        self._disk.plan(DiskFault("nosync", after=0))
        await self._await_events(100)

    async def kill(self) -> None:
        await self._crash()
        await self._restart()

    async def cut_power(self) -> None:
        await self._crash()
        await self._lose_power()
        await self._restart()

    async def fill_disk_and_restart(self) -> None:
        self._node.mark_disrupted()
        await self._strike("full", self._moment(LIFE_WRITES), self._times())
        await self._end_broken_hub()

    async def fail_sync_and_restart(self) -> None:
        times = self._times()
        await self._fail_sync(times)
        if times == FOR_GOOD:
            await self._await_unready()
        await self._end_broken_hub()

    async def fill_disk_briefly(self) -> None:
        await self._fill_disk_during(self._a_moment)

    async def fill_disk_for_seconds(self) -> None:
        await self._fill_disk_during(self._some_seconds)

    async def fill_disk_for_long(self) -> None:
        await self._fill_disk_during(self._outlast_patience)

    async def lock_briefly(self) -> None:
        await self._lock_during(self._a_moment)

    async def lock_for_seconds(self) -> None:
        await self._lock_during(self._some_seconds)

    async def lock_for_long(self) -> None:
        await self._lock_during(self._outlast_patience)

    async def fail_sync(self) -> None:
        times = self._times()
        await self._fail_sync(times)
        if times == FOR_GOOD:
            await self._await_unready()
            await self._a_moment()
        self._disk.mend()

    async def lower_descriptor_limit(self) -> None:
        write_much = await self._prepare_for_shortage()
        self._node.limit_descriptors(FEW_DESCRIPTORS)
        write_much()
        await asyncio.sleep(self._random.uniform(0.3, 0.8))
        self._node.limit_descriptors(DESCRIPTORS)

    async def open_idle_connections(self) -> None:
        write_much = await self._prepare_for_shortage()
        with outsider.idle_connections(self._node.url, IDLE_CONNECTIONS):
            await asyncio.sleep(0.5)
            write_much()
            await asyncio.sleep(self._random.uniform(1, 3))

    async def cut_power_after_recovery(self) -> None:
        """The hub may have built on bytes that the failed sync left in the cache alone."""
        await self._fail_sync(times=1)
        await self._expect_service()
        await self._lose_power(survival=0)
        await self._restart()

    async def cut_power_in_recovery(self) -> None:
        await self._fail_sync(times=1)
        await self._strike_recovery("kill")
        await self._lose_power()
        await self._restart()

    async def fail_again_in_recovery(self) -> None:
        await self._fail_sync(times=1)
        await self._strike_recovery(self._random.choice(["full", "sync"]))
        await self._a_moment()
        self._disk.mend()

    async def recover_without_descriptors(self) -> None:
        await self._fail_sync(FOR_GOOD)
        self._node.limit_descriptors(FEW_DESCRIPTORS)
        self._disk.mend()
        await asyncio.sleep(self._random.uniform(0.3, 1))
        self._node.limit_descriptors(DESCRIPTORS)

    async def _expect_service(self) -> None:
        self._shift.log.info("the cause has gone")
        took = await await_service(self.traffic, time.monotonic())
        self._node.mark_stable()
        self._shift.stats.time_recovery(self._kind, took)

    async def _crash(self) -> None:
        """Kills the hub from outside at any moment, or from inside just before a write or sync."""
        if self._random.random() < 0.5:
            await self._await_events(self._moment(LIFE_EVENTS))
            await asyncio.sleep(self._random.uniform(0, 0.01))
            self._node.require_alive()
        else:
            self._node.mark_disrupted()
            await self._strike("kill", self._moment(LIFE_WRITES))
        await self._node.kill()

    async def _end_broken_hub(self) -> None:
        """The hub is stopped, killed, or loses power too, before it has had time to recover."""
        node = self._node
        await asyncio.sleep(self._random.uniform(0, 0.1))
        ending = self._random.choice(["shut down", "kill", "power loss", "power loss in recovery"])
        self._shift.log.info("then: %s", ending)
        if ending == "shut down":
            node.shut_down()
            await asyncio.sleep(self._random.uniform(0, 0.1))
            self._disk.mend()
            await until("the hub to exit", lambda: not node.is_alive)
        await node.kill()
        if ending == "power loss":
            await self._lose_power(survival=0)
        elif ending == "power loss in recovery":
            # The next process reads what the failed sync left in the cache, and may build on it.
            await self._start_and_strike("kill")
            await self._lose_power(survival=0.5)
        await self._restart()

    async def _restart(self) -> None:
        while self._random.random() < EARLY_CHANCE:
            await self._start_and_strike(self._random.choice(["kill", "full", "sync"]))
            if self._random.random() < 0.5:
                await self._lose_power()
        await self._start()

    async def _start(self) -> None:
        self._disk.mend()
        self._node.mark_stable()
        await self._node.start(self._disk.environment())

    async def _serve(self) -> None:
        node = self._node
        await self._start()
        await until("the hub to start", lambda: node.in_rotation.is_set() or not node.is_alive)
        node.require_alive()

    async def _start_and_strike(self, kind: Literal["kill", "full", "sync"]) -> None:
        met = self._plan(DiskFault(kind, self._moment_of_recovery(kind), self._times()))
        await self._node.start(self._disk.environment())
        await self._await_strike(met)
        await asyncio.sleep(self._random.uniform(0, 0.05))
        await self._node.kill()

    async def _strike_recovery(self, kind: Literal["kill", "full", "sync"]) -> None:
        async with deadline("the hub to write again", Damage.RECOVERY, PROMISED_SECONDS):
            await self._strike(kind, self._moment_of_recovery(kind), self._times())

    async def _fail_sync(self, times: int) -> None:
        self._node.mark_disrupted()
        await self._strike("sync", self._moment(LIFE_SYNCS), times)

    async def _strike(
        self, kind: Literal["kill", "full", "sync"], after: int, times: int = FOR_GOOD
    ) -> None:
        await self._await_strike(self._plan(DiskFault(kind, after, times)))

    def _plan(self, fault: DiskFault) -> Callable[[], bool]:
        """Returns a test of whether the hub has met the fault."""
        self._shift.log.info("%s", fault)
        before = self._node.disk_faults_met
        self._disk.plan(fault)
        return lambda: self._node.disk_faults_met > before

    async def _await_strike(self, is_met: Callable[[], bool]) -> None:
        await until("the disk's fault", lambda: is_met() or not self._node.is_alive)
        if not is_met():
            self._node.require_alive()

    async def _fill_disk_during(self, wait: Callable[[], Awaitable[None]]) -> None:
        await self._strike("full", self._moment(LIFE_WRITES))
        await wait()
        self._disk.mend()

    async def _lock_during(self, wait: Callable[[], Awaitable[None]]) -> None:
        await self._await_events(self._moment(LIFE_EVENTS))
        async with outsider.write_lock(self._disk.cache / "runbus.db"):
            self._shift.log.info("the database is locked")
            await wait()

    async def _prepare_for_shortage(self) -> Callable[[], None]:
        """Returns a function that starts writes for which SQLite would like a temporary file."""
        traffic = self.traffic
        old, new = (traffic.new_run(Kind.EVENTS, BULKY, self._node) for _ in range(2))
        await self._await_events(self._moment(LIFE_EVENTS))
        await traffic.driver.drive(old)
        # These connections stay open, for requests to use while the hub can accept none.
        await asyncio.gather(*(is_ready(traffic, self._node) for _ in range(30)))
        # Without descriptors a hub can reach no upstream, and start no program.
        self._node.mark_disrupted()

        def write_much() -> None:
            traffic.start_deleting(old)
            traffic.driver.drive(new)

        return write_much

    async def _lose_power(self, survival: float | None = None) -> None:
        if survival is None:
            survival = self._random.choice([0, 0, 0.5, 0.99])
        await self._node.kill()
        self._shift.log.info("power loss, which spares %s of the unsynced sectors", survival)
        sectors = self._shift.random(f"sectors {self._random.random()}")
        await asyncio.to_thread(self._disk.lose_power, sectors, survival)

    async def _await_events(self, count: int) -> None:
        driver = self.traffic.driver
        goal = driver.acknowledged + count
        await until("progress", lambda: driver.acknowledged >= goal or not self._node.is_alive)

    async def _await_unready(self) -> None:
        async with deadline("/ready to fail", seconds=PROMISED_SECONDS):
            while await is_ready(self.traffic, self._node) is not False:
                self._node.require_alive()
                await asyncio.sleep(RETRY_SECONDS)

    async def _a_moment(self) -> None:
        await asyncio.sleep(self._random.uniform(0.02, 0.5))

    async def _some_seconds(self) -> None:
        """This is past SQLite's usual wait for a lock, and well within the hub's patience."""
        await asyncio.sleep(self._random.uniform(6, 7))

    async def _outlast_patience(self) -> None:
        self._node.mark_disrupted()
        await asyncio.sleep(PATIENCE_SECONDS)
        await self._await_unready()
        await asyncio.sleep(self._random.uniform(0, 2))

    def _moment(self, life: int) -> int:
        return self._random.randint(0, round(life * self._life))

    def _moment_of_recovery(self, kind: str) -> int:
        return self._random.randint(0, RECOVERY_SYNCS if kind == "sync" else RECOVERY_WRITES)

    def _times(self) -> int:
        """Chooses how often the disk fails. Once is included, as a hub might wrongly carry on."""
        return self._random.choice([1, FOR_GOOD])


_Faults = dict[str, Callable[[_OneNode], Awaitable[None]]]
QUICK_FAULTS: _Faults = {
    "kill -9": _OneNode.kill,
    "power loss": _OneNode.cut_power,
    "full disk, then a restart": _OneNode.fill_disk_and_restart,
    "failed sync, then a restart": _OneNode.fail_sync_and_restart,
    "full disk for a moment": _OneNode.fill_disk_briefly,
    "outside lock for a moment": _OneNode.lock_briefly,
    "failed sync": _OneNode.fail_sync,
    "descriptor limit lowered": _OneNode.lower_descriptor_limit,
    "power loss after a self-recovery": _OneNode.cut_power_after_recovery,
    "power loss during a self-recovery": _OneNode.cut_power_in_recovery,
    "second failure during a self-recovery": _OneNode.fail_again_in_recovery,
    "no descriptors during a self-recovery": _OneNode.recover_without_descriptors,
}
SLOW_FAULTS: _Faults = {
    "idle connections": _OneNode.open_idle_connections,
    "full disk for seconds": _OneNode.fill_disk_for_seconds,
    "outside lock for seconds": _OneNode.lock_for_seconds,
    "full disk past 10 s": _OneNode.fill_disk_for_long,
    "outside lock past 10 s": _OneNode.lock_for_long,
}
FAULTS = QUICK_FAULTS | SLOW_FAULTS
