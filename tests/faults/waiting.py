"""Deadlines. A hub that misses one has committed a violation."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from .judge import Damage, Violation

# The limit for whatever has no promised time. It is far more than a busy machine needs.
TIMEOUT_SECONDS = 60.0
RETRY_SECONDS = 0.02


@asynccontextmanager
async def deadline(
    expected: str,
    damage: Damage = Damage.SERVICE,
    seconds: float = TIMEOUT_SECONDS,
    progress: Callable[[], int] = lambda: 0,
) -> AsyncIterator[None]:
    """Raises a violation if the block takes too long. The time restarts when `progress` grows."""

    async def renew(timer: asyncio.Timeout, reached: int) -> None:
        while not timer.expired():
            if progress() > reached:
                reached = progress()
                timer.reschedule(asyncio.get_running_loop().time() + seconds)
            await asyncio.sleep(seconds / 10)

    try:
        async with asyncio.timeout(seconds) as timer:
            renewing = asyncio.create_task(renew(timer, progress()))
            try:
                yield
            finally:
                renewing.cancel()
    except TimeoutError:
        raise Violation(damage, f"waited {seconds:.0f} s for {expected}") from None


async def until(
    expected: str, condition: Callable[[], object], damage: Damage = Damage.SERVICE
) -> None:
    async with deadline(expected, damage):
        while not condition():  # noqa: ASYNC110 (the conditions are of many sources)
            await asyncio.sleep(0.01)
