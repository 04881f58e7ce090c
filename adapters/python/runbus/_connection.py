"""The worker's side of the wire in docs/workers.md.

One OS thread connects and reads, and another writes. Neither runs an agent's code nor uses asyncio,
so a busy or patched event loop cannot make the hub think that this worker is dead.
"""

import json
import logging
import random
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from threading import Condition, Event, Thread
from typing import Any
from urllib.parse import quote

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from ._address import Address
from ._channel import Batch, Channel, Limits, encode
from ._errors import HubError, log

# Times are in seconds.
_FIRST_PAUSE = 0.05
# This is well within the 15 that a hub waits for a lost worker by default.
_LONGEST_PAUSE = 2.0
_TIMEOUT = 10.0
_CLOSE_TIMEOUT = 0.25
_KEEP_ALIVE_INTERVAL = 10.0
# A run's input is at most a thread, which a hub limits to half of this by default.
_MAX_MESSAGE_BYTES = 512 << 20

# At DEBUG, the library would log the token.
_wire_log = logging.getLogger("runbus.wire")
_wire_log.setLevel(logging.INFO)


class Connection:
    """Holds each run's channel from its `start` to its `stop`, across dropped sockets."""

    def __init__(
        self,
        address: Address,
        agent: str,
        capacity: int,
        on_start: Callable[[dict[str, Any], Channel], None],
    ) -> None:
        scheme = "wss" if address.is_secure else "ws"
        path = f"{address.path}/v1/workers/{quote(agent, safe='')}"
        self._url = f"{scheme}://{address.host_and_port}{path}"
        self._address = address
        self._id = uuid.uuid4().hex
        self._capacity = capacity
        self._on_start = on_start
        self._socket: ClientConnection | None = None
        self._channels: dict[str, Channel] = {}
        self._run_stopped = Condition()
        # Each channel is in here at most once. `None` ends a socket's writer.
        self._ready: SimpleQueue[Channel | None] = SimpleQueue()
        self._closing = Event()
        self._welcomed: Future[None] = Future()
        self.ended: Future[None] = Future()

    @property
    def runs(self) -> int:
        return len(self._channels)

    def open(self) -> None:
        """Returns once the hub has welcomed this worker."""
        Thread(target=self._keep_connected, name="runbus-reader", daemon=True).start()
        self._welcomed.result()

    def drain(self, timeout: float) -> None:
        """Takes no new runs, and waits for the live ones."""
        self._capacity = 0
        if socket := self._socket:
            with suppress(ConnectionClosed):
                socket.send(json.dumps({"type": "capacity", "capacity": 0}))
                # A run that the hub had already assigned arrives before the answer.
                socket.ping().wait(min(timeout, _TIMEOUT))
        with self._run_stopped:
            self._run_stopped.wait_for(lambda: not self._channels, timeout)

    def close(self) -> None:
        """Leaves for good, which ends any run that is left."""
        self._closing.set()
        if socket := self._socket:
            socket.close()
        self.ended.exception()

    def _keep_connected(self) -> None:
        failure = None
        try:
            self._reconnect_until_closed()
        except Exception as error:
            failure = error
        for run in list(self._channels):
            self._stop(run)
        if not self._welcomed.done():
            self._welcomed.set_exception(failure or HubError("the worker was closed"))
        elif failure:
            log.error("the worker has stopped: %s", failure)
        if failure:
            self.ended.set_exception(failure)
        else:
            self.ended.set_result(None)

    def _reconnect_until_closed(self) -> None:
        pause = _FIRST_PAUSE
        while not self._closing.is_set():
            try:
                self._serve_one_socket()
            except (OSError, WebSocketException) as error:
                # While a hub restarts, its proxy may answer with any other status.
                is_refused = _status(error) in (401, 403)
                if is_refused or not self._welcomed.done():
                    raise HubError(f"cannot serve {self._url}: {_cause(error)}") from error
                if self._socket and not self._closing.is_set():
                    log.warning("lost the hub, and will connect again: %s", _cause(error))
            pause = _FIRST_PAUSE if self._socket else min(pause * 2, _LONGEST_PAUSE)
            self._socket = None
            self._closing.wait(pause * random.uniform(0.5, 1))

    def _serve_one_socket(self) -> None:
        with connect(
            self._url,
            additional_headers=self._address.headers,
            proxy=None if self._address.is_local else True,
            compression=None,
            open_timeout=_TIMEOUT,
            ping_interval=_TIMEOUT / 2,
            ping_timeout=_TIMEOUT,
            close_timeout=_CLOSE_TIMEOUT,
            max_size=_MAX_MESSAGE_BYTES,
            logger=_wire_log,
        ) as socket:
            limits = self._handshake(socket)
            self._socket = socket
            for channel in self._channels.values():
                channel.rewind()
            writer = Thread(target=self._write, args=[socket], name="runbus-writer", daemon=True)
            writer.start()
            if not self._welcomed.done():
                self._welcomed.set_result(None)
            try:
                self._listen(socket, limits)
            finally:
                self._ready.put(None)
                socket.close()
                writer.join()

    def _handshake(self, socket: ClientConnection) -> Limits:
        runs = {run: channel.steered for run, channel in self._channels.items()}
        hello = {"type": "hello", "worker": self._id, "capacity": self._capacity, "runs": runs}
        socket.send(json.dumps(hello))
        while (message := _read(socket, _TIMEOUT))["type"] != "welcome":
            pass
        return Limits(message["window"], message["maxItemBytes"])

    def _listen(self, socket: ClientConnection, limits: Limits) -> None:
        while not self._closing.is_set():
            due = time.monotonic() + _KEEP_ALIVE_INTERVAL
            with suppress(TimeoutError):
                while (left := due - time.monotonic()) > 0:
                    self._handle(_read(socket, left), limits)
            for channel in self._channels.values():
                channel.keep_alive()

    def _handle(self, message: dict[str, Any], limits: Limits) -> None:
        run = message.get("run", "")
        match message["type"], self._channels.get(run):
            case "start", None:
                self._channels[run] = Channel(run, limits, self._ready.put)
                self._on_start(message["input"], self._channels[run])
            case "ack", Channel() as channel:
                channel.acknowledge(message["offset"])
            case "steer", Channel() as channel:
                channel.steer(message["message"])
            case "stop", Channel():
                self._stop(run)

    def _stop(self, run: str) -> None:
        self._channels[run].stop()
        with self._run_stopped:
            del self._channels[run]
            self._run_stopped.notify_all()

    def _write(self, socket: ClientConnection) -> None:
        """Sends what the channels have. Items emitted during one send form the next batch."""
        while channel := self._ready.get():
            if batch := channel.take():
                # If this fails, the channel still has the items for the next socket.
                with suppress(ConnectionClosed):
                    socket.send(_items_message(channel.run, batch), text=True)


def _items_message(run: str, batch: Batch) -> bytes:
    header = encode({"type": "items", "run": run, "offset": batch.offset, "end": batch.is_last})
    return b"\n".join([header, batch.lines]) if batch.lines else header


def _read(socket: ClientConnection, timeout: float | None = None) -> dict[str, Any]:
    first_line = socket.recv(timeout, decode=False).partition(b"\n")[0]
    message: dict[str, Any] = json.loads(first_line)
    if message["type"] == "error":
        raise HubError(f"the hub turned this worker away: {message['message']}")
    return message


def _status(error: Exception) -> int | None:
    return error.response.status_code if isinstance(error, InvalidStatus) else None


def _cause(error: Exception) -> str:
    """Describes an error, in the hub's own words if it is the hub that refused."""
    if isinstance(error, InvalidStatus):
        with suppress(ValueError, LookupError, TypeError):
            return f"{json.loads(error.response.body)['error']['message']} ({_status(error)})"
    return str(error)
