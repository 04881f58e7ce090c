"""The plugin's `config.json`, which Agent Zero's settings form writes, and people do too."""

import dataclasses
import ipaddress
import json
import re
import secrets
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import NAME

OLD_PLUGIN_WARNING = (
    "The agui-provider plugin is still enabled. Turn it off or remove it: it breaks every chat in "
    "this Agent Zero, and it wants the same port."
)
_OLD_PLUGINS = ["agui-provider", "agui_provider"]
_SWITCHES = {"true": True, "yes": True, "on": True, "1": True}
_SWITCHES |= {"false": False, "no": False, "off": False, "0": False}


class SettingsError(Exception):
    """A file of settings cannot be used. The message names the file and the cause."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """Two of these are equal if a hub that runs with one need not restart for the other."""

    host: str = "127.0.0.1"
    port: int = 8401
    auto_start: bool = dataclasses.field(default=True, compare=False)
    auth_token: str = dataclasses.field(default="", repr=False)
    cors_origins: str = ""
    max_concurrent_runs: int = 5
    max_body_size: int = 1 << 20
    cancel_on_disconnect: bool = False

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def origins(self) -> list[str]:
        return re.findall(r"[^\s,;]+", self.cors_origins)


def plugin_folder(root: Path) -> Path:
    return root / "usr" / "plugins" / NAME


def old_plugin_is_enabled(root: Path) -> bool:
    folders = (plugin_folder(root).with_name(name) for name in _OLD_PLUGINS)
    return any((it / "plugin.yaml").exists() and not (it / ".toggle-0").exists() for it in folders)


def load(root: Path) -> Settings:
    """Reads the settings, or at first the old plugin's. A missing token is made and saved."""
    files = [plugin_folder(root).with_name(name) / "config.json" for name in [NAME, *_OLD_PLUGINS]]
    file = next((file for file in files if file.exists()), None)
    is_own = file == files[0]
    try:
        saved = json.loads(file.read_bytes()) if file else {}
        if not isinstance(saved, dict):
            raise ValueError("it must hold one JSON object")
        settings = _parse({key: saved[key] for key in saved if is_own or key in _PARSERS})
    except json.JSONDecodeError as error:
        raise SettingsError(f"{file}: it is not valid JSON ({error})") from error
    except ValueError as error:
        raise SettingsError(f"{file}: {error}") from error
    if not (is_own and settings.auth_token):
        token = settings.auth_token or secrets.token_urlsafe(32)
        settings = dataclasses.replace(settings, auth_token=token)
        save(root, settings)
    return settings


def save(root: Path, settings: Settings) -> None:
    """Replaces the file atomically. Only its owner can read it, since it holds the token."""
    folder = plugin_folder(root)
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
        file.write(json.dumps(dataclasses.asdict(settings), indent=2) + "\n")
    Path(file.name).replace(folder / "config.json")


def _parse(saved: Mapping[str, object]) -> Settings:
    values: dict[str, Any] = {}
    for spelled, value in saved.items():
        key = spelled.strip().lower()
        if key not in _PARSERS:
            raise ValueError(f"{spelled!r} is not a setting; those are {', '.join(_PARSERS)}")
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value).strip()
        # The form saves a field that was cleared as null or as "".
        if value is not None and text:
            try:
                values[key] = _PARSERS[key](text)
            except ValueError as error:
                raise ValueError(f"{key} must be {error}") from None
    return Settings(**values)


def ip_address(text: str) -> str:
    with suppress(ValueError):
        return str(ipaddress.ip_address(text.lower().replace("localhost", "127.0.0.1").strip("[]")))
    raise ValueError(f"an IP address such as 0.0.0.0, not {text!r}")


def _number(text: str, least: int, most: int) -> int:
    if re.fullmatch(r"\d+(\.0)?", text) and least <= float(text) <= most:
        return int(float(text))
    raise ValueError(f"a whole number from {least} to {most}, not {text!r}")


def _switch(text: str) -> bool:
    if text.lower() not in _SWITCHES:
        raise ValueError(f"true or false, not {text!r}")
    return _SWITCHES[text.lower()]


def _token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("printable ASCII, with no spaces")
    return text


_PARSERS: dict[str, Callable[[str], object]] = {
    "host": ip_address,
    "port": lambda text: _number(text, 0, 65535),
    "auto_start": _switch,
    "auth_token": _token,
    "cors_origins": str,
    "max_concurrent_runs": lambda text: _number(text, 1, 1000),
    "max_body_size": lambda text: _number(text, 1024, 256 << 20),
    "cancel_on_disconnect": _switch,
}
