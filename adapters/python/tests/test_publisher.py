"""Runs that the host begins by itself, on a real hub."""

import base64
import itertools
import json
import os
import signal
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue
from threading import Event

import pytest
import runbus
from support import TIMEOUT, Client, Link, Watched, script


@pytest.fixture
def thread():
    return f"{uuid.uuid4().hex} blå/?#"


def test_a_conversation_is_published_turn_by_turn(client, thread):
    publisher = client.publisher()
    expected = []
    for number in range(10):
        with publisher.begin(thread, f"Question {number}") as run:
            run.text("Answer ")
            run.text(str(number))
        expected += [("user", f"Question {number}"), ("assistant", f"Answer {number}")]
    assert run.wait(TIMEOUT) and not run.cancelled
    assert client.conversation(thread) == expected
    record = client.watch(run).finish().record()
    assert (record["status"], record["findings"]) == ("finished", [])


def test_an_agent_goes_on_from_a_published_turn_and_a_follower_sees_the_prompt(client):
    thread = uuid.uuid4().hex
    publisher = client.publisher()
    with publisher.begin(thread) as run:
        run.text("Good morning")
    run.wait(TIMEOUT)
    follower = Watched(client, client.request("GET", f"/v1/threads/{thread}/events?follow=true"))
    follower.until("RUN_FINISHED")
    with publisher.begin(thread, [{"type": "text", "text": "Any news?"}]) as run:
        run.text("None")
    assert "Any news?" in json.dumps(follower.until("RUN_FINISHED").events)

    client.serve(lambda run: " ".join(each["role"] for each in run.input["messages"]))
    input = {"threadId": thread, "messages": [{"role": "user", "content": "Sure?"}]}
    watched = Watched(client, client.request("POST", f"/agents/{client.agent}", input))
    assert watched.finish().text == "assistant user assistant user"


def test_a_token_that_may_only_publish_acts_for_a_user(client):
    thread = uuid.uuid4().hex
    token = json.load(client.request("POST", "/v1/tokens", {"scopes": ["publish"]}))["token"]
    publisher = client.publisher(token=token)
    run = publisher.begin(thread, "Hi", user="åda 100%", project="night shift")
    record = client.get(f"/v1/threads/{thread}")
    assert (record["user"], record["project"]) == ("åda 100%", "night shift")
    with pytest.raises(runbus.HubError, match="unknown_thread"):
        publisher.begin(thread, "Hi", user="bob")
    with pytest.raises(runbus.HubError, match="must name a user"):
        publisher.begin(thread, "Hi", user="")
    client.watch(run).post("cancel")
    assert run.wait(TIMEOUT) and run.cancelled


def test_a_quiet_run_notices_a_stop(client, thread, caplog):
    with client.publisher().begin(thread, "Hi") as run:
        told = Event()
        run.on_cancel(told.set)
        run.text("Half")
        watched = client.watch(run).until("TEXT_MESSAGE_CONTENT")
        watched.post("cancel")
        assert told.wait(TIMEOUT) and run.cancelled
        run.text("late")
    assert watched.finish().text == "Half" and watched.record()["status"] == "cancelled"
    assert not caplog.text


def test_lost_replies_lose_and_double_nothing(client, thread):
    link = client.enter_context(closing(Link(client.url)))
    # Each request is answered only when it is repeated, the first and the last ones too.
    link.loses_reply = itertools.cycle([True, False]).__next__
    words = [f"{number}:{'x' * 400} " for number in range(8000)]
    with client.publisher(url=link.url).begin(thread, "Count") as run:
        for word in words:
            run.text(word)
    assert run.wait(TIMEOUT) and not run.cancelled
    assert client.conversation(thread) == [("user", "Count"), ("assistant", "".join(words))]
    assert 3 < link.connections < len(words) / 10


def test_a_run_carries_on_across_a_killed_hub(tmp_path, thread):
    words = [f"{number} " for number in range(3000)]
    with (
        runbus.Hub(listen="127.0.0.1:0", data_dir=tmp_path) as hub,
        Client(hub.url, hub.token) as client,
    ):
        with client.publisher().begin(thread, "Count") as run:
            for word in words:
                run.text(word)
                if word == "1000 ":
                    client.watch(run).until("TEXT_MESSAGE_CONTENT")
                    os.kill(hub.pid, signal.SIGKILL)
        assert run.wait(TIMEOUT) and not run.cancelled
        assert client.conversation(thread) == [("user", "Count"), ("assistant", "".join(words))]


@pytest.mark.parametrize(
    "item", [{"hook": "nope"}, {"hook": "text", "delta": "x" * (9 << 20)}], ids=["unknown", "large"]
)
def test_an_item_that_the_hub_refuses_fails_the_run(thread, caplog, item):
    with (
        runbus.Hub(listen="127.0.0.1:0", store="memory", limits={"max_event_bytes": 9999}) as hub,
        Client(hub.url, hub.token) as client,
    ):
        with client.publisher().begin(thread) as run:
            run.text("Before")
            run.emit(item)
        assert run.wait(TIMEOUT) and run.cancelled
        watched = client.watch(run).finish()
        assert (watched.text, watched.events[-1]["code"]) == ("Before", "agent_failed")
        assert "the hub refused the run" in caplog.text


def test_a_run_that_is_left_open_never_succeeds(client):
    publisher = client.publisher()
    forgotten, superseded, closed = [publisher.begin(f"{client.agent}-{id}") for id in "abb"]
    forgotten.keep_open(0.1)
    assert client.watch(forgotten).finish().events[-1]["code"] == "run_abandoned"
    assert superseded.wait(TIMEOUT) and superseded.cancelled
    publisher.close(0)
    assert client.watch(closed).finish().events[-1]["code"] == "run_abandoned"
    with pytest.raises(runbus.HubError, match="closed"):
        publisher.begin("another")


def test_a_script_that_exits_without_closing_delivers_its_runs(client, tmp_path):
    source = f"""
import runbus
publisher = runbus.Publisher({client.url!r}, token={client.token!r})
publisher.begin("left-open")
with publisher.begin("ended") as run:
    run.text("x" * 500_000)
print("Bye")"""
    with script(source, tmp_path) as (process, _):
        assert process.wait(TIMEOUT) == 0
    assert client.get("/v1/threads/ended")["status"] == "finished"
    assert client.get("/v1/threads/left-open")["status"] == "failed"


def test_closing_gives_up_on_a_hub_that_stays_away(thread, monkeypatch, caplog):
    monkeypatch.setattr("runbus._publisher._FLUSH_TIMEOUT", 0.1)
    with runbus.Hub(listen="127.0.0.1:0", store="memory") as hub:
        publisher = runbus.Publisher(hub.url, token=hub.token)
        run = publisher.begin(thread)
    run.done()
    publisher.close(0)
    assert run.cancelled and "was not published in full" in caplog.text


def test_a_run_that_cannot_begin_says_why(client, monkeypatch):
    with pytest.raises(runbus.HubError, match="unauthorized"):
        client.publisher(token="wrong").begin("t")

    client.serve(lambda run: run.keep_open())
    busy = client.start().path.split("/")[3]
    with pytest.raises(runbus.HubError, match="thread_busy"):
        client.publisher().begin(busy)

    monkeypatch.setattr("runbus._publisher._BEGIN_TIMEOUT", 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(runbus.HubError, match="refused"):
            client.publisher(url=f"http://127.0.0.1:{deaf.getsockname()[1]}").begin("t")


def test_many_os_threads_share_a_publisher(client):
    publisher = client.publisher()

    def job(number):
        with publisher.begin(f"{client.agent}-{number}") as run:
            run.text(str(number))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(job, range(24)))
    publisher.close(TIMEOUT)
    for number in range(24):
        assert client.conversation(f"{client.agent}-{number}") == [("assistant", str(number))]


def test_a_remote_hub_is_reached_through_the_environments_proxy(client, thread, monkeypatch):
    requests = SimpleQueue()

    class Proxy(Link):
        def _relay(self, near):
            with near.makefile("rb") as lines:
                requests.put(b"".join(itertools.takewhile(bytes.strip, lines)))
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            super()._relay(near)

    proxy = client.enter_context(closing(Proxy(client.url)))
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//ada:p%40ss@"))
    with client.publisher(url="http://hub.invalid:8401").begin(thread) as run:
        run.text("Far away")
    assert run.wait(TIMEOUT) and client.conversation(thread) == [("assistant", "Far away")]
    request = requests.get()
    assert request.startswith(b"CONNECT hub.invalid:8401 ")
    assert base64.b64encode(b"ada:p@ss") in request
