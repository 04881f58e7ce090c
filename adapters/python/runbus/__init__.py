"""Puts a Python function on any AG-UI frontend.

    import runbus

    def agent(run: runbus.Run) -> None:
        run.text(f"You asked: {run.prompt}")

    runbus.serve(agent)

| File          | Holds                                                              |
| ------------- | ------------------------------------------------------------------ |
| `_serve`      | `serve`: a worker, with a private hub unless it is given another   |
| `_hub`        | `Hub`: a private hub, which is started again whenever it dies      |
| `_process`    | The `runbus` program as a child that dies with this process        |
| `_worker`     | `Worker`: calls the function for each run                          |
| `_connection` | A worker's WebSocket, which is opened again whenever it drops      |
| `_publisher`  | `Publisher`: begins runs that no client asked for                  |
| `_delivery`   | Posts a published run's items, and repeats what gets no answer     |
| `_http`       | A published run's HTTP connection                                  |
| `_address`    | A hub's URL and token                                              |
| `_run`        | `Run`: what the function is given, and what a publisher begins     |
| `_hooks`      | `Hooks`: one method for each thing that an agent can emit          |
| `_sender`     | Who waits for the hub and for how long, and who gets an exception  |
| `_channel`    | The buffer between one run and the hub, in both directions         |
"""

from ._errors import HubError, RunEnded
from ._hooks import Hooks
from ._hub import Hub
from ._publisher import Publisher
from ._run import AsyncHooks, Run
from ._serve import serve
from ._worker import Worker

__all__ = [
    "AsyncHooks",
    "Hooks",
    "Hub",
    "HubError",
    "Publisher",
    "Run",
    "RunEnded",
    "Worker",
    "serve",
]
