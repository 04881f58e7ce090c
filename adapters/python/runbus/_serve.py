"""The one call that a script needs."""

import os
import shlex
import signal
import threading
from contextlib import ExitStack, suppress
from typing import Any

from ._hub import Hub
from ._worker import Function, Worker


def serve(
    function: Function,
    url: str | None = None,
    *,
    token: str | None = None,
    agent: str = "default",
    capacity: int = 100,
    **settings: Any,  # noqa: ANN401
) -> None:
    """Serves `function` until Ctrl-C or SIGTERM, and then lets its live runs finish.

    With a `url` it is a `Worker` of that hub. Without, it starts a private `Hub` with `settings`.
    """
    if url is not None and settings:
        raise TypeError(f"only a private hub takes {', '.join(settings)}; leave out the URL")
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, earlier)
        banner = f"Serving the agent {agent} for {url}"
        if url is None:
            settings.setdefault("agents", {agent: {"kind": "worker"}})
            hub = stack.enter_context(Hub(token=token, **settings))
            banner = _banner(hub, agent, token)
            url = hub.url
            token = hub.token
        worker = Worker(function, url, token=token, agent=agent, capacity=capacity)
        stack.enter_context(worker)
        print(banner, flush=True)
        # A signal that reaches another OS thread is handled only when this one wakes.
        while not worker.wait(1):
            pass


def _banner(hub: Hub, agent: str, given_token: str | None) -> str:
    """Shows a request to paste. Output often ends up in logs, so it never has a lasting token."""
    if hub.token_file:
        token = f"$(cat {shlex.quote(str(hub.token_file))})"
    elif given_token or os.environ.get("RUNBUS_TOKEN"):
        token = "$RUNBUS_TOKEN"
    else:
        token = hub.token
    path = "/" if agent == "default" else f"/agents/{agent}"
    body = '{"messages":[{"role":"user","content":"Hello"}]}'
    return (
        f"runbus is listening on {hub.url}\n\nTry it:\n"
        f"  curl -N '{hub.url}{path}' -H \"Authorization: Bearer {token}\" -d '{body}'\n"
    )
