"""The attached agents: an upstream, a program that relays it, and a worker for each node."""

import asyncio
import contextlib
import json
import time
import uuid
from collections.abc import AsyncIterator, Mapping
from typing import Any

from aiohttp import ClientError, ClientSession, ClientWebSocketResponse, WSMsgType, web

from .node import Node
from .script import Kind, Run
from .waiting import RETRY_SECONDS

MAX_INPUT_BYTES = 64 << 20


def agent_of(run: Run) -> str:
    return f"worker-{run.first_node.name}" if run.kind == Kind.WORKER else run.kind


def configuration(url: str, node_names: list[str]) -> str:
    relay = f"head -n 1 | curl --silent --no-buffer --data-binary @- {url}/stdio 2>&-"
    return (
        f'[agents.upstream]\nkind = "upstream"\nurl = "{url}/upstream"\n'
        f'[agents.stdio]\nkind = "stdio"\ncommand = ["sh", "-c", "{relay}"]\n'
    ) + "".join(f'[agents.worker-{name}]\nkind = "worker"\n' for name in node_names)


@contextlib.asynccontextmanager
async def serve_upstream(runs: Mapping[str, Run]) -> AsyncIterator[str]:
    """Serves the events of `runs`, as SSE at /upstream and as lines at /stdio. Yields its URL."""

    async def produce(request: web.Request) -> web.StreamResponse:
        # A relay posts nothing if its hub died before writing the input.
        body = await request.read()
        run = _take_input(runs, json.loads(body)) if body else None
        if run is None:
            raise web.HTTPGone
        frame = b"data: %b\n\n" if request.path == "/upstream" else b"%b\n"
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            async for batch in run.batches():
                await response.write(b"".join(frame % line for line in run.offer(batch).lines))
        return response

    application = web.Application(client_max_size=MAX_INPUT_BYTES)
    application.router.add_post("/{kind}", produce)
    runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def work_for(node: Node, session: ClientSession, runs: Mapping[str, Run]) -> None:
    """Keeps a worker connected to `node`. Each connection is a new worker, with no runs."""
    while True:
        await node.in_rotation.wait()
        with contextlib.suppress(ClientError, ConnectionError):
            url = f"{node.url}/v1/workers/worker-{node.name}"
            since = time.monotonic()
            async with session.ws_connect(url, max_msg_size=MAX_INPUT_BYTES) as socket:
                abandoned = await _Worker(socket, runs).serve()
                for run in abandoned if node.may_have_lost_runs_since(since) else []:
                    run.history.allowed_endings.add("failed")
        await asyncio.sleep(RETRY_SECONDS)


def _take_input(runs: Mapping[str, Run], given: dict[str, Any]) -> Run | None:
    run = runs.get(given["forwardedProps"]["run"])
    if run:
        run.inputs.append(given)
    return run


class _Worker:
    def __init__(self, socket: ClientWebSocketResponse, runs: Mapping[str, Run]) -> None:
        self._socket = socket
        self._runs = runs
        self._jobs: dict[str, tuple[Run, asyncio.Task[None]]] = {}
        self._has_ack = asyncio.Condition()

    async def serve(self) -> list[Run]:
        """Returns the runs that it held when the connection ended."""
        hello = {"type": "hello", "worker": uuid.uuid4().hex, "capacity": 1000, "runs": {}}
        await self._socket.send_json(hello)
        try:
            with contextlib.suppress(ClientError, ConnectionError):
                async for message in self._socket:
                    if message.type == WSMsgType.TEXT:
                        await self._handle(message.data)
        finally:
            for _, producing in self._jobs.values():
                producing.cancel()
        return [run for run, _ in self._jobs.values()]

    async def _handle(self, message: str) -> None:
        match json.loads(message):
            case {"type": "start", "run": key, "input": given}:
                if run := _take_input(self._runs, given):
                    self._jobs[key] = run, asyncio.create_task(self._produce(key, run))
            case {"type": "ack", "run": key, "offset": offset} if key in self._jobs:
                self._jobs[key][0].history.acknowledge(offset)
                async with self._has_ack:
                    self._has_ack.notify_all()
            case {"type": "stop", "run": key} if key in self._jobs:
                self._jobs.pop(key)[1].cancel()

    async def _produce(self, key: str, run: Run) -> None:
        offset = 0
        with contextlib.suppress(ClientError, ConnectionError):
            async for batch in run.batches():
                items = run.offer(batch)
                await self._send(key, items.offset, items.lines, batch.is_last)
                offset = items.offset + len(items.lines)
                async with self._has_ack:
                    while run.history.acknowledged < items.events:
                        await self._has_ack.wait()
            # Nobody cancels a run whose start got no answer. An upstream then closes its stream.
            if run.will_be_cancelled:
                await self._send(key, offset, [], is_last=True)

    async def _send(self, key: str, offset: int, lines: list[bytes], is_last: bool) -> None:
        head = {"type": "items", "run": key, "offset": offset, "end": is_last}
        await self._socket.send_str(b"\n".join([json.dumps(head).encode(), *lines]).decode())
