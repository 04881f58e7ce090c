"""Keeps a private hub and its worker as the settings and the dashboard ask.

One OS thread compares what is wanted with what runs, every two seconds. That one rule covers a
saved form, an edited file, a plugin that is turned off or removed, a hub that has died, and a port
that the hub from before a restart still holds.
"""

import html
import ipaddress
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from threading import Lock, Thread
from typing import Any, NamedTuple

from agent import AgentContext
from helpers import files, plugins, runtime
from helpers.defer import EventLoopThread
from helpers.notification import NotificationManager, NotificationPriority, NotificationType
from helpers.print_style import PrintStyle
from runbus import Hub, HubError, Worker

from . import NAME, turn
from .settings import OLD_PLUGIN_WARNING, Settings, SettingsError, load, old_plugin_is_enabled

_SECONDS_BETWEEN_CHECKS = 2
_LONGEST_PAUSE = 60
_TURNED_OFF = "The plugin is turned off."
_UNREACHABLE_WARNING = (
    "In a container, nothing outside can reach this address. Set the host to 0.0.0.0, and publish "
    "the port."
)


class _Failure(NamedTuple):
    """A start that failed. With the same settings, the next waits for `pause` seconds."""

    settings: Settings
    message: str
    at: float
    pause: float

    @property
    def is_recent(self) -> bool:
        return time.monotonic() < self.at + self.pause


class _Server:
    """A hub with Agent Zero as its only worker."""

    def __init__(self, root: Path, settings: Settings) -> None:
        agent = {
            "kind": "worker",
            "description": "Agent Zero",
            "max_concurrent_runs": settings.max_concurrent_runs,
            "on_disconnect": "cancel" if settings.cancel_on_disconnect else "continue",
        }
        self.settings = settings
        with ExitStack() as stack:
            self.hub = stack.enter_context(
                Hub(
                    listen=settings.address,
                    data_dir=root / "usr" / NAME,
                    token=settings.auth_token,
                    cors_origins=settings.origins,
                    agents={"default": agent},
                    limits={"max_body_bytes": settings.max_body_size},
                )
            )
            self.worker = Worker(
                partial(turn.serve, own_token=settings.auth_token),
                self.hub.url,
                token=self.hub.token,
                # The hub keeps the limit. This leaves room for the runs that supersede others.
                capacity=2 * settings.max_concurrent_runs,
                loop=EventLoopThread(AgentContext.__name__).loop,
            )
            stack.pop_all()

    @property
    def is_healthy(self) -> bool:
        with suppress(Exception):
            return self.hub.running and not self.worker.wait(0)
        return False

    def close(self) -> None:
        with self.hub:
            self.worker.close(0)


class Service:
    def __init__(self) -> None:
        self._root = Path(files.get_abs_path())
        self._lock = Lock()
        self._watcher_started = Lock()
        self._settings: Settings | None = None
        # Whether the hub should run. `auto_start` decides at first, and later the dashboard.
        self._wanted: bool | None = None
        self._server: _Server | None = None
        self._failure: _Failure | None = None
        self._problems: list[str] = []
        self._announced: list[str] = []

    def watch(self) -> None:
        """Starts the OS thread, the first time that it is called."""
        if self._watcher_started.acquire(blocking=False):
            Thread(target=self._watch, name="runbus-service", daemon=True).start()

    def handle(self, request: Mapping[str, Any]) -> dict[str, object]:
        """Answers the dashboard, whose `action` is `status`, `start` or `stop`."""
        action = request.get("action", "status")
        if action not in ("status", "start", "stop"):
            raise ValueError("the action must be status, start or stop")
        self.watch()
        with self._lock:
            if action != "status":
                self._wanted = action == "start"
            self._reconcile()
            settings = self._server.settings if self._server else self._settings
            return {
                "running": self._server is not None,
                "wanted": bool(self._wanted),
                "url": self._server and self._server.hub.url,
                "host": settings and settings.host,
                "token": settings and settings.auth_token,
                "runs": self._server.worker.runs if self._server else 0,
                "max_runs": settings and settings.max_concurrent_runs,
                "problems": self._problems,
            }

    def _watch(self) -> None:
        while True:
            with self._lock:
                earlier = self._problems
                self._reconcile()
                # A problem is announced only if two checks find it. A busy port, say, soon passes.
                lasting = [problem for problem in self._problems if problem in earlier]
            for problem in lasting:
                if problem not in [*self._announced, _TURNED_OFF]:
                    _announce(problem)
            self._announced = lasting
            time.sleep(_SECONDS_BETWEEN_CHECKS)

    def _reconcile(self) -> None:
        problems: list[str] = []
        try:
            self._read_desired_state(problems)
            self._apply_desired_state()
        except Exception as error:
            problems.append(f"{type(error).__name__}: {error}")
        self._problems = [self._failure.message, *problems] if self._failure else problems

    def _read_desired_state(self, problems: list[str]) -> None:
        if NAME not in plugins.get_enabled_plugins(None):
            problems.append(_TURNED_OFF)
            self._settings = self._wanted = None
            return
        try:
            self._settings = load(self._root)
        except SettingsError as error:
            # A hub that runs keeps the last settings that were good.
            problems.append(str(error))
        if self._settings and self._wanted is None:
            self._wanted = self._settings.auto_start
        if old_plugin_is_enabled(self._root):
            problems.append(OLD_PLUGIN_WARNING)
        is_local = self._settings and ipaddress.ip_address(self._settings.host).is_loopback
        if is_local and runtime.is_dockerized():
            problems.append(_UNREACHABLE_WARNING)

    def _apply_desired_state(self) -> None:
        settings = self._settings if self._wanted else None
        if (server := self._server) and not (server.settings == settings and server.is_healthy):
            self._server = None
            server.close()
        if self._failure and self._failure.settings != settings:
            self._failure = None
        if settings and not self._server and not (self._failure and self._failure.is_recent):
            self._start(settings)

    def _start(self, settings: Settings) -> None:
        try:
            self._server = _Server(self._root, settings)
            self._failure = None
        except HubError as error:
            pause = min(2 * self._failure.pause, _LONGEST_PAUSE) if self._failure else 1
            self._failure = _Failure(settings, str(error), time.monotonic(), pause)
        else:
            PrintStyle.standard(f"runbus is listening on {self._server.hub.url}")


def _announce(problem: str) -> None:
    with suppress(Exception):
        PrintStyle.warning(f"runbus: {problem}")
        # Agent Zero shows a notification's message as HTML.
        NotificationManager.send_notification(
            NotificationType.WARNING,
            NotificationPriority.HIGH,
            html.escape(problem),
            title="runbus",
            display_time=15,
        )


service = Service()
