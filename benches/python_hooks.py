"""How many text hooks a second Python threads get to a viewer, with none lost.

Usage: python benches/python_hooks.py [--hooks N] [--rounds N]
Needs the runbus wheel, `adapters/python/requirements.txt`, and curl.

The peer is what a host would otherwise write: the official Python SDK's encoder, a bounded queue
that is drained in batches, and uvicorn. It stores nothing, while runbus syncs each hook to disk
before the viewer sees it. A round is timed from the request to the viewer's last byte.
"""

import argparse
import json
import queue
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

import runbus
import uvicorn
from ag_ui.core import TextMessageContentEvent
from ag_ui.encoder import EventEncoder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route

TOKEN = "the-benchmarks-token"
# Runs at once, and threads in each.
SHAPES = [(1, 1), (1, 4), (4, 1)]


def emit_from_threads(say: Callable[[str], None], threads: int, each: int) -> None:
    def count(thread: int) -> None:
        for number in range(each):
            say(f"{thread}:{number} ")

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(count, range(threads)))


@contextmanager
def through_runbus(directory: Path) -> Iterator[str]:
    def agent(run: runbus.Run) -> None:
        emit_from_threads(run.text, **run.input["forwardedProps"])

    with (
        runbus.Hub(listen="127.0.0.1:0", data_dir=directory / "data", token=TOKEN) as hub,
        runbus.Worker(agent, hub.url, token=TOKEN),
    ):
        yield hub.url


@contextmanager
def through_the_sdk() -> Iterator[str]:
    def stream(shape: dict[str, int]) -> Iterator[str]:
        frames: queue.Queue[str] = queue.Queue(30_000)
        encode = EventEncoder().encode

        def say(delta: str) -> None:
            frames.put(encode(TextMessageContentEvent(message_id="m", delta=delta)))

        Thread(target=emit_from_threads, args=[say], kwargs=shape, daemon=True).start()
        left = shape["threads"] * shape["each"]
        while left:
            batch = [frames.get() for _ in range(max(1, frames.qsize()))]
            left -= len(batch)
            yield "".join(batch)

    async def endpoint(request: Request) -> StreamingResponse:
        return StreamingResponse(stream((await request.json())["forwardedProps"]))

    app = Starlette(routes=[Route("/", endpoint, methods=["POST"])])
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def measure(url: str, directory: Path, runs: int, threads: int, hooks: int) -> float:
    each = hooks // (runs * threads)
    body = json.dumps({"messages": [], "forwardedProps": {"threads": threads, "each": each}})
    curl = ["curl", "-fsS", "--noproxy", "*", "--max-time", "300", url, "-d", body]
    curl += ["-H", f"Authorization: Bearer {TOKEN}"]
    files = [directory / f"viewer-{run}" for run in range(runs)]
    began = time.perf_counter()
    viewers = [subprocess.Popen([*curl, "-o", file]) for file in files]
    if any([viewer.wait() for viewer in viewers]):
        sys.exit("a viewer failed")
    seconds = time.perf_counter() - began
    for file in files:
        verify(file, threads, each)
    return runs * threads * each / seconds


def verify(stream: Path, threads: int, each: int) -> None:
    """Each thread's hooks must all be there, once and in order."""
    counts = [0] * threads
    for line in stream.read_text().splitlines():
        if '"TEXT_MESSAGE_CONTENT"' in line:
            thread, number = map(int, json.loads(line.removeprefix("data:"))["delta"].split(":"))
            if number != counts[thread]:
                sys.exit(f"thread {thread}'s hook {number} came in place of {counts[thread]}")
            counts[thread] += 1
    if counts != [each] * threads:
        sys.exit(f"of {each} hooks from each thread, {counts} came")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--hooks", type=int, default=400_000, help="in each round")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median is shown")
    options = parser.parse_args()
    # Not in /tmp, which may be memory, where a sync costs nothing.
    with (
        tempfile.TemporaryDirectory(dir=".") as scratch,
        through_runbus(directory := Path(scratch)) as hub,
        through_the_sdk() as peer,
    ):
        rows = ["runs  threads each  runbus hooks/s  SDK + uvicorn  ratio"]
        for runs, threads in SHAPES:
            rounds = [
                [measure(url, directory, runs, threads, options.hooks) for url in (hub, peer)]
                for _ in range(options.rounds)
            ]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            rows.append(f"{runs:4} {threads:13} {ours:15,.0f} {theirs:14,.0f} {ours / theirs:6.2f}")
    print(*rows, "No hook was lost, doubled or out of order.", sep="\n")


if __name__ == "__main__":
    main()
