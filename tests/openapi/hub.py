"""Starts the hub under test."""

import os
import re
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
TOKEN = "the-token-of-the-operator-in-these-tests"
CONSOLE_LINK = re.compile(r"(?P<hub>http://\S+)/console\S*code=(?P<code>\S+)")


@dataclass
class Hub:
    process: subprocess.Popen[str]
    url: str
    sign_in_code: str
    # The one address that a tenant's webhook may have. Nothing answers there.
    webhook_url: str


@contextmanager
def serving(data: Path) -> Iterator[Hub]:
    command = [os.environ["RUNBUS"], "serve", "--listen=127.0.0.1:0", "--until-stdin-closes"]
    command += ["--config", HERE / "runbus.toml", "--data-dir", data]
    with socket.create_server(("127.0.0.1", 0)) as receiver:
        webhook_url = f"http://127.0.0.1:{receiver.getsockname()[1]}/"
        variables = {"RUNBUS_TOKEN": TOKEN, "RUNBUS_LOG": "error", "WEBHOOK_URL": webhook_url}
        with subprocess.Popen(
            command,
            cwd=HERE,
            env={"PATH": os.environ["PATH"], **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            link = next(filter(None, map(CONSOLE_LINK.search, process.stdout)), None)
            assert link, "the hub printed no link to its console"
            yield Hub(process, link["hub"], link["code"], webhook_url)
