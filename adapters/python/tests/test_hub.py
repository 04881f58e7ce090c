"""A private hub, and `serve` as a script uses it."""

import json
import os
import signal
import socket
import time
from urllib.parse import urlsplit

import pytest
import runbus
from support import TIMEOUT, Client, eventually, is_alive, script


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
        assert client.start_once_served().finish().text == "Still here"


def test_a_killed_hub_is_back_with_its_address_data_and_token(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with runbus.Hub(listen="127.0.0.1:0") as hub, Client(hub.url, hub.token) as client:
        client.serve(lambda _: "Still here")
        first = client.start().finish()
        monkeypatch.chdir("/")
        monkeypatch.setenv("RUNBUS_STORE", "memory")
        hub.token_file.unlink()
        for _ in range(2):
            killed = hub.pid
            os.kill(killed, signal.SIGKILL)
            eventually(lambda killed=killed: hub.pid != killed and hub.running)
            assert client.start_once_served().finish().text == "Still here"
        assert first.record()["status"] == "finished"
    assert not hub.running and not is_alive(hub.pid)


def test_a_restart_that_keeps_failing_says_why_and_waits_longer(tmp_path, monkeypatch, caplog):
    program = tmp_path / "runbus"
    program.symlink_to(runbus._hub.find_binary())
    monkeypatch.setenv("RUNBUS_BINARY", str(program))
    with runbus.Hub(listen="127.0.0.1:0", data_dir=tmp_path / "data") as hub:
        real = program.readlink()
        program.unlink()
        os.kill(hub.pid, signal.SIGKILL)
        eventually(lambda: len(caplog.messages) >= 3)
        died, second, third = caplog.messages[:3]
        assert "killed by signal 9" in died and died.endswith("in 0.1 s")
        assert "No such file" in second and second.endswith("in 0.2 s")
        assert third.endswith("in 0.4 s") and not hub.running
        program.symlink_to(real)
        eventually(lambda: hub.running)


@pytest.mark.parametrize("is_starting", [False, True])
def test_closing_during_a_restart_leaves_no_process(tmp_path, is_starting):
    with runbus.Hub(listen="127.0.0.1:0", data_dir=tmp_path) as hub:
        killed = hub.pid
        os.kill(killed, signal.SIGKILL)
        while is_starting and hub.pid == killed:
            os.sched_yield()
    assert not is_alive(hub.pid)
    runbus.Hub(listen=urlsplit(hub.url).netloc, data_dir=tmp_path).close()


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
