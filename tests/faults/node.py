"""One hub, across all of its restarts."""

import asyncio
import contextlib
import logging
import math
import os
import re
import resource
import signal
import time
from asyncio.subprocess import PIPE, STDOUT, Process
from pathlib import Path

from .judge import Damage, Violation

LISTENING = re.compile(r"is listening on (http://\S+)")
BANNER = re.compile(r"  \w|[A-Z][a-z ]+:$|$")
# The usual limit of a process, which a hub cannot raise.
DESCRIPTORS = 1024


class Node:
    def __init__(
        self, name: str, command: list[str | Path], token: str, log: logging.Logger, directory: Path
    ) -> None:
        self.name = name
        self.url = ""
        # Whether the load balancer sends it requests.
        self.in_rotation = asyncio.Event()
        self.disk_faults_met = 0
        self._command = [*command, "--listen", "127.0.0.1:0", "--until-stdin-closes"]
        self._token = token
        self._log = log
        self._directory = directory
        self._stable_since = self._keeps_runs_since = math.inf
        self._process: Process
        self._output: asyncio.Task[None] | None = None

    async def start(self, environment: dict[str, str] | None = None) -> None:
        """Returns once there is a process, which comes into rotation when it listens."""
        # These are set last, since a preloaded library is for the hub alone.
        settings = [f"{name}={value}" for name, value in (environment or {}).items()]
        self._process = await asyncio.create_subprocess_exec(
            *["prlimit", f"--nofile={DESCRIPTORS}", "env", *settings],
            *self._command,
            env={"PATH": os.environ["PATH"], "RUNBUS_TOKEN": self._token},
            cwd=self._directory,
            stdin=PIPE,
            stdout=PIPE,
            stderr=STDOUT,
            # Ctrl-C is for the harness, which would take a hub's exit for a violation.
            process_group=0,
        )
        self._output = asyncio.create_task(self._read_output())

    @property
    def is_alive(self) -> bool:
        return self._output is not None and not self._output.done()

    def require_alive(self) -> None:
        if not self.is_alive:
            raise Violation(Damage.SERVICE, f"{self.name} exited with {self._process.returncode}")

    @property
    def is_disrupted(self) -> bool:
        return self._stable_since == math.inf

    def mark_disrupted(self, *, may_lose_runs: bool = True) -> None:
        """From now until `mark_stable`, the node may drop its viewers, and perhaps its agents."""
        self._stable_since = math.inf
        if may_lose_runs:
            self._keeps_runs_since = math.inf

    def mark_stable(self) -> None:
        self._stable_since = min(self._stable_since, time.monotonic())
        self._keeps_runs_since = min(self._keeps_runs_since, time.monotonic())

    def was_disrupted_since(self, moment: float) -> bool:
        return self._stable_since > moment

    def may_have_lost_runs_since(self, moment: float) -> bool:
        return self._keeps_runs_since > moment

    def limit_descriptors(self, count: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(self._process.pid, resource.RLIMIT_NOFILE, (count, DESCRIPTORS))

    def signal(self, number: signal.Signals) -> None:
        # Process.send_signal polls first, and so may reap the child behind asyncio's back.
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    async def kill(self) -> None:
        if self._output:
            self.mark_disrupted()
            self.in_rotation.clear()
            self.signal(signal.SIGKILL)
            await asyncio.shield(self._output)

    def shut_down(self) -> None:
        """Asks for an orderly exit that waits for no run."""
        assert self._process.stdin
        self.mark_disrupted()
        self._process.stdin.close()

    async def _read_output(self) -> None:
        assert self._process.stdout
        async for raw in self._process.stdout:
            line = raw.decode(errors="replace").rstrip()
            if not BANNER.match(line):
                self._log.info("%s: %s", self.name, line)
            self.disk_faults_met += "disk fault:" in line
            if listening := LISTENING.search(line):
                self.url = listening[1]
                self.in_rotation.set()
        self.in_rotation.clear()
        await self._process.wait()
