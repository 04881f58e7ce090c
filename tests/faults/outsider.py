"""What other programs can do to a hub on their machine: lock its database, or crowd its port."""

import asyncio
import contextlib
import fcntl
import socket
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from .waiting import deadline

# The bytes that SQLite locks in WAL mode, each as a length and a start: every connection shares
# the first two, and a writer has the third to itself.
DATABASE_IN_USE = (510, 0x4000_0002)
INDEX_IN_USE = (1, 128)
WRITER = (1, 120)


@contextlib.asynccontextmanager
async def write_lock(database: Path) -> AsyncIterator[None]:
    """Holds the locks of a shell in which somebody has typed BEGIN IMMEDIATE.

    A real connection might make a checkpoint as it closes, which the simulated disk would not see.
    """
    with database.open("r+b") as file, database.with_suffix(".db-shm").open("r+b") as index:
        async with deadline("the hub to leave its database unlocked for a moment"):
            await _lock(file.fileno(), fcntl.LOCK_SH, DATABASE_IN_USE)
            await _lock(index.fileno(), fcntl.LOCK_SH, INDEX_IN_USE)
            await _lock(index.fileno(), fcntl.LOCK_EX, WRITER)
        yield


@contextlib.contextmanager
def idle_connections(url: str, count: int) -> Iterator[None]:
    """Opens connections that send nothing, and does not wait for them to be accepted."""
    address = urlsplit(url)
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            connection = stack.enter_context(socket.socket())
            connection.setblocking(False)
            connection.connect_ex((address.hostname, address.port))
        yield


async def _lock(file: int, mode: int, span: tuple[int, int]) -> None:
    while True:
        with contextlib.suppress(BlockingIOError, PermissionError):
            fcntl.lockf(file, mode | fcntl.LOCK_NB, *span)
            return
        await asyncio.sleep(0.001)
