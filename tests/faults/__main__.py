"""Puts a runbus binary through a round of faults, and exits with 1 if it broke a promise."""

import argparse
import asyncio
import fnmatch
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from . import cluster, one_node
from .disk import build_library
from .judge import Damage, Violation
from .shift import Shift
from .stats import Stats, table

ONE_NODE = "One node"
THREE_NODES = "Three nodes"


@dataclass(frozen=True)
class Series:
    """Shifts of one sort, which run one after another. Different series run side by side."""

    name: str
    shifts: int
    work: Callable[[Shift], Awaitable[None]]
    # The column of the final table that its figures go to. A control has none.
    column: str | None


def plan(is_long: bool, library: Path) -> list[Series]:
    unsynced = partial(one_node.run_without_sync, library=library)
    unreplicated = partial(cluster.run_shift, kinds=[cluster.UNSAFE_FAILOVER], producers=0)
    controls = [
        Series("control-sync-off", 1, partial(expect_loss, unsynced), None),
        Series("control-asynchronous-standby", 1, partial(expect_loss, unreplicated), None),
    ]
    shifts, faults, events = (12, 40, 420_000) if is_long else (1, 12, 0)
    shift = partial(one_node.run_shift, library=library, faults=faults, events=events)
    alone = [
        Series("one-node-short-runs", shifts, partial(shift, pace=one_node.SHORT_RUNS), ONE_NODE),
        Series("one-node-long-runs", shifts, partial(shift, pace=one_node.LONG_RUNS), ONE_NODE),
    ]
    if is_long:
        together = partial(cluster.run_shift, kinds=list(cluster.FAULTS))
        clusters = [Series(f"cluster-{letter}", 8, together, THREE_NODES) for letter in "ab"]
        return [*controls, *alone, *clusters]
    nodes = partial(cluster.run_shift, kinds=list(cluster.NODE_FAULTS))
    database = partial(cluster.run_shift, kinds=list(cluster.DATABASE_FAULTS))
    return [
        *controls,
        *alone,
        Series("cluster-nodes", 1, nodes, THREE_NODES),
        Series("cluster-database", 1, database, THREE_NODES),
    ]


async def expect_loss(work: Callable[[Shift], Awaitable[None]], shift: Shift) -> None:
    """Runs a control: a set-up that is known to lose events, and that the judge must fail."""
    try:
        await work(shift)
    except Exception as error:
        cause = first_cause(error)
        # An event that was shown, lost and sent again has changed.
        if not isinstance(cause, Violation) or cause.damage not in (Damage.LOSS, Damage.CHANGE):
            raise
        print(f"{shift.name}: as it must, the judge found {cause}")
    else:
        raise AssertionError("a certain loss went unnoticed")


def first_cause(error: BaseException) -> BaseException:
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def report_stray_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # aiohttp leaves one behind when a hub dies while a request's body is being sent.
    if not isinstance(context.get("exception"), ConnectionResetError):
        loop.default_exception_handler(context)


class Round:
    def __init__(self, options: argparse.Namespace, directory: Path) -> None:
        self._options = options
        self._directory = directory
        self.columns = {ONE_NODE: Stats(), THREE_NODES: Stats()}
        self.passed = self.failed = 0
        self.was_interrupted = False

    async def run(self) -> None:
        all_series = plan(self._options.long, build_library(self._directory))
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(report_stray_error)
        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(self._run_series(series)) for series in all_series]
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, self._interrupt, running)

    def _interrupt(self, all_series: list[asyncio.Task[None]]) -> None:
        """Cancels the round only once, so that a second signal cannot cut the clean-up short."""
        if not self.was_interrupted:
            self.was_interrupted = True
            for series in all_series:
                series.cancel()

    async def _run_series(self, series: Series) -> None:
        names = [f"{series.name}-{number + 1}" for number in range(series.shifts)]
        for name in fnmatch.filter(names, self._options.only):
            shift = Shift(name, self._options.seed, self._options.binary, self._directory / name)
            shift.directory.mkdir()
            started = time.monotonic()
            try:
                await series.work(shift)
            except Exception as error:
                self._report_failure(shift, first_cause(error))
                if self.was_interrupted:
                    return
                continue
            self.passed += 1
            shutil.rmtree(shift.directory)
            if series.column:
                self.columns[series.column].add(shift.stats)
                faults = shift.stats.faults.total()
                took = time.monotonic() - started
                print(f"{name}: passed {faults} faults in {took:.0f} s")

    def _report_failure(self, shift: Shift, cause: BaseException) -> None:
        self.failed += 1
        if not isinstance(cause, Violation):
            traceback.print_exception(cause)
        log = shift.directory / "log"
        lines = log.read_text().splitlines() if log.exists() else []
        notable = [line for line in lines if " INFO " not in line]
        print(f"{shift.name}: FAILED with {cause}", *notable[-10:], sep="\n    ")
        again = f"{'--long ' * self._options.long}--seed {shift.seed} --only {shift.name}"
        print(f"  Its log is {log}. To run it again: {again}")


def program(name: str) -> Path:
    path = shutil.which(name)
    if path is None:
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    return Path(path).resolve()


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/faults/run", description=__doc__)
    parser.add_argument("binary", type=program, help="the runbus to test")
    parser.add_argument("--long", action="store_true", help="1,000 faults and 10M events, or more")
    parser.add_argument("--seed", type=int, default=1, help="of every choice (default: 1)")
    parser.add_argument("--only", default="*", metavar="SHIFTS", help="such as 'cluster-*'")
    options = parser.parse_args()

    directory = Path(tempfile.mkdtemp(prefix="runbus-faults-"))
    started = time.monotonic()
    round_ = Round(options, directory)
    try:
        asyncio.run(round_.run())
    finally:
        if not round_.failed:
            shutil.rmtree(directory)
    if not (round_.passed or round_.failed or round_.was_interrupted):
        parser.error(f"no shift is named {options.only}")
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"\n{table(round_.columns)}\n")
    print(
        f"Seed {options.seed}: {round_.passed} shifts passed and {round_.failed} failed, in"
        f" {time.monotonic() - started:.0f} s. The harness held {megabytes} MiB at most."
    )
    if round_.was_interrupted:
        print("The round was interrupted, and these are only the shifts that had ended.")
    return 1 if round_.failed or round_.was_interrupted else 0


sys.exit(main())
