"""Puts a Python function on any AG-UI frontend.

    import runbus

    def agent(run: runbus.Run) -> None:
        run.text(f"You asked: {run.prompt}")

    runbus.serve(agent)

| File          | Holds                                                              |
| ------------- | ------------------------------------------------------------------ |
| `_serve`      | `serve`: a worker, with a private hub unless it is given another   |
| `_hub`        | `Hub`: the `runbus` program as a child that dies with this process |
| `_worker`     | `Worker`: calls the function for each run                          |
| `_run`        | `Run`: what the function is given                                  |
| `_hooks`      | `Hooks`: one method for each thing that an agent can emit          |
| `_channel`    | The buffer between one run and the hub, in both directions         |
| `_connection` | The WebSocket, which is opened again whenever it drops             |
"""

from ._errors import HubError, RunEnded
from ._hooks import Hooks
from ._hub import Hub
from ._run import AsyncHooks, Run
from ._serve import serve
from ._worker import Worker

__all__ = ["AsyncHooks", "Hooks", "Hub", "HubError", "Run", "RunEnded", "Worker", "serve"]
