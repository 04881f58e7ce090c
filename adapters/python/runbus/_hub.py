"""A private hub, which is started again whenever it dies."""

import json
import os
import secrets
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any, Self, cast

from ._errors import HubError, log
from ._process import HubProcess, Launch

# The hub's workers are in this process and end with it, so shutdown need not wait long.
_LIMITS = {"shutdown_timeout": "1s"}
# Seconds before a restart. The pause doubles until a hub has outlived the longest one.
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 30.0


class Hub:
    """A private hub, which is listening once this returns. Its log goes to stderr.

    `settings` are the keys of the config file, such as `cors_origins` and `limits`. Without
    `agents`, it has one worker agent named `default`. Raises `HubError` if it cannot start. If it
    dies later, it is started again with the same address, data and token.
    """

    def __init__(
        self,
        *,
        listen: str | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        token: str | None = None,
        **settings: object,
    ) -> None:
        directory = Path(data_dir or os.environ.get("RUNBUS_DATA_DIR") or "runbus-data").absolute()
        token = (token or os.environ.get("RUNBUS_TOKEN", "")).strip()
        if not token and (os.environ.get("RUNBUS_STORE") or settings.get("store")) == "memory":
            token = secrets.token_urlsafe(32)
        settings.setdefault("agents", {"default": {"kind": "worker"}})
        settings["limits"] = _LIMITS | cast(dict[str, Any], settings.get("limits") or {})
        config = "\n".join(_toml_pairs(settings))
        environment = os.environ | {"RUNBUS_TOKEN": token}
        launch = Launch(find_binary(), config, directory, listen, environment, Path.cwd())
        self._process = HubProcess(launch)
        address = self._process.address()

        self.url = f"http://{address}".replace("//0.0.0.0:", "//127.0.0.1:").replace(
            "[::]", "[::1]"
        )
        """The URL at which this machine reaches the hub."""
        kept = directory / "token"
        self.token_file = kept if not token and kept.exists() else None
        """The file that holds the token, if the hub made one for itself."""
        self.token = kept.read_text("utf-8-sig").strip() if self.token_file else token
        """The hub's admin token."""

        environment = environment | {"RUNBUS_TOKEN": self.token}
        self._relaunch = launch._replace(listen=address, environment=environment)
        self._is_listening = True
        self._closing = Event()
        # This keeps a restart from making a process that `close` has missed.
        self._spawning = Lock()
        self._watcher = Thread(target=self._keep_running, name="runbus-hub", daemon=True)
        self._watcher.start()

    @property
    def running(self) -> bool:
        """False once the hub has been closed, and from its death until it listens again."""
        return self._is_listening and not self._closing.is_set()

    @property
    def pid(self) -> int:
        """The id of the hub's newest process."""
        return self._process.child.pid

    def close(self) -> None:
        """Shuts the hub down for good, and waits until it has exited."""
        with self._spawning:
            self._closing.set()
        self._process.close()
        self._watcher.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _keep_running(self) -> None:
        pause = _FIRST_PAUSE
        trouble = self._wait_for_death()
        while not self._closing.is_set():
            log.error("%s; it will be started again at %s in %g s", trouble, self.url, pause)
            self._closing.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            try:
                self._restart()
            except HubError as error:
                trouble = str(error)
                continue
            started_at = time.monotonic()
            trouble = self._wait_for_death()
            if time.monotonic() - started_at > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE

    def _restart(self) -> None:
        with self._spawning:
            if self._closing.is_set():
                raise HubError("the hub was closed")
            self._process = HubProcess(self._relaunch)
        self._process.address()
        self._is_listening = True
        log.warning("the hub is listening on %s again", self.url)

    def _wait_for_death(self) -> str:
        self._process.child.wait()
        self._is_listening = False
        self._process.close()
        return f"the hub has died: {self._process.ending}"


def find_binary() -> Path:
    """The program that came in this package's wheel, or the one that `RUNBUS_BINARY` names."""
    if named := os.environ.get("RUNBUS_BINARY"):
        return Path(shutil.which(named) or named).absolute()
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
