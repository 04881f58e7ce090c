"""The files of the release under test, and ways to run what they install."""

import os
import re
import subprocess
import tempfile
import tomllib
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
APP = Path(__file__).resolve().with_name("app")
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]

RELEASE = Path(os.environ["RELEASE"])
[ARCHIVE] = RELEASE.glob("*.tar.gz")
[WHEEL] = RELEASE.glob("*.whl")
[NPM_PACKAGE] = RELEASE.glob("*.tgz")

TOKEN = "the-token-of-the-release-tests"
TIMEOUT = 300


class InScratch(unittest.TestCase):
    """Tests that share one directory, outside the checkout."""

    scratch: Path

    @classmethod
    def setUpClass(cls) -> None:
        cls.scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))


def run(*command: str | Path, cwd: Path) -> str:
    """Returns what the command prints, and fails the test if it fails."""
    result = subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, timeout=TIMEOUT, check=False
    )
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
    return result.stdout.strip()


def unpack_program(directory: Path) -> Path:
    run("tar", "-xzf", ARCHIVE, cwd=directory)
    return directory / ARCHIVE.name.removesuffix(".tar.gz") / "runbus"


@contextmanager
def serving(program: Path, directory: Path) -> Iterator[str]:
    """Gives the URL of a hub with the echo agent. Afterwards, SIGTERM must stop it cleanly."""
    with subprocess.Popen(
        [program, "serve", "--listen=127.0.0.1:0"],
        cwd=directory,
        env={"RUNBUS_TOKEN": TOKEN, "RUNBUS_LOG": "warn"},
        stdout=subprocess.PIPE,
        text=True,
    ) as hub:
        try:
            listening = re.search(r"listening on (http://\S+)", hub.stdout.readline())
            assert listening, "the hub did not start"
            yield listening[1]
        finally:
            hub.terminate()
            status = hub.wait(TIMEOUT)
    assert status == 0, f"the hub's status was {status}"
