"""A program with its own pool of OS threads and its own callbacks, which runbus puts on AG-UI.

Run it with the Python package installed: python examples/threaded_host.py

A frontend can then start runs at the URL that it prints, and stop them. A line that you type begins
a run in the host itself, which viewers of the thread `terminal` see. If you kill the hub, it comes
back. Ctrl-D ends the host. docs/python.md explains each part.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import Queue
from threading import Event, Thread

import runbus

POOL_SIZE = 2
MAX_WAITING_JOBS = 100
SECONDS_PER_WORD = 0.05


@dataclass
class Job:
    question: str
    on_token: Callable[[str], None]
    on_done: Callable[[], None]
    on_error: Callable[[str], None]
    stop: Event = field(default_factory=Event)


class Assistant:
    """The host, which knows nothing of runbus. A callback that raised would kill an OS thread."""

    def __init__(self) -> None:
        self._jobs: Queue[Job] = Queue(MAX_WAITING_JOBS)
        for _ in range(POOL_SIZE):
            Thread(target=self._work, daemon=True).start()

    def submit(self, job: Job) -> None:
        self._jobs.put(job)

    def _work(self) -> None:
        while True:
            self._answer(self._jobs.get())

    def _answer(self, job: Job) -> None:
        """Stands in for a model, by repeating the question slowly."""
        if not job.question.strip():
            job.on_error("There was no question")
            return
        for word in f"You asked: {job.question}".split():
            job.on_token(f"{word} ")
            if job.stop.wait(SECONDS_PER_WORD):
                print("A job was stopped", flush=True)
                return
        job.on_done()


def main() -> None:
    assistant = Assistant()

    def answer(run: runbus.Run) -> None:
        # This function returns at once, and the pool ends the run later.
        run.keep_open()
        job = Job(run.prompt, on_token=run.text, on_done=run.done, on_error=run.error)
        run.on_cancel(job.stop.set)
        assistant.submit(job)

    with (
        runbus.Hub() as hub,
        runbus.Worker(answer, hub.url, token=hub.token),
        runbus.Publisher(hub.url, token=hub.token) as publisher,
    ):
        print(f"The hub is process {hub.pid}, and listens on {hub.url}", flush=True)
        print(f"Its token is in {hub.token_file or 'RUNBUS_TOKEN'}. Type a question.", flush=True)
        for line in sys.stdin:
            try:
                run = publisher.begin("terminal", line.strip())
            except runbus.HubError as error:
                print(error, flush=True)
                continue
            answer(run)
            run.wait()
            print("The run was cancelled" if run.cancelled else "The run has ended", flush=True)


if __name__ == "__main__":
    main()
