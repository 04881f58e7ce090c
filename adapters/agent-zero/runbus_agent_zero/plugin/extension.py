"""The installer puts this file in the folder of each hook that the plugin uses.

An exception here would be an error in whichever chat fired the hook, so none gets out, not even
from an import.
"""

import logging
from collections.abc import Awaitable
from pathlib import Path

from helpers.extension import Extension

HOOK = Path(__file__).parent.as_posix().rpartition("/extensions/python/")[2]
_reported: set[type] = set()


class Runbus(Extension):  # type: ignore[misc]
    def execute(self, **kwargs: object) -> Awaitable[None] | None:
        try:
            from usr.plugins.runbus.helpers.entry import on_hook

            rest = on_hook(HOOK, self.agent, kwargs)
        except Exception as error:
            _report(error)
            return None
        return _finish(rest) if rest else None


async def _finish(rest: Awaitable[None]) -> None:
    try:
        await rest
    except Exception as error:
        _report(error)


def _report(error: Exception) -> None:
    """Logs each kind of error once, since some hooks fire for every word."""
    if type(error) not in _reported:
        _reported.add(type(error))
        logging.getLogger("runbus").error("the runbus plugin failed in %s", HOOK, exc_info=error)
