"""Runs a round. Each series has a process, so that a busy one cannot hold up the others."""

import asyncio
import contextlib
import fnmatch
import hashlib
import multiprocessing
import os
import shutil
import signal
import time
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .disk import build_library
from .judge import Damage, Violation
from .plan import Series, Size, plan
from .results import Results
from .shift import Shift

STOPS = (signal.SIGINT, signal.SIGTERM)
# An event that was shown, lost and sent again has changed. A viewer that was shown more events than
# the hub has kept is already past the ending that the hub then gives the run.
SIGNS_OF_LOSS = (Damage.LOSS, Damage.CHANGE, Damage.ENDING)


@dataclass(frozen=True)
class Round:
    binary: Path
    size: Size
    seed: int
    # This is part number `part[0]` of `part[1]`.
    part: tuple[int, int] = (1, 1)
    # Patterns for the names of shifts, and for kinds of fault.
    only: str = "*"
    faults: tuple[str, ...] = ()

    def chosen(self) -> list[tuple[Series, list[str]]]:
        """Returns each series that has work, with the names of its shifts."""
        number, count = self.part
        chosen = []
        for series in plan(self.size):
            # Every part has the controls.
            names = series.names()[number - 1 :: count] if series.column else series.names()
            names = fnmatch.filter(names, self.only)
            kinds = [kind for kind in series.kinds if self._wants(kind)]
            if names and kinds:
                chosen.append((replace(series, kinds=kinds), names))
        return chosen

    def run(self, directory: Path) -> Results:
        """A shift that is interrupted, or whose process dies, counts as failed."""
        started = time.monotonic()
        library = build_library(directory)
        chosen = self.chosen()
        context = multiprocessing.get_context("fork")
        processes = [
            context.Process(
                target=_SeriesRunner(self, series, directory, library).run, args=[names]
            )
            for series, names in chosen
        ]
        for process in processes:
            process.start()
        for number in STOPS:
            signal.signal(number, lambda *_: [process.terminate() for process in processes])
        for process in processes:
            process.join()
        digest = hashlib.sha256(self.binary.read_bytes()).hexdigest()[:8]
        only = f", only {' or '.join(self.faults)}" if self.faults else ""
        results = Results(rounds=[f"{self.size}, seed {self.seed}, binary {digest}{only}"])
        for name in (name for _, names in chosen for name in names):
            path = directory / f"{name}.json"
            results.add(Results.load(path) if path.exists() else Results(failed=[name]))
        results.seconds = time.monotonic() - started
        return results

    def flags_for(self, shift: str) -> str:
        size = [] if self.size == Size.SHORT else [f"--{self.size}"]
        faults = [f"--faults '{pattern}'" for pattern in self.faults]
        return " ".join([*size, f"--seed {self.seed} --only {shift}", *faults])

    def _wants(self, kind: str) -> bool:
        return not self.faults or any(fnmatch.fnmatch(kind, pattern) for pattern in self.faults)


@dataclass
class _SeriesRunner:
    """Leaves a file of results for each shift that passes, and the log of each that fails."""

    round: Round
    series: Series
    directory: Path
    library: Path
    is_stopping: bool = False

    def run(self, names: list[str]) -> None:
        os.nice(self.series.niceness)
        with contextlib.suppress(asyncio.CancelledError):
            asyncio.run(self._run_shifts(names))

    async def _run_shifts(self, names: list[str]) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(_report_stray_error)
        for number in STOPS:
            loop.add_signal_handler(number, self._stop, asyncio.current_task())
        round_process = os.getppid()
        for name in names:
            if not self.is_stopping and os.getppid() == round_process:
                await self._run_shift(name)

    def _stop(self, task: asyncio.Task[None]) -> None:
        """Cancels only once, so that a second signal cannot cut the clean-up short."""
        if not self.is_stopping:
            self.is_stopping = True
            task.cancel()

    async def _run_shift(self, name: str) -> None:
        shift = Shift(name, self.round.seed, self.round.binary, self.library, self.directory / name)
        shift.directory.mkdir()
        results = Results(passed=[name])
        started = time.monotonic()
        try:
            if self.series.column:
                await self.series.work(shift, self.series.kinds)
                results.columns[self.series.column] = shift.stats
                took = time.monotonic() - started
                print(f"{name}: passed {shift.stats.faults.total()} faults in {took:.0f} s")
            else:
                await self._expect_loss(shift)
        except Exception as error:
            self._report_failure(shift, _first_cause(error))
        else:
            shutil.rmtree(shift.directory)
            results.save(self.directory / f"{name}.json")

    async def _expect_loss(self, shift: Shift) -> None:
        try:
            await self.series.work(shift, self.series.kinds)
        except Exception as error:
            cause = _first_cause(error)
            if not isinstance(cause, Violation) or cause.damage not in SIGNS_OF_LOSS:
                raise
            print(f"{shift.name}: as it must, the judge found {cause!s:.200}")
        else:
            raise AssertionError("a certain loss went unnoticed")

    def _report_failure(self, shift: Shift, cause: BaseException) -> None:
        if not isinstance(cause, Violation):
            traceback.print_exception(cause)
        log = shift.directory / "log"
        lines = log.read_text().splitlines() if log.exists() else []
        notable = [f"    {line:.300}" for line in lines if " INFO " not in line][-10:]
        again = f"  Its log is {log}. To run it again: {self.round.flags_for(shift.name)}"
        print("\n".join([f"{shift.name}: FAILED with {cause}", *notable, again]))


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _report_stray_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # aiohttp leaves one behind when a hub dies while a request's body is being sent.
    if not isinstance(context.get("exception"), ConnectionResetError):
        loop.default_exception_handler(context)
