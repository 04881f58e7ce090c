"""Puts the `runbus` program in the wheel, and tags the wheel with the systems that can run it.

The program is the one that `RUNBUS_BINARY` names, or else Cargo builds it.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

WORKSPACE = Path(__file__).resolve().parents[2]


class ProgramHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        program = given_program() or build_program()
        build_data["shared_scripts"] = {str(program): "runbus"}
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(program)}"


def given_program() -> Path | None:
    if not (named := os.environ.get("RUNBUS_BINARY")):
        return None
    if not (found := shutil.which(named)):
        sys.exit(f"RUNBUS_BINARY must be the absolute path of a program, and {named} is not")
    return Path(found).resolve()


def build_program() -> Path:
    if not shutil.which("cargo"):
        sys.exit("building runbus needs Rust: install that, or set RUNBUS_BINARY, or use a wheel")
    command = ["cargo", "build", "--release", "--locked", "--bin=runbus"]
    report = subprocess.check_output(
        [*command, "--message-format=json-render-diagnostics"], cwd=WORKSPACE
    )
    messages = map(json.loads, report.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def platform_tag(program: Path) -> str:
    machine = platform.machine()
    if sys.platform == "darwin":
        oldest = os.environ.get("MACOSX_DEPLOYMENT_TARGET") or platform.mac_ver()[0]
        return f"macosx_{oldest.split('.')[0]}_0_{machine}"
    # The program links only to the C runtime, and names each version of glibc that it needs.
    if minors := re.findall(rb"\0GLIBC_2\.(\d+)", program.read_bytes()):
        return f"manylinux_2_{max(map(int, minors))}_{machine}"
    return f"linux_{machine}"
