"""A follower of a thread, which resumes by Last-Event-ID, at any node, until the thread is gone."""

import asyncio
import time
from random import Random

from aiohttp import ClientError, ClientResponse

from .balancer import Balancer, refusal
from .following import Following
from .judge import Damage
from .node import Node
from .script import thread_path
from .tree import Tree
from .waiting import RETRY_SECONDS

LEAVING_CHANCE = 0.1
# Long enough for a few turns to pass.
AWAY_SECONDS = 0.5


class Follower:
    def __init__(self, balancer: Balancer, tree: Tree, leaving: Random | None = None) -> None:
        """With `leaving`, it goes away at random. Without, it stays as long as it can."""
        self._balancer = balancer
        self._tree = tree
        self._leaving = leaving
        self.following = Following(tree)
        self.resumptions = 0
        self.expects_deletion = False
        self._has_ended = False

    async def follow(self) -> None:
        while not self._has_ended:
            try:
                await self._connect(await self._balancer.pick())
            except ClientError:
                await asyncio.sleep(RETRY_SECONDS)

    async def _connect(self, node: Node) -> None:
        after = self.following.last_id
        asked_at = time.monotonic()
        headers = self._balancer.headers(self._tree.tenant, last_event_id=after)
        url = f"{node.url}{thread_path(self._tree.thread)}/events?follow=true&wait=true"
        async with self._balancer.session.get(url, headers=headers) as response:
            if response.status == 200:
                self.resumptions += after is not None
                await self._read(response, node, asked_at)
            elif response.status == 404:
                self._end(f"got 404 from {node.name}")
            elif not self._balancer.may_retry(node, response.status, await response.text()):
                subject = f"following {self._tree.thread} of {self._tree.tenant} after {after}"
                raise refusal(response.status, await response.text(), subject)
        if not self._has_ended:
            away = self._leaving.uniform(0, AWAY_SECONDS) if self._leaving else RETRY_SECONDS
            await asyncio.sleep(away)

    async def _read(self, response: ClientResponse, node: Node, asked_at: float) -> None:
        self.following.reconnect()
        try:
            async for chunk in response.content.iter_any():
                self.following.receive(chunk)
                if self._leaving and self._leaving.random() < LEAVING_CHANCE:
                    return
        except ClientError as error:
            if node.was_disrupted_since(asked_at) or self.expects_deletion:
                return
            evidence = f"{node.name} was sound, and cut a follower"
            raise self._tree.violation(Damage.SERVICE, evidence) from error
        self._end(f"came to the end of its stream at {node.name}")

    def _end(self, how: str) -> None:
        if not self.expects_deletion:
            raise self._tree.violation(Damage.LOSS, f"it was not deleted, and a follower {how}")
        self._has_ended = True
