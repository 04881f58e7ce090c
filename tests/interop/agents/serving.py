"""How an app of the checks is served."""

import socket

import uvicorn
from fastapi import FastAPI


def serve(app: FastAPI) -> None:
    """Serves `app` on a free loopback port, and prints its URL."""
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
