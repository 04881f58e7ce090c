"""The installed plugin, in the replaying host. tests/interop has the traces' own checks."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

HOST = Path(__file__).with_name("replaying_host.py")


def install(root, *flags):
    command = [sys.executable, "-m", "runbus_agent_zero", root, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


class Host:
    def __init__(self, root):
        self.root = root
        self.plugin = root / "usr/plugins/runbus"
        self.process = None

    def boot(self):
        command = [sys.executable, "-S", HOST, self.root]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(next(line for line in self.process.stdout if line.startswith(">"))[1:])

    def configure(self, **changes):
        file = self.plugin / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture
def host(tmp_path):
    (tmp_path / "helpers").mkdir()
    for name in ["agent.py", "helpers/plugins.py"]:
        (tmp_path / name).touch()
    (tmp_path / "trace").write_text("1.7/cancel")
    installed = install(tmp_path)
    assert installed.returncode == 0, installed.stderr
    host = Host(tmp_path)
    host.configure(port=0)
    yield host
    if host.process:
        host.process.communicate(timeout=120)
    shutil.rmtree(host.plugin / "lib")


def send(status, method="POST", path="/", text="Talk at length.", **headers):
    """Gives the response's head, and hangs up."""
    body = json.dumps({"messages": [{"role": "user", "content": text}]})
    with closing(HTTPConnection(urlsplit(status["url"]).netloc, timeout=120)) as hub:
        hub.request(method, path, body, {"Authorization": f"Bearer {status['token']}", **headers})
        with hub.getresponse() as response:
            return response


def test_it_keeps_the_old_plugins_surface(host):
    host.configure(max_concurrent_runs=1, max_body_size=2000, cors_origins="https://a.example, ")
    host.boot()
    status = host.ask()
    assert (status["running"], status["problems"]) == (True, [])
    assert (host.root / "usr/runbus/runbus.db").exists()
    assert send(status | {"token": ""}, "GET", "/health").status == 200
    assert send(status | {"token": "wrong"}).status == 401
    assert send(status, text="x" * 2000).status == 413
    started = send(status, Origin="https://a.example")
    assert started.headers["Access-Control-Allow-Origin"] == "https://a.example"
    assert (started.status, send(status).status) == (200, 429)


def test_the_dashboard_starts_and_stops_it(host):
    host.configure(auto_start=False)
    host.boot()
    assert not host.ask()["running"]
    status = host.ask(action="start")
    assert send(status, "GET", "/health").status == 200
    assert not host.ask(action="stop")["running"]


def test_it_follows_its_settings_and_its_switch(host):
    host.boot()
    first = host.ask()
    host.configure(auth_token="")
    second = host.ask()
    assert second["token"] != first["token"]
    assert send(second | {"token": first["token"]}).status == 401

    host.configure(port="many")
    third = host.ask()
    assert third["url"] == second["url"] and "port must be" in third["problems"][0]

    (host.plugin / ".toggle-0").touch()
    last = host.ask(action="start")
    assert (last["running"], last["problems"]) == (False, ["The plugin is turned off."])


def test_a_port_in_use_is_reported_and_taken_once_it_is_free(host):
    with socket.create_server(("127.0.0.1", 0)) as other:
        host.configure(port=other.getsockname()[1])
        host.boot()
        status = host.ask()
        assert not status["running"] and "in use" in status["problems"][0]
    assert any("listening on" in line for line in host.process.stdout)


def test_a_run_that_nobody_watches_is_cancelled_if_the_settings_ask(host):
    host.configure(cancel_on_disconnect=True)
    host.boot()
    status = host.ask()
    run = send(status).headers["Content-Location"]
    with closing(HTTPConnection(urlsplit(status["url"]).netloc, timeout=120)) as hub:
        deadline = time.monotonic() + 120
        while True:
            hub.request("GET", run, headers={"Authorization": f"Bearer {status['token']}"})
            if json.load(hub.getresponse())["status"] == "cancelled":
                break
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_it_warns_of_the_old_plugin_and_of_an_address_that_nobody_can_reach(host):
    old = host.plugin.with_name("agui-provider")
    old.mkdir()
    (old / "plugin.yaml").touch()
    (host.root / "dockerized").touch()
    assert "agui-provider" in install(host.root).stderr
    host.boot()
    first, second = host.ask()["problems"]
    assert "agui-provider" in first and "0.0.0.0" in second


@pytest.mark.parametrize("broken", ["runbus_agent_zero/extensions.py", "bin/runbus"])
def test_a_broken_plugin_leaves_ordinary_chats_alone(host, broken):
    (host.plugin / "lib" / broken).write_text("this is not a program")
    (host.root / "trace").write_text("1.7/subordinate")
    host.boot()
    assert host.ask(chat="Ask an assistant for a prime.") == "My assistant suggests seven."


def test_an_upgrade_keeps_the_settings_and_drops_stale_files(host):
    before = json.loads((host.plugin / "config.json").read_text())
    for name in [".toggle-0", "stale.py"]:
        (host.plugin / name).touch()
    upgraded = install(host.root, "--host", "0.0.0.0")
    assert before["auth_token"] not in upgraded.stdout
    assert json.loads((host.plugin / "config.json").read_text()) == before | {"host": "0.0.0.0"}
    assert (host.plugin / ".toggle-0").exists() and not (host.plugin / "stale.py").exists()


def test_the_installer_refuses_another_folder(tmp_path):
    refused = install(tmp_path)
    assert refused.returncode == 1 and "no agent.py" in refused.stderr
    assert list(tmp_path.iterdir()) == []
