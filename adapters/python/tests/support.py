"""A frontend, and a network that can be cut or stalled."""

import json
import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPResponse
from threading import Event, Thread
from typing import Any
from urllib.parse import urlsplit

import runbus

# Seconds. It is only ever reached by a failure.
TIMEOUT = 120

Json = dict[str, Any]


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

    def start(self, prompt: object = "Hello") -> "Watched":
        message = {"role": "user", "content": prompt}
        input = {"protocolVersion": "1.0", "threadId": uuid.uuid4().hex, "messages": [message]}
        return Watched(self, self.request("POST", f"/agents/{self.agent}", input))


class Watched:
    """A run, and the events that have been read of it."""

    def __init__(self, client: Client, response: HTTPResponse) -> None:
        self.client = client
        self.status = response.status
        self.path = response.headers["Content-Location"]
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
        return json.load(self.client.request("GET", self.path))

    def of(self, type: str) -> list[Json]:
        return [event for event in self.events if event["type"] == type]

    @property
    def text(self) -> str:
        starts = self.of("TEXT_MESSAGE_START")
        own = {event["messageId"] for event in starts if event["role"] == "assistant"}
        pieces = self.of("TEXT_MESSAGE_CONTENT")
        return "".join(event["delta"] for event in pieces if event["messageId"] in own)


class Link:
    """Relays TCP to a hub. It cuts each connection after `cut_after` bytes towards the hub."""

    def __init__(self, url: str, cut_after: float = float("inf")) -> None:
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
            back = Thread(target=self._pump, args=[far, near, float("inf")], daemon=True)
            back.start()
            self._pump(near, far, self._cut_after)
            back.join()

    def _pump(self, source: socket.socket, sink: socket.socket, left: float) -> None:
        with suppress(OSError):
            while left > 0 and (data := source.recv(1 << 16)):
                self.flowing.wait()
                sink.sendall(data)
                left -= len(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
