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
from .fleet import TRY_AGAIN, Fleet, refusal
from .judge import Damage, Ledger, Verdict, Violation
from .node import Node
from .publisher import publish
from .script import Kind, Pace, Run
from .tally import Tally
from .viewer import Viewer
from .waiting import PATIENCE_SECONDS, RETRY_SECONDS, patience

KINDS = {Kind.EVENTS: 10, Kind.HOOKS: 3, Kind.UPSTREAM: 2, Kind.STDIO: 1, Kind.WORKER: 3}
CANCEL_CHANCE = DELETE_CHANCE = 0.1
# Runs that await their verdict, such as while one of their viewers is at a frozen node.
MAX_UNJUDGED_RUNS = 100
ACKNOWLEDGED = "Events acknowledged"


class Traffic:
    def __init__(
        self,
        fleet: Fleet,
        runs: dict[str, Run],
        tasks: asyncio.TaskGroup,
        random: Random,
        tally: Tally,
    ) -> None:
        self.fleet = fleet
        # Those without a verdict, which includes any whose start has an unknown outcome.
        self._runs = runs
        self._tasks, self._random, self._tally = tasks, random, tally
        self._numbers = itertools.count()
        self._playing: set[asyncio.Task[Verdict | None]] = set()
        self._room = asyncio.Semaphore(MAX_UNJUDGED_RUNS)
        self._producers: list[asyncio.Task[None]] = []
        self._verdicts: dict[str, Verdict] = {}

    @property
    def acknowledged(self) -> int:
        unjudged = sum(run.ledger.acknowledged for run in self._runs.values())
        return self._tally.counts[ACKNOWLEDGED] + unjudged

    def flow(self, producers: int, pace: Pace) -> None:
        """Keeps this many runs going until the audit."""
        self._producers += [self._tasks.create_task(self._produce(pace)) for _ in range(producers)]

    def new_run(self, kind: Kind, pace: Pace, home: Node) -> Run:
        name = f"{kind}-{next(self._numbers)}"
        self._runs[name] = Run(name, kind, pace, Random(self._random.random()), home)
        return self._runs[name]

    def play(self, run: Run) -> asyncio.Task[Verdict | None]:
        """The task gives None if the run could not be started."""
        task = self._tasks.create_task(self._play(run))
        self._playing.add(task)
        task.add_done_callback(self._playing.discard)
        return task

    async def settle(self) -> None:
        """Starts no more runs, and waits for the verdicts of those under way."""
        for producer in self._producers:
            producer.cancel()
        await asyncio.gather(*self._playing)

    async def audit(self) -> None:
        """Checks that later faults did no harm to judged runs, and that there are no others."""
        async with patience("the list of runs"):
            records = await self._list_runs()
        if missing := self._verdicts.keys() - records.keys():
            raise Violation(Damage.LOSS, f"these runs are gone: {sorted(missing)}")
        for name, record in records.items():
            async with patience(f"run {name} to end", Damage.ENDING):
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
            run = self.new_run(kind, pace, await self.fleet.pick())
            run.will_be_cancelled = will_be_cancelled
            self.play(run).add_done_callback(lambda _: self._room.release())
            await run.is_quiet.wait()

    async def _play(self, run: Run) -> Verdict | None:
        # A long run lives through many faults, so only the time that it stands still counts.
        expected, seconds = f"run {run.name} to go on or end", 2 * PATIENCE_SECONDS
        async with patience(expected, Damage.ENDING, seconds, run.ledger.progress):
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(self._watch(run))
                cancelling = tasks.create_task(self._cancel(run))
                if run.kind.is_attached:
                    await self._attach(run)
                else:
                    await publish(self.fleet, run)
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
        node = await self.fleet.pick(None if run.kind == Kind.WORKER else run.home)
        hosts = {node, run.home} if run.kind == Kind.WORKER else {node}
        body = {"threadId": run.name, "runId": "r", "messages": [], "protocolVersion": "1.0"}
        viewer, asked_at = Viewer(self.fleet, run.ledger), time.monotonic()
        try:
            url = f"{node.url}/agents/{agent_of(run)}"
            async with self.fleet.session.post(url, data=json.dumps(body)) as response:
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
        if not run.exists.is_set() or any(host.had_trouble_since(asked_at) for host in hosts):
            run.ledger.excused.add("failed")

    async def _watch(self, run: Run) -> None:
        await run.exists.wait()
        viewers: dict[Viewer, Node | None] = {Viewer(self.fleet, run.ledger, run.random): None}
        # Whichever node a fault strikes, a run that is held for it has viewers there and elsewhere.
        for place in self.fleet.nodes if run.is_held else [await self.fleet.pick()]:
            viewers[Viewer(self.fleet, run.ledger)] = place
        async with asyncio.TaskGroup() as tasks:
            for viewer, first in viewers.items():
                tasks.create_task(viewer.watch(first))
        self._tally.counts["Streams resumed"] += sum(viewer.resumptions for viewer in viewers)

    async def _cancel(self, run: Run) -> None:
        await run.exists.wait()
        await run.awaits_cancel.wait()
        run.ledger.excused.add("cancelled")
        answer = await self.fleet.ask("POST", f"{run.path}/cancel")
        run.ledger.reported = answer.expect(200, f"cancelling {run.name}")["status"]
        run.is_over.set()

    async def _judge(self, run: Run) -> Verdict:
        await Viewer(self.fleet, run.ledger).watch()
        answer = await self.fleet.ask("GET", f"/v1/threads/{run.name}")
        messages = answer.expect(200, f"thread {run.name}")["messages"]
        verdict = run.ledger.verdict("".join(message.get("content", "") for message in messages))
        self._verdicts[run.name] = verdict
        del self._runs[run.name]
        counts = self._tally.counts
        counts[ACKNOWLEDGED] += run.ledger.acknowledged
        counts["Events judged"] += verdict.events
        counts[f"Runs {verdict.status}"] += 1
        return verdict

    async def _delete(self, name: str) -> None:
        answer = await self.fleet.ask("DELETE", f"/v1/threads/{name}")
        # A 404 answers the retry of a request that went through.
        if answer.status != 404:
            answer.expect(204, f"deleting {name}")
        del self._verdicts[name]
        self._tally.counts["Threads deleted"] += 1

    async def _list_runs(self) -> dict[str, Any]:
        records: dict[str, Any] = {}
        query = ""
        while True:
            page = (await self.fleet.ask("GET", f"/v1/runs{query}")).expect(200, "listing runs")
            for record in page["runs"]:
                if records.setdefault(record["threadId"], record) is not record:
                    raise Violation(Damage.DOUBLE, f"thread {record['threadId']} has two runs")
            if not page["nextCursor"]:
                return records
            query = f"?cursor={quote(page['nextCursor'])}"

    async def _reread(self, name: str, record: dict[str, Any]) -> None:
        verdict, ledger = self._verdicts[name], Ledger(name)
        if (record["status"], record["lastSeq"]) != (verdict.status, verdict.events):
            damage = Damage.LOSS if record["lastSeq"] < verdict.events else Damage.ENDING
            raise ledger.violation(damage, f"it was {verdict}, and is now {record}")
        await Viewer(self.fleet, ledger).watch()
        ledger.confirm(verdict)
