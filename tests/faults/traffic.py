"""Runs of every kind, each from its start to its verdict, and the audit that closes a shift."""

import asyncio
import itertools
import json
import time
from random import Random
from typing import Any
from urllib.parse import quote

from aiohttp import ClientError

from .agents import agent_of
from .balancer import TRY_AGAIN, Balancer, refusal
from .judge import Damage, History, Verdict, Violation
from .node import Node
from .publisher import publish
from .script import Kind, Pace, Run
from .stats import Stats
from .viewer import Viewer
from .waiting import RETRY_SECONDS, TIMEOUT_SECONDS, deadline

KINDS = {Kind.EVENTS: 10, Kind.HOOKS: 3, Kind.UPSTREAM: 2, Kind.STDIO: 1, Kind.WORKER: 3}
CANCEL_CHANCE = DELETE_CHANCE = 0.1
# Runs that await their verdict, such as while one of their viewers is at a frozen node.
MAX_UNJUDGED_RUNS = 100
ACKNOWLEDGED = "Events acknowledged"


class Traffic:
    def __init__(
        self,
        balancer: Balancer,
        runs: dict[str, Run],
        tasks: asyncio.TaskGroup,
        random: Random,
        stats: Stats,
    ) -> None:
        self.balancer = balancer
        # The runs without a verdict, which includes any whose start has an unknown outcome.
        self._runs = runs
        self._tasks = tasks
        self._random = random
        self._stats = stats
        self._numbers = itertools.count()
        self._driving: set[asyncio.Task[Verdict | None]] = set()
        self._room = asyncio.Semaphore(MAX_UNJUDGED_RUNS)
        self._producers: list[asyncio.Task[None]] = []
        self._verdicts: dict[str, Verdict] = {}

    @property
    def acknowledged(self) -> int:
        unjudged = sum(run.history.acknowledged for run in self._runs.values())
        return self._stats.counts[ACKNOWLEDGED] + unjudged

    def start_producers(self, producers: int, pace: Pace) -> None:
        """Keeps this many runs going until the audit."""
        self._producers += [self._tasks.create_task(self._produce(pace)) for _ in range(producers)]

    def new_run(self, kind: Kind, pace: Pace, first_node: Node) -> Run:
        name = f"{kind}-{next(self._numbers)}"
        self._runs[name] = Run(name, kind, pace, Random(self._random.random()), first_node)
        return self._runs[name]

    def drive(self, run: Run) -> asyncio.Task[Verdict | None]:
        """Takes a run from its start to its verdict. The task returns None if it never started."""
        task = self._tasks.create_task(self._drive(run))
        self._driving.add(task)
        task.add_done_callback(self._driving.discard)
        return task

    async def drain(self) -> None:
        """Starts no more runs, and waits for the verdicts of those under way."""
        for producer in self._producers:
            producer.cancel()
        await asyncio.gather(*self._driving)

    async def audit(self) -> None:
        """Checks that later faults did no harm to judged runs, and that there are no others."""
        async with deadline("the list of runs"):
            records = await self._list_runs()
        if missing := self._verdicts.keys() - records.keys():
            raise Violation(Damage.LOSS, f"these runs are gone: {sorted(missing)}")
        for name, record in records.items():
            async with deadline(f"run {name} to end", Damage.ENDING):
                if name in self._verdicts:
                    await self._reread(name, record)
                elif name in self._runs:
                    self._runs[name].is_over.set()
                    await self._judge(self._runs[name])
                else:
                    raise Violation(Damage.LOSS, f"run {name} was deleted, and is back")

    async def _produce(self, pace: Pace) -> None:
        while True:
            await self._room.acquire()
            [kind] = self._random.choices(list(KINDS), list(KINDS.values()))
            will_be_cancelled = self._random.random() < CANCEL_CHANCE
            run = self.new_run(kind, pace, await self.balancer.pick())
            run.will_be_cancelled = will_be_cancelled
            self.drive(run).add_done_callback(lambda _: self._room.release())
            await run.is_quiet.wait()

    async def _drive(self, run: Run) -> Verdict | None:
        # A long run lives through many faults, so only the time that it stands still counts.
        expected = f"run {run.name} to go on or end"
        seconds = 2 * TIMEOUT_SECONDS
        async with deadline(expected, Damage.ENDING, seconds, run.history.progress):
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(self._watch(run))
                cancelling = tasks.create_task(self._cancel(run))
                if run.kind.is_attached:
                    await self._attach(run)
                else:
                    await publish(self.balancer, run)
                run.is_quiet.set()
                if not run.exists.is_set():
                    watching.cancel()
                    cancelling.cancel()
                    return None
                if not run.awaits_cancel.is_set():
                    cancelling.cancel()
            run.is_over.set()
            verdict = await self._judge(run)
            # The fault that holds a run has yet to ask how it ended.
            if not run.is_held and run.random.random() < DELETE_CHANCE:
                await self._delete(run.name)
            return verdict

    async def _attach(self, run: Run) -> None:
        """Starts an agent's run, and follows it as the client that asked for it."""
        node = await self.balancer.pick(None if run.kind == Kind.WORKER else run.first_node)
        hosts = {node, run.first_node} if run.kind == Kind.WORKER else {node}
        body = {"threadId": run.name, "runId": "r", "messages": [], "protocolVersion": "1.0"}
        viewer = Viewer(self.balancer, run.history)
        asked_at = time.monotonic()
        try:
            url = f"{node.url}/agents/{agent_of(run)}"
            async with self.balancer.session.post(url, data=json.dumps(body)) as response:
                if response.status == 200:
                    run.exists.set()
                    await viewer.read(response, node, asked_at)
                elif response.status not in TRY_AGAIN:
                    raise refusal(response.status, await response.text(), f"starting {run.name}")
        except ClientError:
            pass
        if run.exists.is_set():
            await viewer.watch()
        else:
            await asyncio.sleep(RETRY_SECONDS)
        if not run.exists.is_set() or any(host.was_disrupted_since(asked_at) for host in hosts):
            run.history.allowed_endings.add("failed")

    async def _watch(self, run: Run) -> None:
        await run.exists.wait()
        viewers: dict[Viewer, Node | None] = {Viewer(self.balancer, run.history, run.random): None}
        # Whichever node a fault strikes, a run that is held for it has viewers there and elsewhere.
        for place in self.balancer.nodes if run.is_held else [await self.balancer.pick()]:
            viewers[Viewer(self.balancer, run.history)] = place
        async with asyncio.TaskGroup() as tasks:
            for viewer, first in viewers.items():
                tasks.create_task(viewer.watch(first))
        self._stats.counts["Streams resumed"] += sum(viewer.resumptions for viewer in viewers)

    async def _cancel(self, run: Run) -> None:
        await run.exists.wait()
        await run.awaits_cancel.wait()
        run.history.allowed_endings.add("cancelled")
        answer = await self.balancer.ask("POST", f"{run.path}/cancel")
        run.history.reported = answer.expect(200, f"cancelling {run.name}")["status"]
        run.is_over.set()

    async def _judge(self, run: Run) -> Verdict:
        await Viewer(self.balancer, run.history).watch()
        answer = await self.balancer.ask("GET", f"/v1/threads/{run.name}")
        messages = answer.expect(200, f"thread {run.name}")["messages"]
        verdict = run.history.verdict("".join(message.get("content", "") for message in messages))
        self._verdicts[run.name] = verdict
        del self._runs[run.name]
        counts = self._stats.counts
        counts[ACKNOWLEDGED] += run.history.acknowledged
        counts["Events judged"] += verdict.events
        counts[f"Runs {verdict.status}"] += 1
        return verdict

    async def _delete(self, name: str) -> None:
        answer = await self.balancer.ask("DELETE", f"/v1/threads/{name}")
        # A 404 answers the retry of a request that went through.
        if answer.status != 404:
            answer.expect(204, f"deleting {name}")
        del self._verdicts[name]
        self._stats.counts["Threads deleted"] += 1

    async def _list_runs(self) -> dict[str, Any]:
        records: dict[str, Any] = {}
        query = ""
        while True:
            page = (await self.balancer.ask("GET", f"/v1/runs{query}")).expect(200, "listing runs")
            for record in page["runs"]:
                if records.setdefault(record["threadId"], record) is not record:
                    raise Violation(Damage.DOUBLE, f"thread {record['threadId']} has two runs")
            if not page["nextCursor"]:
                return records
            query = f"?cursor={quote(page['nextCursor'])}"

    async def _reread(self, name: str, record: dict[str, Any]) -> None:
        verdict = self._verdicts[name]
        history = History(name)
        if (record["status"], record["lastSeq"]) != (verdict.status, verdict.events):
            damage = Damage.LOSS if record["lastSeq"] < verdict.events else Damage.ENDING
            raise history.violation(damage, f"it was {verdict}, and is now {record}")
        await Viewer(self.balancer, history).watch()
        history.confirm(verdict)
