"""Begins runs that no client asked for."""

import atexit
import uuid
from concurrent.futures import wait
from threading import Lock
from typing import Any, Self

from ._address import Address
from ._channel import encode
from ._delivery import Delivery
from ._errors import HubError, log
from ._run import Run
from ._sender import Sender

# Seconds. The first leaves time for a hub to restart.
_BEGIN_TIMEOUT = 10.0
_FLUSH_TIMEOUT = 5.0


class Publisher:
    """Publishes the runs that this process begins by itself to the hub at `url`.

    Any OS thread may use it. It connects only for a run, and closes itself when Python exits.
    """

    def __init__(self, url: str, *, token: str | None = None) -> None:
        self._address = Address(url, token)
        self._lock = Lock()
        self._deliveries: set[Delivery] = set()
        self._is_closed = False
        atexit.register(self.close, 0)

    def begin(
        self,
        thread_id: str,
        prompt: str | list[dict[str, Any]] | None = None,
        *,
        user: str | None = None,
        project: str | None = None,
    ) -> Run:
        """Begins a run, which is open until `done`, `interrupt` or `error` is called.

        `prompt` joins the thread as the user's message. With `user`, the thread is that user's.
        Blocks until the hub has the run. Raises `HubError` if the hub refuses it, or stays away.
        """
        input = _input(thread_id, prompt)
        delivery = Delivery(self._address, thread_id, input["runId"], user, project)
        run = Run(input, Sender(delivery.channel))
        run.keep_open()
        started = {"type": "RUN_STARTED", "threadId": thread_id, "runId": input["runId"]}
        delivery.channel.offer(encode(started | {"protocolVersion": "1.0", "input": input}))
        self._wait_for_ended_runs(thread_id)
        self._start(delivery)
        try:
            if not wait([delivery.accepted], _BEGIN_TIMEOUT).done:
                raise HubError(f"the hub did not take the run: {delivery.last_trouble}")
            delivery.accepted.result()
        except BaseException:
            delivery.give_up()
            raise
        return run

    def close(self, timeout: float = 30) -> None:
        """Begins no new runs, gives the open ones `timeout` seconds, and fails those left."""
        atexit.unregister(self.close)
        with self._lock:
            self._is_closed = True
            deliveries = list(self._deliveries)
        finishes = [delivery.finished for delivery in deliveries]
        wait(finishes, timeout)
        for delivery in deliveries:
            delivery.channel.fail("The agent shut down before the run's end", "run_abandoned")
        wait(finishes, _FLUSH_TIMEOUT)
        for delivery in deliveries:
            if not delivery.finished.done():
                run = delivery.channel.run
                log.error("run %s was not published in full: %s", run, delivery.last_trouble)
                delivery.give_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait_for_ended_runs(self, thread_id: str) -> None:
        """A new run cancels the thread's earlier one, whose ending must reach the hub first."""
        with self._lock:
            earlier = [each for each in self._deliveries if each.thread_id == thread_id]
        finishes = [each.finished for each in earlier if each.channel.has_ended]
        if wait(finishes, _BEGIN_TIMEOUT).not_done:
            raise HubError("the hub has not yet taken the end of the thread's last run")

    def _start(self, delivery: Delivery) -> None:
        with self._lock:
            if self._is_closed:
                raise HubError("the publisher is closed")
            self._deliveries.add(delivery)
        delivery.finished.add_done_callback(lambda _: self._forget(delivery))
        delivery.start()

    def _forget(self, delivery: Delivery) -> None:
        with self._lock:
            self._deliveries.remove(delivery)


def _input(thread_id: str, prompt: object) -> dict[str, Any]:
    if not (isinstance(thread_id, str) and thread_id):
        raise ValueError("a thread's id is a str that is not empty")
    if not isinstance(prompt, str | list | None):
        raise TypeError(f"a prompt is a str or a list of parts, not {type(prompt).__name__}")
    message = {"id": str(uuid.uuid4()), "role": "user", "content": prompt}
    return {
        "threadId": thread_id,
        "runId": str(uuid.uuid4()),
        "messages": [message] if prompt else [],
        "tools": [],
        "context": [],
    }
