"""The relay holds bytes back, delays them or swallows them, as it is told."""

import asyncio
import contextlib
import time

from .relay import Direction, Relay


@contextlib.asynccontextmanager
async def relayed():
    """Yields a relay, and a function that opens a connection and returns both of its ends."""
    accepted = asyncio.Queue()
    server = await asyncio.start_server(lambda *end: accepted.put_nowait(end), "127.0.0.1", 0)
    with contextlib.closing(server):
        async with Relay.open([server.sockets[0].getsockname()[1]]) as relay:

            async def connect():
                ends = (
                    await asyncio.open_connection("127.0.0.1", *relay.ports),
                    await accepted.get(),
                )
                assert await passes(*ends)
                return ends

            yield relay, connect


async def passes(source, target):
    source[1].write(b"x")
    return await target[0].read(1) == b"x"


async def hears_nothing(end):
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(end[0].read(1), 0.05)
        return False
    return True


def test_a_partition_holds_one_direction_back_until_it_is_mended():
    async def test():
        async with relayed() as (relay, connect):
            node, database = await connect()
            relay.block(Direction.TO_DATABASE)
            node[1].write(b"late")
            assert await passes(database, node)
            assert await hears_nothing(database)
            relay.mend()
            assert await database[0].read(4) == b"late"

    asyncio.run(test())


def test_a_silent_connection_passes_neither_bytes_nor_a_close_and_a_new_one_works():
    async def test():
        async with relayed() as (relay, connect):
            node, database = await connect()
            relay.connections[0].is_silent = True
            node[1].write(b"lost")
            node[1].close()
            assert await hears_nothing(database)
            await connect()
            relay.close_silent()
            assert await database[0].read() == b""

    asyncio.run(test())


def test_a_delay_slows_bytes():
    async def test():
        async with relayed() as (relay, connect):
            node, database = await connect()
            relay.delay_seconds = 0.05
            sent_at = time.monotonic()
            assert await passes(node, database)
            assert time.monotonic() - sent_at >= 0.05

    asyncio.run(test())
