"""A private hub, and `serve` as a script uses it."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import runbus
from support import TIMEOUT, Client

MANUAL = Path(__file__).parents[3] / "docs" / "python.md"


@contextmanager
def script(source, directory):
    """Runs it until it says where it listens. Gives the process and that URL."""
    with subprocess.Popen(
        [sys.executable, "-c", source],
        cwd=directory,
        env=os.environ | {"RUNBUS_LISTEN": "127.0.0.1:0"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


def test_the_manuals_agent_answers_the_request_that_it_prints(tmp_path):
    source = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    assert len(source.splitlines()) < 15
    with script(source, tmp_path) as (process, _):
        curl = next(line for line in process.stdout if "curl" in line)
        assert (tmp_path / "runbus-data/token").read_text().strip() not in curl
        stream = subprocess.check_output(f"{curl.strip()} -sS --noproxy '*'", shell=True, text=True)
        events = [json.loads(data) for data in re.findall("^data: (.*)", stream, re.MULTILINE)]
        assert "".join(event.get("delta", "") for event in events) == "You asked: Hello "
        assert events[-1]["type"] == "RUN_FINISHED"


def test_sigterm_lets_a_live_run_finish(tmp_path):
    source = """
import runbus
def agent(run):
    run.step("waiting")
    return input()
runbus.serve(agent, token="t", store="memory")"""
    with script(source, tmp_path) as (process, url), Client(url, "t") as client:
        watched = client.start().until("STEP_STARTED")
        process.terminate()
        print("Bye", file=process.stdin, flush=True)
        assert watched.finish().text == "Bye"
        assert process.wait(TIMEOUT) == 0


@pytest.mark.parametrize(
    "ending",
    [
        "os.kill(os.getpid(), signal.SIGKILL)",
        "os.execv(sys.executable, [sys.executable, '-c', 'input()'])",
        "os._exit(0) if os.fork() else input()",
    ],
)
def test_a_private_hub_dies_with_its_parent(tmp_path, ending):
    source = f"""
import os, signal, sys, runbus
hub = runbus.Hub()
print(hub.url, flush=True)
{ending}"""
    with script(source, tmp_path):
        # One hub at a time can use a data directory.
        deadline = time.monotonic() + TIMEOUT
        while True:
            try:
                runbus.Hub(listen="127.0.0.1:0", data_dir=tmp_path / "runbus-data").close()
                break
            except runbus.HubError:
                assert time.monotonic() < deadline
                time.sleep(0.05)


def test_a_worker_carries_on_when_its_hub_is_back(tmp_path):
    with runbus.Hub(listen="127.0.0.1:0", data_dir=tmp_path) as hub:
        client = Client(hub.url, hub.token)
        client.serve(lambda _: "Still here")
    with client, runbus.Hub(listen=urlsplit(hub.url).netloc, data_dir=tmp_path):
        deadline = time.monotonic() + TIMEOUT
        while (watched := client.start()).status == 503:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert watched.finish().text == "Still here"


def test_a_quiet_function_outlasts_the_producer_timeout(monkeypatch):
    monkeypatch.setattr("runbus._connection._KEEP_ALIVE_INTERVAL", 0.05)
    with (
        runbus.Hub(listen="127.0.0.1:0", store="memory", limits={"producer_timeout": "3s"}) as hub,
        Client(hub.url, hub.token) as client,
    ):
        client.serve(lambda run: run.steering(5) or "Awake")
        assert client.start().finish().text == "Awake"


def test_settings_stay_text():
    description = 'a "quoted" \\ ${HOME} $${x}\n[agents.more]\x7f🎉'
    agents = {"default": {"kind": "worker", "description": description, "timeout": None}}
    with (
        runbus.Hub(listen="127.0.0.1:0", store="memory", agents=agents) as hub,
        Client(hub.url, hub.token) as client,
    ):
        [agent] = json.load(client.request("GET", "/v1/agents"))["agents"]
        assert agent["description"] == description


def test_a_hub_that_cannot_start_says_why(tmp_path):
    with pytest.raises(runbus.HubError, match="cors_origin"):
        runbus.Hub(listen="127.0.0.1:0", data_dir=tmp_path, cors_origin=["*"])
    with (
        socket.create_server(("127.0.0.1", 0)) as other,
        pytest.raises(runbus.HubError, match="in use"),
    ):
        runbus.Hub(listen=f"127.0.0.1:{other.getsockname()[1]}", data_dir=tmp_path)


@pytest.mark.parametrize("url", ["127.0.0.1:8401", "ftp://hub.example", "http://a:b@hub.example"])
def test_a_wrong_url_is_explained(url):
    with pytest.raises(ValueError, match="looks like"):
        runbus.serve(print, url)
