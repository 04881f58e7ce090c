"""Takes each run from its start to its verdict, and reads them all again in the audit."""

import asyncio
import json
import time
from collections import Counter
from typing import Any
from urllib.parse import quote

from aiohttp import ClientError

from .agents import agent_of
from .balancer import Balancer, refusal
from .judge import Damage, History, Verdict, Violation
from .node import Node
from .publisher import publish
from .script import TENANTS, Address, Kind, Run, thread_path
from .stats import ACKNOWLEDGED, Stats
from .turn import Turn
from .viewer import Viewer
from .waiting import RETRY_SECONDS, TIMEOUT_SECONDS, deadline


class Driver:
    def __init__(
        self, balancer: Balancer, runs: dict[str, Run], tasks: asyncio.TaskGroup, stats: Stats
    ) -> None:
        self.balancer = balancer
        self.stats = stats
        self.tasks = tasks
        self.under_way: dict[asyncio.Task[Verdict | None], Run] = {}
        # The runs without a verdict, which includes any whose start has an unknown outcome.
        self._runs = runs
        self._verdicts: dict[Address, Verdict] = {}
        self._deleted_runs = Counter[str]()

    @property
    def acknowledged(self) -> int:
        unjudged = sum(run.history.acknowledged for run in self._runs.values())
        return self.stats.counts[ACKNOWLEDGED] + unjudged

    def drive(self, run: Run) -> asyncio.Task[Verdict | None]:
        """The task returns None if the run never started."""
        self._runs[run.name] = run
        task = self.tasks.create_task(self._drive(run))
        self.under_way[task] = run
        task.add_done_callback(self.under_way.pop)
        return task

    async def delete(self, tenant: str, thread: str) -> int:
        """Deletes a thread whose runs have been judged. Returns how many attempts that took."""
        subject = f"deleting {thread} of {tenant}"
        async with deadline(subject):
            answer = await self.balancer.ask("DELETE", thread_path(thread), tenant)
            # A 404 answers the retry of a request that went through.
            if answer.status != 404 or answer.attempts == 1:
                answer.expect(204, subject)
            await self.confirm_deletion(tenant, thread)
        for address in [each for each in self._verdicts if each[:2] == (tenant, thread)]:
            del self._verdicts[address]
            self._deleted_runs[tenant] += 1
        self.stats.counts["Threads deleted"] += 1
        return answer.attempts

    async def confirm_deletion(self, tenant: str, thread: str) -> None:
        answer = await self.balancer.ask("GET", thread_path(thread), tenant)
        if answer.status == 200:
            raise Violation(Damage.LOSS, f"thread {thread} of {tenant} was deleted, and is back")
        answer.expect(404, f"the deleted thread {thread} of {tenant}")

    async def audit(self) -> None:
        """Checks that later faults did no harm to judged runs, and that there are no others."""
        records: dict[Address, Any] = {}
        async with deadline("the list of runs"):
            for tenant in TENANTS:
                records |= await self._list_runs(tenant)
        if missing := self._verdicts.keys() - records.keys():
            raise Violation(Damage.LOSS, f"these runs are gone: {sorted(map(str, missing))}")
        for address, record in records.items():
            async with deadline(f"run {address} to end, listed as {record}", Damage.ENDING):
                if address in self._verdicts:
                    await self._reread(address, record)
                elif run := self._runs.get(str(address)):
                    run.is_over.set()
                    await self._judge(run)
                else:
                    evidence = f"run {address} is listed, and was deleted or is another tenant's"
                    raise Violation(Damage.LOSS, evidence)
        for tenant in TENANTS:
            await self._audit_ledger(tenant)

    async def _audit_ledger(self, tenant: str) -> None:
        """Each run is in the usage ledger once, even if its thread has been deleted."""
        async with deadline(f"the ledger of {tenant}"):
            # A run's log may be closed a little after its terminal event, and so while this reads.
            before = await self._closed_runs(tenant)
            answer = await self.balancer.ask("GET", "/v1/usage", tenant)
            counted = answer.expect(200, "reading the ledger")["rows"][0]["runs"]
            after = await self._closed_runs(tenant)
        if not before <= counted <= after:
            evidence = f"{tenant} has had {after} runs, and its ledger has {counted}"
            raise Violation(Damage.LOSS if counted < before else Damage.DOUBLE, evidence)

    async def _closed_runs(self, tenant: str) -> int:
        records = (await self._list_runs(tenant)).values()
        return self._deleted_runs[tenant] + sum(bool(record["endedAt"]) for record in records)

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
            return await self._judge(run)

    async def _attach(self, run: Run) -> None:
        """Starts an agent's run, and follows it as the client that asked for it."""
        viewer = Viewer(self.balancer, run.address, run.history)
        asked_at = time.monotonic()
        node = await self.balancer.pick(None if run.kind == Kind.WORKER else run.first_node)
        while not await self._start(run, node, viewer):
            await asyncio.sleep(RETRY_SECONDS)
            if not isinstance(run, Turn):
                return
            # A thread cannot go on until the outcome of its turn is known.
            node = await self.balancer.pick()
        await viewer.watch()
        hosts = [node, run.first_node] if run.kind == Kind.WORKER else [node]
        if isinstance(run, Turn):
            # It may have run at whichever node still owned its thread.
            hosts = self.balancer.nodes
        if any(host.may_have_lost_runs_since(asked_at) for host in hosts):
            run.history.allowed_endings.add("failed")

    async def _start(self, run: Run, node: Node, viewer: Viewer) -> bool:
        """Asks once, and reads the reply for as long as it lasts. Says whether the run exists."""
        asked_at = time.monotonic()
        url = f"{node.url}/agents/{agent_of(run)}"
        # With this header a repeated request joins its run even if that has ended, so that no
        # attempt can start a second one, however late it arrives.
        headers = self.balancer.headers(run.address.tenant, "0" if isinstance(run, Turn) else None)
        try:
            post = self.balancer.session.post(url, data=json.dumps(run.input()), headers=headers)
            async with post as response:
                if response.status == 200:
                    run.exists.set()
                    await viewer.read(response, node, asked_at)
                    return True
                body = await response.text()
                # The only worker of an agent is away whenever its node is.
                if "no_worker" in body:
                    return False
                is_worker_away = run.kind == Kind.WORKER and run.first_node.is_disrupted
                if not self.balancer.may_retry(node, response.status, body, is_worker_away):
                    raise refusal(response.status, body, f"starting {run.name}")
        except ClientError:
            pass
        if not run.exists.is_set():
            # The hub may have stored the run, and failed before it could start the agent.
            run.history.allowed_endings.add("failed")
        return run.exists.is_set()

    async def _watch(self, run: Run) -> None:
        await run.exists.wait()
        leaving = Viewer(self.balancer, run.address, run.history, run.random)
        viewers: dict[Viewer, Node | None] = {leaving: None}
        # Whichever node a fault strikes, a run that is held for it has viewers there and elsewhere.
        for place in self.balancer.nodes if run.is_held else [await self.balancer.pick()]:
            viewers[Viewer(self.balancer, run.address, run.history)] = place
        async with asyncio.TaskGroup() as tasks:
            for viewer, first in viewers.items():
                tasks.create_task(viewer.watch(first))
        self.stats.counts["Streams resumed"] += sum(viewer.resumptions for viewer in viewers)

    async def _cancel(self, run: Run) -> None:
        await run.exists.wait()
        await run.awaits_cancel.wait()
        if run.is_superseded:
            return
        run.history.allowed_endings.add("cancelled")
        answer = await self.balancer.ask("POST", f"{run.address.path}/cancel", run.address.tenant)
        run.history.reported = answer.expect(200, f"cancelling {run.name}")["status"]
        run.is_over.set()

    async def _judge(self, run: Run) -> Verdict:
        await Viewer(self.balancer, run.address, run.history).watch()
        verdict = run.history.verdict()
        # A conversation judges its own thread.
        if not isinstance(run, Turn):
            tenant, thread, _ = run.address
            answer = await self.balancer.ask("GET", thread_path(thread), tenant)
            messages = answer.expect(200, f"thread {thread}")["messages"]
            run.history.confirm_text("".join(message.get("content", "") for message in messages))
        self._verdicts[run.address] = verdict
        del self._runs[run.name]
        counts = self.stats.counts
        counts[ACKNOWLEDGED] += run.history.acknowledged
        counts["Events judged"] += verdict.events
        counts[f"Runs {verdict.status}"] += 1
        return verdict

    async def _list_runs(self, tenant: str) -> dict[Address, Any]:
        records: dict[Address, Any] = {}
        query = ""
        while True:
            answer = await self.balancer.ask("GET", f"/v1/runs{query}", tenant)
            page = answer.expect(200, "listing runs")
            for record in page["runs"]:
                address = Address(tenant, record["threadId"], record["runId"])
                if records.setdefault(address, record) is not record:
                    raise Violation(Damage.DOUBLE, f"there are two of run {address}")
            if not page["nextCursor"]:
                return records
            query = f"?cursor={quote(page['nextCursor'])}"

    async def _reread(self, address: Address, record: dict[str, Any]) -> None:
        verdict = self._verdicts[address]
        history = History(str(address))
        if (record["status"], record["lastSeq"]) != (verdict.status, verdict.events):
            damage = Damage.LOSS if record["lastSeq"] < verdict.events else Damage.ENDING
            raise history.violation(damage, f"it was {verdict}, and is now {record}")
        await Viewer(self.balancer, address, history).watch()
        history.confirm(verdict)
