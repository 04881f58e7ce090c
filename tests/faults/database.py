"""A scratch PostgreSQL with a synchronous standby, run by tests/postgres.sh."""

import asyncio
import contextlib
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import urlsplit

from .waiting import deadline

SCRIPT = Path(__file__).parent.parent / "postgres.sh"
LISTENERS = "FROM pg_stat_activity WHERE application_name LIKE '%-listener'"


class Database:
    def __init__(self, primary: str, standby: str) -> None:
        self._primary = primary
        self._standby = standby
        self.ports = [urlsplit(url).port or 0 for url in (primary, standby)]

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls) -> AsyncIterator["Database"]:
        async with contextlib.AsyncExitStack() as stack:
            # By default a standby takes up to 5 s to notice that the primary is back.
            primary = await _server(stack, "start", "wal_retrieve_retry_interval=200ms")
            database = cls(primary, await _server(stack, "standby", primary))
            await database.set_synchronous(True)
            await database._await_standby()
            yield database

    async def stop(self, mode: str) -> None:
        await _script("ctl", self._primary, "stop", "--mode", mode)

    async def start(self) -> None:
        await _script("ctl", self._primary, "start")

    async def set_synchronous(self, is_on: bool) -> None:
        names = "*" if is_on else ""
        await self._sql(
            f"ALTER SYSTEM SET synchronous_standby_names = '{names}'", "SELECT pg_reload_conf()"
        )

    async def stop_standby(self) -> None:
        await self._await_standby()
        await _script("ctl", self._standby, "stop", "--mode", "immediate")

    async def fail_over(self) -> None:
        """Crashes the primary for good, and promotes the standby, which has been stopped."""
        await self.stop("immediate")
        self._primary = self._standby
        await self.start()
        await _script("ctl", self._primary, "promote")

    async def cut_listeners(self, seconds: float) -> None:
        """Ends every listening connection, and each new one, for that long."""
        await self._sql(
            f"""DO $$ BEGIN FOR turn IN 0..{round(seconds / 0.02)} LOOP
                PERFORM pg_stat_clear_snapshot();
                PERFORM pg_terminate_backend(pid) {LISTENERS};
                PERFORM pg_sleep(0.02);
            END LOOP; END $$"""
        )

    async def await_listeners(self, count: int) -> None:
        await self._await(f"{count} listeners", f"SELECT count(*) >= {count} {LISTENERS}")

    async def _await_standby(self) -> None:
        query = "SELECT sync_state = 'sync' AND state = 'streaming' FROM pg_stat_replication"
        await self._await("a synchronous standby", query)

    async def _await(self, expected: str, query: str) -> None:
        async with deadline(expected):
            while await self._sql(query) != "t":  # noqa: ASYNC110 (only the server knows)
                await asyncio.sleep(0.1)

    async def _sql(self, *statements: str) -> str:
        return await _script("sql", self._primary, *statements)


def url_through(ports: list[int]) -> str:
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgres://postgres@{hosts}/postgres"


async def _server(stack: contextlib.AsyncExitStack, *arguments: str) -> str:
    """Starts a server that `stack` will stop, even if this is cancelled meanwhile."""
    starting = asyncio.create_task(_script(*arguments))

    async def stop() -> None:
        await _script("stop", await starting)

    stack.push_async_callback(stop)
    return await asyncio.shield(starting)


async def _script(*arguments: str) -> str:
    """A cancel waits for the script, which would otherwise race with the clean-up."""
    process = await asyncio.create_subprocess_exec(
        SCRIPT, *arguments, stdout=subprocess.PIPE, start_new_session=True
    )
    try:
        output, _ = await process.communicate()
    finally:
        await process.wait()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, [SCRIPT, *arguments])
    return output.decode().strip()
