"""One start of the `runbus` program, as a child of this process.

The hub shuts down when its stdin closes, and only this process holds the other end. So it dies
with this process, whether that exits, is killed or replaces itself.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Thread
from typing import IO, NamedTuple, cast
from weakref import WeakSet

from ._errors import HubError

_SECONDS_TO_EXIT = 40

# This process's ends of the pipes that its hubs watch.
_hub_stdins: WeakSet[IO[bytes]] = WeakSet()


def _close_hub_stdins() -> None:
    for stdin in _hub_stdins:
        stdin.close()


# A forked child would otherwise keep its parent's hubs alive.
os.register_at_fork(after_in_child=_close_hub_stdins)


class Launch(NamedTuple):
    """All that a start depends on, so that a later one is the same whatever the host changes."""

    binary: Path
    config: str
    data_dir: Path
    listen: str | None
    environment: Mapping[str, str]
    working_dir: Path


class HubProcess:
    """A hub that is starting. Call `address` next."""

    def __init__(self, launch: Launch) -> None:
        try:
            with ExitStack() as stack:
                config = stack.enter_context(tempfile.NamedTemporaryFile(suffix=".toml"))
                config.write(launch.config.encode())
                config.flush()
                self.child = _spawn(launch, config.name)
                self._config_file = stack.pop_all()
        except OSError as error:
            raise HubError(f"the hub did not start: {error}") from error
        self._stdin = cast(IO[bytes], self.child.stdin)
        _hub_stdins.add(self._stdin)
        self._last_lines: deque[str] = deque(maxlen=20)
        self._log_reader = Thread(target=self._relay_log, name="runbus-log", daemon=True)
        self._log_reader.start()

    def address(self) -> str:
        """Waits until the hub listens, and says where. Raises `HubError` if it exits instead."""
        with self._config_file, cast(IO[bytes], self.child.stdout) as stdout:
            first_line = stdout.readline().decode()
        if listening := re.search(r"listening on http://(\S+)", first_line):
            return listening[1]
        self.close()
        # The cause is the hub's final error message, without the log that came before it.
        cause = "".join(["\n", *self._last_lines]).split("\nrunbus: ", 1)[-1].strip()
        raise HubError(f"the hub did not start: {cause or self.ending}")

    @property
    def ending(self) -> str:
        """How the process ended."""
        status = self.child.returncode
        return f"it was killed by signal {-status}" if status < 0 else f"its status was {status}"

    def close(self) -> None:
        """Shuts the hub down, and waits until it has exited."""
        self._stdin.close()
        try:
            self.child.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self.child.kill()
            self.child.wait()
        self._log_reader.join(_SECONDS_TO_EXIT)

    def _relay_log(self) -> None:
        with cast(IO[bytes], self.child.stderr) as lines:
            for line in lines:
                self._last_lines.append(line.decode(errors="replace"))
                # A pipe that nobody read would stall the hub.
                with suppress(OSError, ValueError):
                    print(self._last_lines[-1], end="", file=sys.stderr, flush=True)


def _spawn(launch: Launch, config_file: str) -> subprocess.Popen[bytes]:
    flags = ["--until-stdin-closes", f"--config={config_file}", f"--data-dir={launch.data_dir}"]
    if launch.listen:
        flags.append(f"--listen={launch.listen}")
    return subprocess.Popen(
        [launch.binary, "serve", *flags],
        cwd=launch.working_dir,
        env=launch.environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # Ctrl-C is for this process, which lets its runs finish first.
        start_new_session=True,
    )
