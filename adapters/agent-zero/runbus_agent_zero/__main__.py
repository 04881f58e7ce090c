"""Installs or upgrades the runbus plugin in Agent Zero."""

import argparse
import sys
from pathlib import Path

from .install import InstallError, install
from .settings import OLD_PLUGIN_WARNING, SettingsError, ip_address, old_plugin_is_enabled


def main() -> None:
    parser = argparse.ArgumentParser("python -m runbus_agent_zero", description=__doc__)
    parser.add_argument("root", type=Path, help="Agent Zero's folder; /a0 in its container")
    parser.add_argument(
        "--host", type=ip_address, help="the address to listen on; 0.0.0.0 in a container"
    )
    arguments = parser.parse_args()
    try:
        folder, settings = install(arguments.root, arguments.host)
    except (InstallError, SettingsError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Installed in {folder}.")
    print(f"Restart Agent Zero to serve on {settings.address}.")
    print("The token is on the plugin's dashboard, and in its config.json.")
    if old_plugin_is_enabled(arguments.root):
        print(f"warning: {OLD_PLUGIN_WARNING}", file=sys.stderr)


main()
