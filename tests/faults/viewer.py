"""A viewer that resumes by Last-Event-ID, at any node, until its run has ended."""

import asyncio
import time
from random import Random

from aiohttp import ClientError, ClientResponse

from .balancer import Balancer, refusal
from .judge import Damage, History, View
from .node import Node
from .script import Address
from .waiting import RETRY_SECONDS

LEAVING_CHANCE = 0.15


class Viewer:
    def __init__(
        self, balancer: Balancer, address: Address, history: History, leaving: Random | None = None
    ) -> None:
        """With `leaving`, the viewer disconnects at random. Without, it stays as long as it can."""
        self._balancer = balancer
        self._address = address
        self._history = history
        self._leaving = leaving
        self.view = View(history)
        self.resumptions = 0
        self._has_ended = False

    async def watch(self, first: Node | None = None) -> None:
        while not self._has_ended:
            node = await self._balancer.pick(first)
            first = None
            try:
                await self._connect(node)
            except ClientError:
                await asyncio.sleep(RETRY_SECONDS)

    async def read(self, response: ClientResponse, node: Node, asked_at: float) -> None:
        """Reads one connection until it ends, or until the viewer leaves."""
        self.view.reconnect()
        try:
            async for chunk in response.content.iter_any():
                self.view.receive(chunk)
                if self._leaving and self._leaving.random() < LEAVING_CHANCE:
                    return
        except ClientError as error:
            if node.was_disrupted_since(asked_at):
                return
            evidence = f"{node.name} was sound, and cut a viewer at id {self.view.last_id}"
            raise self._history.violation(Damage.SERVICE, evidence) from error
        self._end()

    async def _connect(self, node: Node) -> None:
        name = self._history.name
        after = self.view.last_id
        asked_at = time.monotonic()
        headers = self._balancer.headers(self._address.tenant, str(after) if after else None)
        url = f"{node.url}{self._address.path}/events"
        async with self._balancer.session.get(url, headers=headers) as response:
            if response.status == 200:
                self.resumptions += after > 0
                await self.read(response, node, asked_at)
            elif response.status == 204:
                self.view.reconnect()
                self._end()
            elif self._balancer.may_retry(node, response.status, await response.text()):
                await asyncio.sleep(RETRY_SECONDS)
            else:
                subject = f"run {name}, viewing after {after} at {node.name}"
                raise refusal(response.status, await response.text(), subject)

    def _end(self) -> None:
        self.view.end()
        self._has_ended = True
