"""The `runbus` program as a child of this process.

The hub shuts down when its stdin closes, and only this process holds the other end. So it dies
with this process, whether that exits, is killed or replaces itself.
"""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from threading import Thread
from typing import IO, Any, Self, cast
from weakref import WeakSet

from ._errors import HubError

# The hub's workers are in this process and end with it, so shutdown need not wait long.
_LIMITS = {"shutdown_timeout": "1s"}
_SECONDS_TO_EXIT = 40

# This process's ends of the pipes that its hubs watch.
_hub_stdins: WeakSet[IO[bytes]] = WeakSet()


def _close_hub_stdins() -> None:
    for stdin in _hub_stdins:
        stdin.close()


# A forked child would otherwise keep its parent's hubs alive.
os.register_at_fork(after_in_child=_close_hub_stdins)


class Hub:
    """A private hub, which is listening once this returns. Its log goes to stderr.

    `settings` are the keys of the config file, such as `cors_origins` and `limits`. Without
    `agents`, it has one worker agent named `default`. Raises `HubError` if it cannot start.
    """

    def __init__(
        self,
        *,
        listen: str | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        token: str | None = None,
        **settings: object,
    ) -> None:
        directory = Path(data_dir or os.environ.get("RUNBUS_DATA_DIR") or "runbus-data")
        token = (token or os.environ.get("RUNBUS_TOKEN", "")).strip()
        if not token and (os.environ.get("RUNBUS_STORE") or settings.get("store")) == "memory":
            token = secrets.token_urlsafe(32)
        settings.setdefault("agents", {"default": {"kind": "worker"}})
        settings["limits"] = _LIMITS | cast(dict[str, Any], settings.get("limits") or {})
        flags = [f"--data-dir={directory}", *([f"--listen={listen}"] if listen else [])]

        self._last_lines: deque[str] = deque(maxlen=20)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".toml") as config:
            config.write("\n".join(_toml_pairs(settings)))
            config.flush()
            self._spawn([f"--config={config.name}", *flags], token)
            first_line = self._stdout.readline().decode()
        listening = re.search(r"listening on (http://\S+)", first_line)
        if not listening:
            self.close()
            # The cause is the hub's final error message, without the log that came before it.
            cause = "".join(["\n", *self._last_lines]).split("\nrunbus: ", 1)[-1].strip()
            raise HubError(f"the hub did not start: {cause}")

        self.url = listening[1].replace("//0.0.0.0:", "//127.0.0.1:").replace("[::]", "[::1]")
        """The URL at which this machine reaches the hub."""
        kept = (directory / "token").absolute()
        self.token_file = kept if not token and kept.exists() else None
        """The file that holds the token, if the hub made one for itself."""
        self.token = kept.read_text("utf-8-sig").strip() if self.token_file else token
        """The hub's admin token."""

    @property
    def running(self) -> bool:
        """False once the hub has been closed, or has died."""
        return self._process.poll() is None

    def close(self) -> None:
        """Shuts the hub down, and waits until it has exited."""
        self._stdin.close()
        try:
            self._process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log_reader.join(_SECONDS_TO_EXIT)
        self._stdout.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _spawn(self, flags: list[str], token: str) -> None:
        try:
            self._process = subprocess.Popen(
                [find_binary(), "serve", "--until-stdin-closes", *flags],
                env=os.environ | {"RUNBUS_TOKEN": token},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                # Ctrl-C is for this process, which lets its runs finish first.
                start_new_session=True,
            )
        except OSError as error:
            raise HubError(f"the hub did not start: {error}") from error
        self._stdin = cast(IO[bytes], self._process.stdin)
        self._stdout = cast(IO[bytes], self._process.stdout)
        _hub_stdins.add(self._stdin)
        self._log_reader = Thread(target=self._relay_log, name="runbus-log", daemon=True)
        self._log_reader.start()

    def _relay_log(self) -> None:
        with cast(IO[bytes], self._process.stderr) as lines:
            for line in lines:
                self._last_lines.append(line.decode(errors="replace"))
                # A pipe that nobody read would stall the hub.
                with suppress(OSError, ValueError):
                    print(self._last_lines[-1], end="", file=sys.stderr, flush=True)


def find_binary() -> Path:
    """The program that came in this package's wheel, or the one that `RUNBUS_BINARY` names."""
    if named := os.environ.get("RUNBUS_BINARY"):
        return Path(named)
    # This is where `pip install --target` and the Agent Zero plugin put the program.
    places = [Path(__file__).parents[1] / "bin" / "runbus"]
    with suppress(metadata.PackageNotFoundError):
        installed = metadata.files("runbus") or []
        places += [Path(file.locate()) for file in installed if file.name == "runbus"]
    for place in places:
        if place.is_file():
            return place
    raise HubError("the runbus program is missing: install the wheel, or set RUNBUS_BINARY")


def _toml_pairs(table: Mapping[str, object]) -> list[str]:
    return [f"{_toml(key)} = {_toml(value)}" for key, value in table.items() if value is not None]


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(_toml_pairs(value))}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str | os.PathLike):
        # The hub would take `${` for a variable.
        value = os.fspath(value).replace("${", "$${")
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
