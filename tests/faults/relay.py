"""The network between one node and the database, which can hold bytes back or swallow them."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial


class Direction(StrEnum):
    TO_DATABASE = "to the database"
    FROM_DATABASE = "from the database"


@dataclass(eq=False)
class Connection:
    ends: list[asyncio.StreamWriter]
    # When the node last sent something.
    used_at: float = 0
    # As behind a proxy that has hung: nothing passes, and neither end learns of the other's close.
    is_silent: bool = False

    def close(self) -> None:
        for end in self.ends:
            end.close()


class Relay:
    def __init__(self) -> None:
        # One for each of the database's ports.
        self.ports: list[int] = []
        self.connections: list[Connection] = []
        self.delay_seconds = 0.0
        self._is_passable = {direction: asyncio.Event() for direction in Direction}
        self.mend()

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, database_ports: list[int]) -> AsyncIterator["Relay"]:
        relay = cls()
        with contextlib.ExitStack() as stack:
            stack.callback(relay._close)
            for port in database_ports:
                server = await asyncio.start_server(partial(relay._serve, port), "127.0.0.1", 0)
                stack.callback(server.close)
                relay.ports.append(server.sockets[0].getsockname()[1])
            yield relay

    def block(self, direction: Direction) -> None:
        """Holds back what is sent that way. It arrives after `mend`, as TCP would send it again."""
        self._is_passable[direction].clear()

    def mend(self) -> None:
        """Ends a partition or a delay. Silent connections stay silent."""
        self.delay_seconds = 0
        for is_passable in self._is_passable.values():
            is_passable.set()

    def close_silent(self) -> None:
        for connection in [each for each in self.connections if each.is_silent]:
            self._forget(connection)

    def _close(self) -> None:
        self.mend()
        for connection in list(self.connections):
            self._forget(connection)

    def _forget(self, connection: Connection) -> None:
        connection.close()
        if connection in self.connections:
            self.connections.remove(connection)

    async def _serve(
        self, port: int, from_node: asyncio.StreamReader, to_node: asyncio.StreamWriter
    ) -> None:
        connection = Connection([to_node])
        # A task of a server that ends by a cancel is logged as an error.
        with contextlib.suppress(OSError, asyncio.CancelledError):
            from_database, to_database = await asyncio.open_connection("127.0.0.1", port)
            connection.ends.append(to_database)
            self.connections.append(connection)
            await asyncio.gather(
                self._carry(connection, Direction.TO_DATABASE, from_node, to_database),
                self._carry(connection, Direction.FROM_DATABASE, from_database, to_node),
            )
        if not connection.is_silent:
            self._forget(connection)

    async def _carry(
        self,
        connection: Connection,
        direction: Direction,
        source: asyncio.StreamReader,
        target: asyncio.StreamWriter,
    ) -> None:
        with contextlib.suppress(OSError):
            while data := await source.read(1 << 18):
                if direction == Direction.TO_DATABASE:
                    connection.used_at = time.monotonic()
                await self._travel(direction)
                if not connection.is_silent:
                    target.write(data)
                    await target.drain()
        await self._travel(direction)
        if not connection.is_silent:
            target.close()

    async def _travel(self, direction: Direction) -> None:
        if self.delay_seconds:
            await asyncio.sleep(self.delay_seconds)
        await self._is_passable[direction].wait()
