"""A shift: fresh data, traffic under a series of faults, and an audit.

Nothing but its figures outlives it, which is what bounds the memory and disk of a long round.
"""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from aiohttp import ClientSession, ClientTimeout, TCPConnector

from . import agents
from .balancer import Balancer
from .node import Node
from .script import Run
from .stats import Stats
from .traffic import Traffic


@dataclass
class Shift:
    name: str
    seed: int
    binary: Path
    directory: Path
    stats: Stats = field(default_factory=Stats)

    def __post_init__(self) -> None:
        self.log = logging.Logger(self.name)

    def random(self, purpose: str) -> Random:
        return Random(f"{self.seed} {self.name} {purpose}")

    @contextlib.asynccontextmanager
    async def traffic(self, node_count: int, *flags: str | Path) -> AsyncIterator[Traffic]:
        """Sets up nodes, not yet started, and their peers. A violation anywhere ends it all."""
        names = [f"node{number}" for number in range(node_count)]
        token = secrets.token_hex()
        config = self.directory / "runbus.toml"
        runs = dict[str, Run]()
        command = [self.binary, "serve", "--config", config, *flags]
        nodes = [Node(name, command, token, self.log, self.directory) for name in names]
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(self._logging())
            url = await stack.enter_async_context(agents.serve_upstream(runs))
            config.write_text(agents.configuration(url, names))
            session = await stack.enter_async_context(_session(token))
            for node in nodes:
                stack.push_async_callback(node.kill)
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            for node in nodes:
                stack.callback(tasks.create_task(agents.work_for(node, session, runs)).cancel)
            balancer = Balancer(nodes, session, self.random("routing"))
            yield Traffic(balancer, runs, tasks, self.random("traffic"), self.stats)

    def _logging(self) -> contextlib.closing[logging.Handler]:
        handler = logging.FileHandler(self.directory / "log")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self.log.addHandler(handler)
        return contextlib.closing(handler)


def _session(token: str) -> ClientSession:
    return ClientSession(
        connector=TCPConnector(limit=0, keepalive_timeout=2),
        headers={"Authorization": f"Bearer {token}"},
        timeout=ClientTimeout(),
    )
