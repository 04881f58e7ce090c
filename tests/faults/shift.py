"""A shift: fresh data, traffic under a series of faults, and an audit.

Nothing but its figures outlives it, which is what bounds the memory and disk of a long round.
"""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from aiohttp import ClientSession, ClientTimeout, TCPConnector

from . import agents
from .balancer import Balancer
from .driver import Driver
from .node import Node
from .script import TENANTS, Run
from .stats import Stats
from .traffic import Traffic


@dataclass
class Shift:
    name: str
    seed: int
    binary: Path
    disk_library: Path
    directory: Path
    stats: Stats = field(default_factory=Stats)

    def __post_init__(self) -> None:
        self.log = logging.Logger(self.name)

    def random(self, purpose: str) -> Random:
        return Random(f"{self.seed} {self.name} {purpose}")

    @contextlib.asynccontextmanager
    async def traffic(self, *stores: Sequence[str | Path]) -> AsyncIterator[Traffic]:
        """Sets up a node, not yet started, for each list of flags that name a store, and the peers.

        A violation anywhere ends it all.
        """
        names = [f"node{number}" for number in range(len(stores))]
        tokens = {tenant: secrets.token_hex() for tenant in TENANTS}
        token = tokens["default"]
        config = self.directory / "runbus.toml"
        runs = dict[str, Run]()
        command: list[str | Path] = [self.binary, "serve", "--config", config]
        nodes = [
            Node(name, [*command, *store], token, self.log, self.directory)
            for name, store in zip(names, stores, strict=True)
        ]
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(self._logging())
            url = await stack.enter_async_context(agents.serve_upstream(runs))
            config.write_text(agents.configuration(url, names) + _tenants(tokens))
            session = await stack.enter_async_context(_session(token))
            for node in nodes:
                stack.push_async_callback(node.kill)
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            for node in nodes:
                stack.callback(tasks.create_task(agents.work_for(node, session, runs)).cancel)
            balancer = Balancer(nodes, session, tokens, self.random("routing"))
            yield Traffic(Driver(balancer, runs, tasks, self.stats), self.random("traffic"))

    def _logging(self) -> contextlib.closing[logging.Handler]:
        handler = logging.FileHandler(self.directory / "log")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self.log.addHandler(handler)
        return contextlib.closing(handler)


def _tenants(tokens: dict[str, str]) -> str:
    others = {tenant: token for tenant, token in tokens.items() if tenant != "default"}
    return "".join(f'[tenants.{tenant}]\ntoken = "{token}"\n' for tenant, token in others.items())


def _session(token: str) -> ClientSession:
    return ClientSession(
        connector=TCPConnector(limit=0, keepalive_timeout=2),
        headers={"Authorization": f"Bearer {token}"},
        timeout=ClientTimeout(),
    )
