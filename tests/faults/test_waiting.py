"""A deadline spares a run that moves, and finds one that stands still."""

import asyncio

import pytest

from .judge import Damage, History, Violation
from .waiting import deadline


class FastLoop(asyncio.SelectorEventLoop):
    """Each iteration of this loop takes a second, whatever the real clock says."""

    now = 0.0

    def time(self):
        return self.now

    def tick(self):
        self.now += 1
        self.call_soon(self.tick)


def drive(offered, shown, then_seconds):
    """Shows an event every 30 s, and then stands still."""
    history = History("r")
    history.offer(0, [b"{}"] * offered)

    async def run():
        asyncio.get_running_loop().tick()
        async with deadline("the run", Damage.ENDING, 60, history.progress):
            for at in range(shown):
                await asyncio.sleep(30)
                history.show(at, [b"{}"])
            await asyncio.sleep(then_seconds)
        return len(history.shown)

    with asyncio.Runner(loop_factory=FastLoop) as runner:
        return runner.run(run())


def test_a_run_that_moves_may_outlast_the_deadline():
    assert drive(offered=10, shown=10, then_seconds=50) == 10


@pytest.mark.parametrize(
    ("offered", "shown", "then_seconds"),
    [(10, 0, 80), (10, 5, 80), (1, 10, 0)],
    ids=["never moves", "stops halfway", "moves by events that nobody sent"],
)
def test_a_run_that_stands_still_is_a_violation(offered, shown, then_seconds):
    with pytest.raises(Violation, match="waited 60 s for the run") as found:
        drive(offered, shown, then_seconds)
    assert found.value.damage == Damage.ENDING
