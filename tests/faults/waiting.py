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
    expected: str, damage: Damage = Damage.SERVICE, seconds: float = PATIENCE_SECONDS
) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Violation(damage, f"waited {seconds:.0f} s for {expected}") from None


async def until(expected: str, condition: Callable[[], object]) -> None:
    async with patience(expected):
        while not condition():  # noqa: ASYNC110 (the conditions are of many sources)
            await asyncio.sleep(0.005)
