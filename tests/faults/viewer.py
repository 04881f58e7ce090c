"""A viewer that resumes by Last-Event-ID, at any node, until its run has ended."""

import asyncio
import time
from random import Random

from aiohttp import ClientError, ClientResponse

from .fleet import TRY_AGAIN, Fleet, refusal
from .judge import Damage, Ledger, View
from .node import Node
from .script import run_path
from .waiting import RETRY_SECONDS

LEAVING_CHANCE = 0.15


class Viewer:
    def __init__(self, fleet: Fleet, ledger: Ledger, restless: Random | None = None) -> None:
        """A restless viewer leaves now and then. Any other stays for as long as it is let."""
        self._fleet, self._ledger, self._restless = fleet, ledger, restless
        self.view = View(ledger)
        self.resumptions = 0
        self._has_ended = False

    async def watch(self, first: Node | None = None) -> None:
        while not self._has_ended:
            node, first = await self._fleet.pick(first), None
            try:
                await self._connect(node)
            except ClientError:
                await asyncio.sleep(RETRY_SECONDS)

    async def read(self, response: ClientResponse, node: Node, asked_at: float) -> None:
        """Takes what one connection brings."""
        self.view.reconnect()
        try:
            async for chunk in response.content.iter_any():
                self.view.receive(chunk)
                if self._restless and self._restless.random() < LEAVING_CHANCE:
                    return
        except ClientError as error:
            if node.had_trouble_since(asked_at):
                return
            evidence = f"{node.name} was sound, and cut a viewer at id {self.view.last_id}"
            raise self._ledger.violation(Damage.SERVICE, evidence) from error
        self._end()

    async def _connect(self, node: Node) -> None:
        name, after, asked_at = self._ledger.name, self.view.last_id, time.monotonic()
        headers = {"Last-Event-ID": str(after)} if after else {}
        url = f"{node.url}{run_path(name)}/events"
        async with self._fleet.session.get(url, headers=headers) as response:
            if response.status == 200:
                self.resumptions += after > 0
                await self.read(response, node, asked_at)
            elif response.status == 204:
                self.view.reconnect()
                self._end()
            elif response.status in TRY_AGAIN:
                await asyncio.sleep(RETRY_SECONDS)
            else:
                subject = f"run {name}, viewing after {after} at {node.name}"
                raise refusal(response.status, await response.text(), subject)

    def _end(self) -> None:
        self.view.end()
        self._has_ended = True
