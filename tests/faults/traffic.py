"""The traffic of a shift: single runs of every kind, each tenant's conversations, and the audit."""

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import Coroutine
from dataclasses import dataclass
from random import Random

from .conversation import Conversation
from .driver import Driver
from .node import Node
from .script import TENANTS, Address, Kind, Pace, Run
from .waiting import deadline

KINDS = {Kind.EVENTS: 10, Kind.HOOKS: 3, Kind.UPSTREAM: 2, Kind.STDIO: 1, Kind.WORKER: 3}
CANCEL_CHANCE = DELETE_CHANCE = 0.1
# Runs that await their verdict, such as while one of their viewers is at a frozen node.
MAX_UNJUDGED_RUNS = 100
# How many moves a conversation has. Short ones make for more deletions.
CONVERSATION_MOVES = [3, 8, 20, 100]
CONVERSATION_DELETE_CHANCE = 0.5


@dataclass(frozen=True)
class Load:
    # How many single runs are kept going.
    producers: int
    pace: Pace
    # The longest that each tenant's user waits between two turns. With None, there are no users.
    thinking_seconds: float | None


class Traffic:
    def __init__(self, driver: Driver, random: Random) -> None:
        self.driver = driver
        self.balancer = driver.balancer
        self._random = random
        self._numbers = Counter[str]()
        self._room = asyncio.Semaphore(MAX_UNJUDGED_RUNS)
        self._producers: list[asyncio.Task[None]] = []
        # The tasks that end by themselves once the traffic is draining.
        self._ending: set[asyncio.Task[None]] = set()
        self._is_draining = asyncio.Event()
        # By tenant and thread. A thread that is deleted, and not begun again, has None.
        self._conversations: dict[tuple[str, str], Conversation | None] = {}

    def start(self, load: Load) -> None:
        """Keeps this load going until `drain`."""
        for _ in range(load.producers):
            self._producers.append(self.driver.tasks.create_task(self._produce(load.pace)))
        if load.thinking_seconds is not None:
            for tenant in TENANTS:
                random = Random(self._random.random())
                self._spawn(self._converse(tenant, load.thinking_seconds, random))

    def new_run(self, kind: Kind, pace: Pace, first_node: Node) -> Run:
        """It has a thread of its own, whose id the other tenants use too."""
        tenant = self._random.choice(TENANTS)
        address = Address(tenant, self._new_thread(tenant, kind), "r")
        return Run(address, kind, pace, Random(self._random.random()), first_node)

    def new_conversation(self) -> Conversation:
        tenant = self._random.choice(TENANTS)
        thread = self._new_thread(tenant, "aside")
        random = Random(self._random.random())
        conversation = Conversation(self.driver, tenant, thread, itertools.count(), random)
        self._conversations[tenant, thread] = conversation
        return conversation

    def start_deleting(self, run: Run) -> None:
        self._spawn(self._delete(run))

    async def drain(self) -> None:
        """Starts no more runs, and waits for the verdicts of those under way."""
        self._is_draining.set()
        for producer in self._producers:
            producer.cancel()
        for run in self.driver.under_way.values():
            run.is_hurried = True
        await asyncio.gather(*self._ending, *self.driver.under_way)

    async def audit(self) -> None:
        """Checks that later faults did no harm to what has been judged."""
        for (tenant, thread), conversation in self._conversations.items():
            if conversation:
                await conversation.check()
            else:
                async with deadline(f"the deleted thread {thread} of {tenant}"):
                    await self.driver.confirm_deletion(tenant, thread)
        await self.driver.audit()

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = self.driver.tasks.create_task(work)
        self._ending.add(task)
        task.add_done_callback(self._ending.discard)

    def _new_thread(self, tenant: str, prefix: str) -> str:
        self._numbers[f"{tenant} {prefix}"] += 1
        return f"{prefix}-{self._numbers[f'{tenant} {prefix}']}"

    async def _produce(self, pace: Pace) -> None:
        while True:
            await self._room.acquire()
            [kind] = self._random.choices(list(KINDS), list(KINDS.values()))
            will_be_cancelled = self._random.random() < CANCEL_CHANCE
            run = self.new_run(kind, pace, await self.balancer.pick())
            run.will_be_cancelled = will_be_cancelled
            self._spawn(self._see_through(run))
            await run.is_quiet.wait()

    async def _see_through(self, run: Run) -> None:
        verdict = await self.driver.drive(run)
        if verdict and run.random.random() < DELETE_CHANCE:
            await self._delete(run)
        self._room.release()

    async def _delete(self, run: Run) -> None:
        if not run.may_start_again:
            tenant, thread, _ = run.address
            await self.driver.delete(tenant, thread)
            self._conversations[tenant, thread] = None

    async def _converse(self, tenant: str, thinking_seconds: float, random: Random) -> None:
        """Each tenant's user has the same ids for threads, runs and messages."""
        numbers = itertools.count()
        thread = self._new_thread(tenant, "chat")
        while not self._is_draining.is_set():
            conversation = Conversation(self.driver, tenant, thread, numbers, random)
            self._conversations[tenant, thread] = conversation
            is_id_free = False
            async with conversation.followed():
                for _ in range(random.choice(CONVERSATION_MOVES)):
                    await conversation.go_on()
                    if await self._drains_within(random.uniform(0, thinking_seconds)):
                        break
                await conversation.finish()
                if conversation.may_be_deleted and random.random() < CONVERSATION_DELETE_CHANCE:
                    is_id_free = await conversation.delete()
                    self._conversations[tenant, thread] = None
            if not is_id_free or random.random() < 0.5:
                thread = self._new_thread(tenant, "chat")

    async def _drains_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._is_draining.wait(), seconds)
        return self._is_draining.is_set()
