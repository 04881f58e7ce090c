"""Posts one published run's items to the hub, on an OS thread of its own.

A request is repeated as it stands until the hub answers it. Its offset keeps that from doubling an
item, and a run that has ended accepts only an exact repeat of its last request.
"""

import random
from concurrent.futures import Future
from contextlib import closing
from http.client import HTTPException
from threading import Event, Thread
from urllib.parse import quote, urlencode

from ._address import Address
from ._channel import Channel, Limits, failure
from ._errors import HubError, log
from ._http import HttpConnection, Reply

# These are a hub's defaults, since it does not tell a publisher its limits.
_LIMITS = Limits(window=1 << 20, item=10 << 20)
# Times are in seconds. A quiet run posts no items this often, which is how it learns of a Stop.
_POLL_INTERVAL = 1.0
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_LONGEST_RETRY_AFTER = 30.0


class Delivery:
    """Empties `channel` into a published run, from `start` until the run is over."""

    def __init__(
        self, address: Address, thread_id: str, run_id: str, user: str | None, project: str | None
    ) -> None:
        self.thread_id = thread_id
        self.channel = Channel(run_id, _LIMITS, lambda _: self._has_items.set())
        # Completes once the hub has created the run, or with the `HubError` that says why not.
        self.accepted: Future[None] = Future()
        self.finished: Future[None] = Future()
        self.last_trouble = "it did not answer"
        self._has_items = Event()
        self._given_up = Event()
        self._path = f"/v1/threads/{quote(thread_id, safe='')}/runs/{run_id}/events"
        self._query = {} if project is None else {"project": project}
        headers = {} if user is None else {"X-Runbus-User": quote(user, safe="")}
        self._http = HttpConnection(address, headers)

    def start(self) -> None:
        Thread(target=self._deliver, name="runbus-publisher", daemon=True).start()

    def give_up(self) -> None:
        """Drops what the hub lacks. The hub fails the run once it has been silent for too long."""
        self._given_up.set()
        self.channel.stop(is_cut_short=True)
        self._has_items.set()

    def _deliver(self) -> None:
        is_whole = False
        try:
            with closing(self._http):
                is_whole = self._post_all()
        except Exception as error:
            if not self.accepted.done():
                self.accepted.set_exception(error)
            elif not self._given_up.is_set():
                log.error("run %s was not published in full: %s", self.channel.run, error)
        finally:
            self.channel.stop(is_cut_short=not is_whole)
            self.finished.set_result(None)

    def _post_all(self) -> bool:
        """Returns whether the hub took all of the run, which it does not after a Stop."""
        while not self._given_up.is_set():
            self.channel.fail_if_abandoned()
            if not self._has_items.wait(_POLL_INTERVAL):
                self.channel.keep_alive()
            self._has_items.clear()
            batch = self.channel.take()
            if batch is None:
                continue
            reply = self._post(batch.offset, batch.lines)
            if reply.code == "run_ended" and self.accepted.done():
                return False
            if reply.status != 200 or reply.next_offset is None:
                self._fail_the_refused_run(reply, batch.offset)
                raise HubError(f"the hub refused the run: {reply.cause}")
            self.channel.acknowledge(batch.next_offset)
            if not self.accepted.done():
                self.accepted.set_result(None)
            if batch.is_last:
                return True
        return False

    def _fail_the_refused_run(self, reply: Reply, offset: int) -> None:
        """The hub keeps a run open after an item that it cannot read, but the run has a hole."""
        if reply.status in (400, 413) and self.accepted.done():
            ending = failure("The hub refused one of the agent's events", "agent_failed")
            self._post(reply.next_offset or offset, ending)

    def _post(self, offset: int, lines: bytes) -> Reply:
        """Returns the first answer that is not worth another try."""
        path = f"{self._path}?{urlencode({'offset': offset, **self._query})}"
        pause = _FIRST_PAUSE
        while not self._given_up.is_set():
            retry_after = 0.0
            try:
                reply = self._http.post(path, lines)
            except (OSError, HTTPException) as error:
                self.last_trouble = str(error) or type(error).__name__
            else:
                if reply.status < 500 and reply.status not in (408, 429):
                    return reply
                self.last_trouble = reply.cause
                retry_after = min(reply.retry_after, _LONGEST_RETRY_AFTER)
            # A connection that the hub closed while it was idle costs one try, and is no news.
            if pause == 2 * _FIRST_PAUSE:
                log.warning("run %s waits for the hub: %s", self.channel.run, self.last_trouble)
            self.channel.fail_if_abandoned()
            self._given_up.wait(max(retry_after, pause * random.uniform(0.5, 1)))
            pause = min(2 * pause, _LONGEST_PAUSE)
        raise HubError("the publisher gave up")
