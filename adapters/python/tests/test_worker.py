"""Functions as agents of a real hub."""

import asyncio
import json
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue
from threading import Event

import pytest
import runbus
from support import TIMEOUT, Link


def plain(run):
    run.text("You said ")
    run.text(run.prompt)


def returning(run):
    run.text("You ")
    return f"You said {run.prompt}"


def generator(run):
    yield "You said "
    yield {"hook": "text", "delta": run.prompt}


async def coroutine(run):
    await run.aio.text("You said ")
    await asyncio.to_thread(run.text, run.prompt)


async def async_generator(run):
    yield f"You said {run.prompt}"


FORMS = [plain, returning, generator, coroutine, async_generator, lambda run: coroutine(run)]


@pytest.mark.parametrize("function", FORMS)
def test_any_form_of_function_is_an_agent(client, function):
    client.serve(function)
    watched = client.start([{"type": "text", "text": 'blå\n"🎉"'}]).finish()
    assert watched.text == 'You said blå\n"🎉"'
    assert (watched.record()["status"], watched.record()["findings"]) == ("finished", [])


def test_every_hook_is_one_that_the_hub_knows(client):
    def agent(run):
        run.step("plan")
        run.reasoning("hm")
        run.state(None)
        run.activity("search", {"found": 1}, id="a")
        run.custom("ping", None)
        run.tool_call_start("ask", id="c1")
        run.tool_args('{"q":', id="c1")
        run.tool_args("1}", id="c1")
        run.tool_call_end(id="c1")
        run.subagent("helper")
        run.text("\ud83c")
        run.text("\udf89")
        run.text_end()
        run.subagent_end("ok")
        run.tool_result({"a": 1}, id="c1")
        run.step_end()
        run.tool_call("delete", {"path": "/blå"}, id="c2")
        run.interrupt("approval", "Sure?", id="i", tool_call_id="c2", response_schema={})

    client.serve(agent)
    watched = client.start().finish()
    assert watched.record()["findings"] == []
    assert [json.loads(it["content"]) for it in watched.of("TOOL_CALL_RESULT")] == [{"a": 1}]
    assert "".join(it["delta"] for it in watched.of("TOOL_CALL_ARGS")) == '{"q":1}{"path":"/blå"}'
    assert watched.of("ACTIVITY_SNAPSHOT")[0]["content"] == {"found": 1}
    assert watched.of("SUBAGENT_FINISHED")[0]["result"] == "ok"
    question = {"id": "i", "reason": "approval", "message": "Sure?", "toolCallId": "c2"}
    assert watched.events[-1]["outcome"]["interrupts"] == [question | {"responseSchema": {}}]


def test_what_is_returned_is_the_result(client):
    client.serve(lambda _: {"total": 3})
    assert client.start().finish().events[-1]["result"] == {"total": 3}


def test_work_after_the_ending_is_not_cancelled(client):
    outcome = SimpleQueue()

    async def agent(run):
        await run.aio.error("Out of paper", code="paper")
        while worker.runs:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        with pytest.raises(runbus.RunEnded):
            await run.aio.text("late")
        with pytest.raises(runbus.RunEnded):
            run.text("late")
        outcome.put(run.cancelled)

    worker = client.serve(agent)
    assert client.start().finish().events[-1]["code"] == "paper"
    assert outcome.get(timeout=TIMEOUT) is False


async def exiting(_):
    sys.exit("hunter2")


@pytest.mark.parametrize(
    ("function", "logged"),
    [
        (lambda _: int("hunter2"), "hunter2"),
        (exiting, "hunter2"),
        (lambda run: run.text(None), "must be a str"),
        (lambda run: run.state({1, 2}), "not JSON serializable"),
        (lambda run: run.text("x" * (11 << 20)), "over the hub's 10485760"),
    ],
)
def test_a_failure_ends_its_own_run_and_only_the_log_has_the_cause(
    client, caplog, function, logged
):
    client.serve(function)
    for _ in range(2):
        ending = client.start().finish().events[-1]
        assert (ending["code"], ending["message"]) == ("agent_failed", "The agent failed")
    assert logged in caplog.text


def test_an_item_larger_than_the_window_gets_through(client):
    client.serve(lambda _: (piece for piece in ["a", "b" * (3 << 20), "c"]))
    assert client.start().finish().text == f"a{'b' * (3 << 20)}c"


def test_threads_lose_and_double_nothing_while_the_connection_keeps_dropping(client):
    def agent(run):
        def count(thread):
            for number in range(4000):
                run.text(f"{thread}:{number}:{'x' * 400} ")

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(count, range(4)))

    link = client.enter_context(closing(Link(client.url, cut_after=1_500_000)))
    client.serve(agent, url=link.url)
    words = [word.split(":") for word in client.start().finish().text.split()]
    for thread in "0123":
        assert [int(word[1]) for word in words if word[0] == thread] == list(range(4000))
    assert link.connections > 3


def test_a_stalled_hub_holds_up_the_emitter_and_not_its_event_loop(client):
    link = client.enter_context(closing(Link(client.url)))
    piece = "x" * 10_000
    pieces = 300
    sent = []
    stalled_at = SimpleQueue()

    async def emit(run):
        for number in range(pieces):
            await run.aio.text(piece)
            sent.append(number)

    async def agent(run):
        link.flowing.clear()
        emitting = asyncio.create_task(emit(run))
        for _ in range(10 * pieces):
            await asyncio.sleep(0)
        stalled_at.put(len(sent))
        link.flowing.set()
        await emitting

    client.serve(agent, url=link.url)
    assert client.start().finish().text == piece * pieces
    assert stalled_at.get() == (1 << 20) // len(json.dumps({"hook": "text", "delta": piece}))


def test_a_cancel_reaches_a_thread(client, caplog):
    seen = SimpleQueue()

    def agent(run):
        woken = Event()
        run.on_cancel(woken.set)
        run.text("Working")
        woken.wait(TIMEOUT)
        try:
            run.text("late")
        except runbus.RunEnded:
            seen.put(run.cancelled)
            raise

    client.serve(agent)
    watched = client.start().until("TEXT_MESSAGE_CONTENT")
    watched.post("cancel")
    assert watched.finish().events[-1]["outcome"] == {"type": "cancelled"}
    assert seen.get(timeout=TIMEOUT) and "failed" not in caplog.text


def test_a_cancel_reaches_a_coroutine_on_the_hosts_own_loop(client):
    async def main():
        loop = asyncio.get_running_loop()
        unwound = asyncio.Event()

        async def agent(run):
            assert asyncio.get_running_loop() is loop
            try:
                await run.aio.text("Working")
                await asyncio.Future()
            finally:
                unwound.set()

        client.serve(agent, loop=loop)
        await asyncio.to_thread(lambda: client.start().until("TEXT_MESSAGE_CONTENT").post("cancel"))
        await asyncio.wait_for(unwound.wait(), TIMEOUT)

    asyncio.run(main())


def steered_thread(run):
    assert run.steering() is None and run.steering(0.01) is None
    run.step("waiting")
    return " ".join(run.steering(TIMEOUT)["content"] for _ in range(2))


async def steered_coroutine(run):
    await run.aio.step("waiting")
    return " ".join([(await run.aio.steering())["content"] for _ in range(2)])


@pytest.mark.parametrize("function", [steered_thread, steered_coroutine])
def test_steering_arrives_in_order(client, function):
    client.serve(function)
    watched = client.start().until("STEP_STARTED")
    for content in ["left", "right"]:
        watched.post("steer", {"content": content})
    assert watched.finish().text == "left right"


def test_closing_lets_a_live_run_finish_and_takes_no_new_one(client):
    worker = client.serve(steered_thread, capacity=1)
    watched = client.start().until("STEP_STARTED")
    assert client.start().status == 429
    with ThreadPoolExecutor(1) as pool:
        closed = pool.submit(worker.close, TIMEOUT)
        for content in ["go", "on"]:
            watched.post("steer", {"content": content})
        assert watched.finish().text == "go on"
        closed.result()
    assert worker.wait(0) and client.start().status in (429, 503)


def test_a_run_that_outlasts_the_closing_fails(client):
    worker = client.serve(steered_coroutine)
    watched = client.start().until("STEP_STARTED")
    worker.close(0)
    assert watched.finish().events[-1]["type"] == "RUN_ERROR"


@pytest.mark.parametrize(
    ("options", "cause"), [({"token": "wrong"}, "401"), ({"agent": "no/such"}, "404")]
)
def test_a_refusal_is_raised_at_once(client, options, cause):
    with pytest.raises(runbus.HubError, match=cause):
        client.serve(plain, **options)


def test_a_revoked_token_ends_the_worker_and_was_never_logged(client, caplog):
    caplog.set_level(logging.DEBUG)
    wanted = {"scopes": ["worker"], "agents": [client.agent]}
    made = json.load(client.request("POST", "/v1/tokens", wanted))
    worker = client.serve(plain, token=f"{made['token']}\r\n")
    assert client.start().finish().text == "You said Hello"
    client.request("DELETE", f"/v1/tokens/{made['id']}")
    with pytest.raises(runbus.HubError):
        worker.wait(TIMEOUT)
    assert made["token"] not in caplog.text
