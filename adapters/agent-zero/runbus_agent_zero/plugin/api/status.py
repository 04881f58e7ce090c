"""The dashboard's one call. Like all of Agent Zero's, it needs a session and a CSRF token."""

import asyncio
from typing import Any

from helpers.api import ApiHandler, Request
from usr.plugins.runbus.helpers.entry import service


class Status(ApiHandler):  # type: ignore[misc]
    async def process(self, input: dict[str, Any], request: Request) -> object:
        return await asyncio.to_thread(service.handle, input)
