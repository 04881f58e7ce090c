"""A run's methods in the hands of a host's own OS threads and tasks."""

import asyncio
import contextvars
import os
import signal
from contextlib import closing
from queue import SimpleQueue
from threading import Event, Lock, Thread

import pytest
import runbus
from support import TIMEOUT, Client, Link, eventually, script

# Twice the window of 1 MiB.
PIECES = ["x" * 10_000] * 210


def hand_over(client, timeout=TIMEOUT, **options):
    """Starts a run that is kept open. The test's own OS thread then plays the host's."""
    runs = SimpleQueue()

    def agent(run):
        run.keep_open(timeout)
        runs.put(run)
        return "This is ignored"

    client.serve(agent, **options)
    watched = client.start()
    return watched, runs.get(timeout=TIMEOUT)


def call_every_kind_of_hook(hooks):
    return [
        hooks.text("late"),
        hooks.text(None),
        hooks.reasoning("late"),
        hooks.tool_call("f", {}),
        hooks.emit({"type": "CUSTOM", "name": "late", "value": 1}),
        hooks.error("late"),
        hooks.done(),
    ]


def test_after_a_stop_the_host_is_told_and_its_calls_do_nothing(client, caplog):
    watched, run = hand_over(client)
    told = Event()
    run.on_cancel(told.set)
    run.text("Working")
    assert not run.wait(0) and not run.cancelled
    watched.until("TEXT_MESSAGE_CONTENT").post("cancel")
    assert run.wait(TIMEOUT) and run.cancelled and told.wait(TIMEOUT)

    async def from_a_task():
        await run.aio.wait()
        await asyncio.gather(*call_every_kind_of_hook(run.aio))

    call_every_kind_of_hook(run)
    asyncio.run(from_a_task())
    assert run.steering() is None
    with pytest.raises(runbus.RunEnded):
        run.steering(TIMEOUT)
    assert watched.finish().text == "Working" and watched.record()["status"] == "cancelled"
    assert "dropped" not in caplog.text


@pytest.mark.parametrize("is_coroutine", [False, True])
def test_a_loop_in_the_function_ends_by_run_ended(client, caplog, is_coroutine):
    unwound = Event()

    def loop(run):
        try:
            while True:
                run.text("More ")
        finally:
            unwound.set()

    async def coroutine(run):
        await asyncio.to_thread(loop, run)

    agent = coroutine if is_coroutine else loop
    client.serve(agent)
    client.start().until("TEXT_MESSAGE_CONTENT").post("cancel")
    assert unwound.wait(TIMEOUT) and not caplog.text


def test_a_task_and_an_os_thread_that_the_function_started_outlive_a_stop(client):
    survived = Event()
    tasks = []

    async def consumer(run):
        await run.aio.wait()
        await run.aio.text("late")
        run.text("late")
        Thread(target=contextvars.copy_context().run, args=[job, run]).start()

    def job(run):
        run.text("late")
        survived.set()

    async def agent(run):
        tasks.append(asyncio.create_task(consumer(run)))
        await run.aio.text("Working")
        await asyncio.Future()

    client.serve(agent)
    client.start().until("TEXT_MESSAGE_CONTENT").post("cancel")
    assert survived.wait(TIMEOUT)


@pytest.mark.parametrize(
    ("send", "logged"),
    [
        (lambda run: run.text(None), "must be a str"),
        (lambda run: run.tool_args(3), "must be a str"),
        (lambda run: asyncio.run(run.aio.reasoning(None)), "must be a str"),
        (lambda run: run.state({1, 2}), "not JSON serializable"),
        (lambda run: run.tool_result("x" * (11 << 20)), "over the hub's"),
    ],
)
def test_a_bad_item_fails_the_run_and_not_the_caller(client, caplog, send, logged):
    watched, run = hand_over(client)
    hosts_lock = Lock()
    told = Event()

    def stop_the_job():
        if hosts_lock.acquire(timeout=TIMEOUT):
            told.set()

    run.on_cancel(stop_the_job)
    with hosts_lock:
        send(run)
    run.done()
    assert watched.finish().events[-1]["code"] == "agent_failed"
    assert told.wait(TIMEOUT) and logged in caplog.text


async def send_from_a_task(run):
    for piece in PIECES:
        await run.aio.text(piece)


@pytest.mark.parametrize(
    "send",
    [lambda run: list(map(run.text, PIECES)), lambda run: asyncio.run(send_from_a_task(run))],
)
def test_a_stalled_hub_holds_up_the_host_only_for_a_while(client, monkeypatch, send):
    monkeypatch.setattr("runbus._sender._PATIENCE", 0.1)
    link = client.enter_context(closing(Link(client.url)))
    watched, run = hand_over(client, url=link.url)
    link.flowing.clear()
    send(run)
    run.done()
    assert run.cancelled
    link.flowing.set()
    assert watched.finish().events[-1]["code"] == "hub_unreachable"


def test_a_plain_call_does_not_block_an_event_loop_while_the_hub_stalls(client):
    link = client.enter_context(closing(Link(client.url)))
    watched, run = hand_over(client, url=link.url)

    async def host():
        for piece in PIECES:
            run.text(piece)
        run.done()

    link.flowing.clear()
    asyncio.run(host())
    link.flowing.set()
    assert watched.finish().text == "".join(PIECES) and watched.record()["status"] == "finished"


@pytest.mark.parametrize(
    ("end", "status"),
    [
        (lambda run: run.done(), "finished"),
        (lambda run: run.emit({"type": "RUN_FINISHED"}), "finished"),
        (lambda run: run.interrupt("approval"), "interrupted"),
        (lambda run: run.error("No"), "failed"),
    ],
)
def test_a_kept_open_run_ends_once_by_the_hosts_first_ending(client, caplog, end, status):
    watched, run = hand_over(client)
    run.text("Later")
    watched.until("TEXT_MESSAGE_CONTENT")
    assert watched.record()["status"] == "running"
    end(run)
    run.text("late")
    run.error("late")
    run.done()
    assert run.wait(TIMEOUT) and not run.cancelled
    assert watched.finish().text == "Later" and watched.record()["status"] == status
    assert len(watched.of("RUN_FINISHED") + watched.of("RUN_ERROR")) == 1
    assert caplog.text.count("a hook was dropped") == 1


def test_a_block_that_raises_fails_its_run(client):
    watched, run = hand_over(client)
    with pytest.raises(ValueError, match="hunter2"), run:
        int("hunter2")
    assert watched.finish().events[-1]["message"] == "The agent failed"


def test_a_forgotten_run_fails(client):
    watched, run = hand_over(client, timeout=0.1)
    assert watched.finish().events[-1]["code"] == "run_abandoned" and run.cancelled


def test_a_kept_open_run_fails_when_its_host_dies(tmp_path):
    agents = {"default": {"kind": "worker", "reconnect_grace": "100ms"}}
    with runbus.Hub(listen="127.0.0.1:0", store="memory", agents=agents) as hub:
        source = f"""
import runbus
runbus.serve(lambda run: run.keep_open() or run.text("Half"), {hub.url!r}, token={hub.token!r})"""
        with script(source, tmp_path) as (host, _), Client(hub.url, hub.token) as client:
            watched = client.start().until("TEXT_MESSAGE_CONTENT")
            host.kill()
            assert watched.finish().events[-1]["code"] == "worker_lost"


def test_a_hub_that_was_killed_cancels_the_hosts_run(tmp_path):
    with (
        runbus.Hub(listen="127.0.0.1:0", data_dir=tmp_path) as hub,
        Client(hub.url, hub.token) as client,
    ):
        watched, run = hand_over(client)
        run.text("Half")
        watched.until("TEXT_MESSAGE_CONTENT")
        os.kill(hub.pid, signal.SIGKILL)
        run.text(" more")
        assert run.wait(TIMEOUT) and run.cancelled
        assert eventually(watched.record)["error"]["code"] == "hub_restarted"


def test_work_that_is_handed_over_without_keep_open_is_no_empty_success(client, monkeypatch):
    monkeypatch.setattr("runbus._worker._WAIT_FOR_LATE_HOOKS", TIMEOUT)
    callbacks = SimpleQueue()
    is_waiting = Event()
    wait_for_late_hooks = runbus._worker._fail_if_hooks_come_late

    def note_and_wait(*arguments):
        is_waiting.set()
        wait_for_late_hooks(*arguments)

    monkeypatch.setattr("runbus._worker._fail_if_hooks_come_late", note_and_wait)
    client.serve(lambda run: callbacks.put(run.text))
    watched = client.start()
    assert is_waiting.wait(TIMEOUT)
    on_token = callbacks.get()
    on_token("late")
    assert watched.finish().events[-1]["code"] == "not_kept_open"


async def silent_coroutine(_):
    pass


@pytest.mark.parametrize("function", [lambda _: None, silent_coroutine])
def test_a_function_with_nothing_to_say_finishes_at_once(client, monkeypatch, function):
    monkeypatch.setattr("runbus._worker._WAIT_FOR_LATE_HOOKS", 2 * TIMEOUT)
    client.serve(function)
    assert client.start().finish().record()["status"] == "finished"


def test_an_empty_run_that_the_host_only_remembers_finishes(client, monkeypatch):
    monkeypatch.setattr("runbus._worker._WAIT_FOR_LATE_HOOKS", 0.1)
    client.serve([].append)
    assert client.start().finish().record()["status"] == "finished"
