"""Deadlines, whose passing is a violation."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from .judge import Damage, Violation

# For whatever has no promised time: far more than it takes on a busy machine.
PATIENCE_SECONDS = 60.0
RETRY_SECONDS = 0.02


@asynccontextmanager
async def patience(
    expected: str,
    damage: Damage = Damage.SERVICE,
    seconds: float = PATIENCE_SECONDS,
    progress: Callable[[], int] = lambda: 0,
) -> AsyncIterator[None]:
    """The time starts again whenever `progress` has grown."""

    async def renew(deadline: asyncio.Timeout, reached: int) -> None:
        while not deadline.expired():
            if progress() > reached:
                reached = progress()
                deadline.reschedule(asyncio.get_running_loop().time() + seconds)
            await asyncio.sleep(seconds / 10)

    try:
        async with asyncio.timeout(seconds) as deadline:
            renewing = asyncio.create_task(renew(deadline, progress()))
            try:
                yield
            finally:
                renewing.cancel()
    except TimeoutError:
        raise Violation(damage, f"waited {seconds:.0f} s for {expected}") from None


async def until(expected: str, condition: Callable[[], object]) -> None:
    async with patience(expected):
        while not condition():  # noqa: ASYNC110 (the conditions are of many sources)
            await asyncio.sleep(0.005)
