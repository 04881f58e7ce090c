"""Fills `usr/plugins/runbus` with all that the plugin needs, and touches nothing of Agent Zero's.

Only `usr/` outlives a container, so the packages and the program go there too.
"""

import dataclasses
import json
import shutil
import tempfile
from importlib import metadata
from pathlib import Path

import runbus
import websockets
from runbus._hub import find_binary

from . import NAME
from .settings import Settings, load, plugin_folder, save

# Each hook of Agent Zero's that `extensions` handles, and the number that orders our file among
# that hook's. At 10, Agent Zero puts secrets into arguments and takes them out of results, so we
# read arguments before that and results after it.
HOOKS = {
    "_functions/__main__/init_a0/end": 90,
    "_functions/helpers/plugins/after_plugin_change/end": 90,
    "_functions/agent/Agent/validate_tool_request/start": 5,
    "_functions/agent/Agent/get_tool/start": 5,
    "_functions/agent/Agent/call_chat_model_turn/end": 90,
    "_functions/agent/Agent/monologue/end": 90,
    "message_loop_start": 5,
    "system_prompt": 90,
    "chat_model_call_before": 90,
    "reasoning_stream_chunk": 5,
    "response_stream_chunk": 5,
    "tool_execute_before": 5,
    "tool_execute_after": 95,
}
_KEPT_IN_AN_UPGRADE = ["config.json", ".toggle-0", ".toggle-1"]
_PACKAGE = Path(__file__).parent


class InstallError(Exception):
    """The folder is not one to install in."""


def install(root: Path, host: str | None = None) -> tuple[Path, Settings]:
    """Builds the new folder aside and then swaps it in, so that a failure leaves the old one."""
    if not (root / "agent.py").is_file():
        raise InstallError(f"{root} is not Agent Zero's folder: it has no agent.py")
    if not (root / "helpers" / "plugins.py").is_file():
        raise InstallError(f"the Agent Zero in {root} is too old: it has no helpers/plugins.py")
    folder = plugin_folder(root)
    folder.mkdir(parents=True, exist_ok=True)
    settings = load(root)
    if host:
        settings = dataclasses.replace(settings, host=host)
        save(root, settings)
    # Agent Zero skips a folder whose name starts with a dot.
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{NAME}-") as scratch:
        fresh = Path(scratch, "fresh")
        _build(fresh)
        for name in _KEPT_IN_AN_UPGRADE:
            if (folder / name).exists():
                shutil.copy2(folder / name, fresh / name)
        folder.rename(Path(scratch, "earlier"))
        fresh.rename(folder)
    return folder, settings


def _build(folder: Path) -> None:
    _copy(_PACKAGE / "plugin", folder, "extension.py")
    with (folder / "plugin.yaml").open("a") as manifest:
        manifest.write(f"version: {json.dumps(metadata.version('runbus'))}\n")
    # JSON is valid YAML, so this needs no YAML library.
    (folder / "default_config.yaml").write_text(json.dumps(dataclasses.asdict(Settings())))
    for hook, place in HOOKS.items():
        file = folder / "extensions" / "python" / hook / f"_{place:02}_{NAME}.py"
        file.parent.mkdir(parents=True)
        shutil.copy(_PACKAGE / "plugin" / "extension.py", file)

    lib = folder / "lib"
    _copy(_PACKAGE, lib / _PACKAGE.name, "plugin")
    _copy(Path(runbus.__file__).parent, lib / "runbus")
    # Its optional C part is built for this Python, which need not be Agent Zero's.
    _copy(Path(websockets.__file__).parent, lib / "spare" / "websockets", "*.so", "*.c")
    for listed in metadata.files("websockets") or []:
        if listed.name == "LICENSE":
            shutil.copy(str(listed.locate()), lib / "spare" / "websockets")
    (lib / "bin").mkdir()
    shutil.copy(find_binary(), lib / "bin" / "runbus")


def _copy(source: Path, target: Path, *left_out: str) -> None:
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__", *left_out))
