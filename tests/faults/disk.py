"""The harness's side of disk.c, which explains the model."""

import itertools
import shutil
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Literal

FOR_GOOD = 10**9
SECTOR_BYTES = 512


@dataclass(frozen=True)
class DiskFault:
    kind: Literal["full", "sync", "kill", "nosync"]
    after: int
    times: int = FOR_GOOD


class Disk:
    """A simulated disk. A process that has `environment()` keeps its files in `cache`."""

    def __init__(self, directory: Path, library: Path) -> None:
        self._root = directory.resolve()
        self._library = library
        self.cache = self._root / "cache"
        self._platter = self._root / "platter"
        self._dirty = self._root / "dirty"
        for layer in (self.cache, self._platter, self._dirty):
            layer.mkdir(parents=True)
        self._plans = itertools.count(1)
        self.mend()

    def environment(self) -> dict[str, str]:
        return {"LD_PRELOAD": str(self._library), "DISK": str(self._root)}

    def plan(self, fault: DiskFault) -> None:
        """Takes the place of any earlier fault, at once and for the next process too."""
        link = self._root / "next fault"
        link.symlink_to(f"{next(self._plans)} {fault.kind} {fault.after} {fault.times}")
        link.replace(self._root / "fault")

    def mend(self) -> None:
        self.plan(DiskFault("sync", after=0, times=0))

    def lose_power(self, random: Random, survival: float) -> None:
        """Drops what was not synced, but for each sector with the chance `survival`.

        The process must be dead.
        """
        for dirty in sorted(self._dirty.iterdir()):
            if survival:
                self._save_some(dirty, random, survival)
            dirty.unlink()
        shutil.rmtree(self.cache)
        shutil.copytree(self._platter, self.cache)

    def _save_some(self, dirty: Path, random: Random, survival: float) -> None:
        saved = self._platter / dirty.name
        saved.touch()
        with (self.cache / dirty.name).open("rb") as cache, saved.open("r+b") as platter:
            for start, length in struct.iter_unpack("qq", dirty.read_bytes()):
                for sector in range(start - start % SECTOR_BYTES, start + length, SECTOR_BYTES):
                    if random.random() < survival:
                        cache.seek(sector)
                        platter.seek(sector)
                        platter.write(cache.read(SECTOR_BYTES))


def build_library(directory: Path) -> Path:
    library = directory / "disk.so"
    source = Path(__file__).with_name("disk.c")
    flags = ["-shared", "-fPIC", "-O1", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, "-o", library, source], check=True)
    return library
