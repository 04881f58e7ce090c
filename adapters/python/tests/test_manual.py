"""The code in docs/python.md, and the example of a threaded host."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import create_autospec

import pytest
import runbus
from support import ROOT, TIMEOUT, Client, eventually, is_alive, script

MANUAL = (ROOT / "docs" / "python.md").read_text()
# A new snippet stops this line from unpacking, until it has a name and a test.
FIRST, COROUTINE, PRIVATE, REMOTE, PARTS, KEPT_OPEN, PUBLISHED = re.findall(
    r"```python\n(.*?)```", MANUAL, re.DOTALL
)
LONG_QUESTION = "word " * 10_000


def execute(snippet, **names):
    names["runbus"] = runbus
    exec(snippet, names)
    return names


def test_the_manuals_agent_answers_the_request_that_it_prints(tmp_path):
    assert len(FIRST.splitlines()) < 15
    with script(FIRST, tmp_path) as (process, _):
        curl = next(line for line in process.stdout if "curl" in line)
        assert (tmp_path / "runbus-data/token").read_text().strip() not in curl
        stream = subprocess.check_output(f"{curl.strip()} -sS --noproxy '*'", shell=True, text=True)
        events = [json.loads(data) for data in re.findall("^data: (.*)", stream, re.MULTILINE)]
        assert "".join(event.get("delta", "") for event in events) == "You asked: Hello "
        assert events[-1]["type"] == "RUN_FINISHED"


@pytest.mark.parametrize("snippet", [COROUTINE, KEPT_OPEN])
def test_the_manuals_functions_answer(client, snippet):
    async def my_model(messages):
        yield messages[-1]["content"]

    with ThreadPoolExecutor(1) as pool:
        client.serve(execute(snippet, my_model=my_model, pool=pool, ask_model=iter)["agent"])
        watched = client.start().finish()
    assert watched.text == "Hello" and watched.record()["status"] == "finished"


@pytest.mark.parametrize("snippet", [PRIVATE, REMOTE])
def test_the_manuals_calls_of_serve_fit_its_signature(monkeypatch, snippet):
    monkeypatch.setattr(runbus, "serve", create_autospec(runbus.serve))
    execute(snippet, agent=print, token="t")
    runbus.serve.assert_called_once()


def test_the_manuals_hub_serves_a_worker_and_a_publisher(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts = execute(PARTS, agent=lambda _: "Hi", my_event_loop=None)
    with parts["hub"] as hub, parts["worker"], Client(hub.url, hub.token) as client:
        assert client.start().finish().text == "Hi"
        execute(PUBLISHED, hub=hub)
        said = [("user", "What happened today?"), ("assistant", "Nothing at all.")]
        assert client.conversation("reports-ada") == said
        assert client.get("/v1/threads/reports-ada")["user"] == "ada"


@pytest.fixture
def host(tmp_path):
    """The example's process, with a `client` of its hub and that hub's `hub_pid`."""
    with subprocess.Popen(
        [sys.executable, ROOT / "examples" / "threaded_host.py"],
        cwd=tmp_path,
        env=os.environ | {"RUNBUS_LISTEN": "127.0.0.1:0", "RUNBUS_TOKEN": "t"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            pid, url = re.search(r"process (\d+).* (\S+)", process.stdout.readline()).groups()
            assert "Type a question" in process.stdout.readline()
            process.hub_pid = int(pid)
            with Client(url, "t") as process.client:
                yield process
        finally:
            process.kill()


def test_the_examples_pool_outlives_more_stops_than_it_has_os_threads(host):
    for _ in range(3):
        watched = host.client.start(LONG_QUESTION).until("TEXT_MESSAGE_CONTENT")
        watched.post("cancel")
        assert host.stdout.readline() == "A job was stopped\n"
    watched = host.client.start().finish()
    assert (watched.text, watched.record()["status"]) == ("You asked: Hello ", "finished")
    assert host.client.start(" ").finish().events[-1]["message"] == "There was no question"
    host.stdin.close()
    assert host.wait(TIMEOUT) == 0 and not is_alive(host.hub_pid)


def test_the_example_publishes_what_is_typed_and_outlives_its_hub(host, tmp_path):
    question = " ".join(map(str, range(20)))
    print(question, file=host.stdin, flush=True)
    eventually(lambda: len(host.client.get("/v1/threads/terminal").get("messages", [])) == 2)
    os.kill(host.hub_pid, signal.SIGKILL)
    assert host.stdout.readline() == "The run has ended\n"
    said = [("user", question), ("assistant", f"You asked: {question} ")]
    assert eventually(lambda: host.client.conversation("terminal")) == said
    assert host.client.start_once_served().finish().text == "You asked: Hello "

    print(LONG_QUESTION, file=host.stdin, flush=True)
    eventually(lambda: len(host.client.conversation("terminal")) == 4)
    newest = host.client.get("/v1/runs?threadId=terminal")["runs"][0]
    host.client.request("POST", f"/v1/threads/terminal/runs/{newest['id']}/cancel")
    told = {host.stdout.readline(), host.stdout.readline()}
    assert told == {"A job was stopped\n", "The run was cancelled\n"}

    host.stdin.close()
    assert host.wait(TIMEOUT) == 0
    # One hub at a time can use a data directory.
    runbus.Hub(listen="127.0.0.1:0", data_dir=tmp_path / "runbus-data").close()
