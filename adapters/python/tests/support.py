"""A frontend, a script as a user starts it, and a network that can be cut or stalled."""

import json
import os
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from threading import Event, Thread
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import runbus

# Seconds. It is only ever reached by a failure.
TIMEOUT = 120

ROOT = Path(__file__).parents[3]

Json = dict[str, Any]
Found = TypeVar("Found")


def eventually(check: Callable[[], Found]) -> Found:
    """Polls for what nothing announces. A hub that is away counts as not yet."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        with suppress(ConnectionError):
            if found := check():
                return found
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(pid: int) -> bool:
    with suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False


@contextmanager
def script(source: str, directory: Path) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Runs it until it says where it listens. Gives the process and that URL."""
    with subprocess.Popen(
        [sys.executable, "-c", source],
        cwd=directory,
        env=os.environ | {"RUNBUS_LISTEN": "127.0.0.1:0"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


class Client(ExitStack):
    def __init__(self, url: str, token: str, agent: str = "default") -> None:
        super().__init__()
        self.url = url
        self.token = token
        self.agent = agent

    def serve(self, function: Callable[[runbus.Run], object], **options: object) -> runbus.Worker:
        options = {"url": self.url, "token": self.token, "agent": self.agent} | options
        worker = runbus.Worker(function, **options)
        self.callback(worker.close, 0)
        return worker

    def request(self, method: str, path: str, body: object = None) -> HTTPResponse:
        hub = HTTPConnection(urlsplit(self.url).netloc, timeout=TIMEOUT)
        self.enter_context(closing(hub))
        hub.request(method, path, json.dumps(body), {"Authorization": f"Bearer {self.token}"})
        return self.enter_context(hub.getresponse())

    def publisher(self, **options: object) -> runbus.Publisher:
        publisher = runbus.Publisher(**{"url": self.url, "token": self.token} | options)
        self.callback(publisher.close, 0)
        return publisher

    def get(self, path: str) -> Json:
        return json.load(self.request("GET", path))

    def conversation(self, thread: str) -> list[tuple[str, object]]:
        messages = self.get(f"/v1/threads/{quote(thread, safe='')}")["messages"]
        return [(message["role"], message["content"]) for message in messages]

    def watch(self, run: runbus.Run) -> "Watched":
        """Watches a published run."""
        path = f"/v1/threads/{quote(run.input['threadId'], safe='')}/runs/{run.input['runId']}"
        return Watched(self, self.request("GET", f"{path}/events"), path)

    def start_once_served(self, prompt: object = "Hello") -> "Watched":
        """Starts a run as soon as the hub is back and has a worker."""
        return eventually(lambda: (watched := self.start(prompt)).status == 200 and watched)

    def start(self, prompt: object = "Hello") -> "Watched":
        message = {"role": "user", "content": prompt}
        input = {"protocolVersion": "1.0", "threadId": uuid.uuid4().hex, "messages": [message]}
        return Watched(self, self.request("POST", f"/agents/{self.agent}", input))


class Watched:
    """A run, and the events that have been read of it."""

    def __init__(self, client: Client, response: HTTPResponse, path: str | None = None) -> None:
        self.client = client
        self.status = response.status
        self.path = path or response.headers["Content-Location"]
        self.events: list[Json] = []
        self._rest: Iterator[Json] = (json.loads(it[5:]) for it in response if it[:5] == b"data:")

    def until(self, type: str | None) -> "Watched":
        for event in self._rest:
            self.events.append(event)
            if event["type"] == type:
                return self
        assert type is None, f"the run ended without {type}: {self.events[-1:]}"
        return self

    def finish(self) -> "Watched":
        return self.until(None)

    def post(self, verb: str, body: object = None) -> None:
        assert self.client.request("POST", f"{self.path}/{verb}", body).status < 300

    def record(self) -> Json:
        return self.client.get(self.path)

    def of(self, type: str) -> list[Json]:
        return [event for event in self.events if event["type"] == type]

    @property
    def text(self) -> str:
        starts = self.of("TEXT_MESSAGE_START")
        own = {event["messageId"] for event in starts if event["role"] == "assistant"}
        pieces = self.of("TEXT_MESSAGE_CONTENT")
        return "".join(event["delta"] for event in pieces if event["messageId"] in own)


class Link:
    """Relays TCP to a hub. It cuts each connection after `cut_after` bytes towards the hub.

    It also cuts one in place of each reply that `loses_reply` picks.
    """

    def __init__(self, url: str, cut_after: float = float("inf")) -> None:
        self.loses_reply: Callable[[], bool] = lambda: False
        self.connections = 0
        self.flowing = Event()
        self.flowing.set()
        self._hub = urlsplit(url)
        self._cut_after = cut_after
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self.flowing.set()
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.connections += 1
                Thread(target=self._relay, args=[near], daemon=True).start()

    def _relay(self, near: socket.socket) -> None:
        with near, socket.create_connection((self._hub.hostname, self._hub.port)) as far:
            back = Thread(target=self._pump, args=[far, near, float("inf"), True], daemon=True)
            back.start()
            self._pump(near, far, self._cut_after, False)
            back.join()

    def _pump(self, source: socket.socket, sink: socket.socket, left: float, is_back: bool) -> None:
        with suppress(OSError):
            while left > 0 and (data := source.recv(1 << 16)):
                self.flowing.wait()
                if is_back and self.loses_reply():
                    break
                sink.sendall(data)
                left -= len(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
