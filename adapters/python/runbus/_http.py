"""One HTTP connection to a hub, which is opened again whenever it drops."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPSConnection
from ssl import SSLEOFError
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from ._address import Address

# Seconds. A hub that is short of memory lets a request wait for 5.
_TIMEOUT = 15.0
_MAX_REPLY_BYTES = 64 << 10


class Reply(NamedTuple):
    """What the hub answered. A proxy's answer has only a status."""

    status: int
    cause: str
    code: str | None = None
    next_offset: int | None = None
    retry_after: float = 0


class HttpConnection:
    """Posts NDJSON. One OS thread at a time may use it."""

    def __init__(self, address: Address, headers: Mapping[str, str]) -> None:
        self._prefix = address.path
        self._headers = {**address.headers, **headers, "Content-Type": "application/x-ndjson"}
        self._http = _connection(address)

    def post(self, path: str, lines: bytes) -> Reply:
        """Raises `OSError` or `HTTPException` if no answer came."""
        try:
            if self._http.sock is None:
                self._http.connect()
            # A hub that refuses a large body answers and hangs up before it has read the rest.
            with suppress(BrokenPipeError, ConnectionResetError, SSLEOFError):
                self._http.request("POST", self._prefix + path, lines, self._headers)
            with self._http.getresponse() as response:
                body = response.read(_MAX_REPLY_BYTES)
        except BaseException:
            self.close()
            raise
        if response.status != 200:
            self.close()
        return _reply(response.status, body, response.headers.get("Retry-After", ""))

    def close(self) -> None:
        self._http.close()


def _reply(status: int, body: bytes, retry_after: str) -> Reply:
    pause = int(retry_after) if retry_after.isdecimal() else 0
    reply = Reply(status, f"the answer is not a hub's ({status})", retry_after=pause)
    with suppress(ValueError, LookupError, AttributeError, TypeError):
        answer = json.loads(body)
        reply = reply._replace(next_offset=answer.get("nextOffset"))
        error = answer["error"]
        reply = reply._replace(code=error["code"], cause=f"{error['message']} ({error['code']})")
    return reply


def _connection(address: Address) -> HTTPConnection:
    """Tunnels through the proxy that the environment names, as a worker's WebSocket does."""
    kind = HTTPSConnection if address.is_secure else HTTPConnection
    proxy_url = getproxies().get("https" if address.is_secure else "http")
    if not proxy_url or address.is_local or proxy_bypass(address.host_and_port):
        return kind(address.host_and_port, timeout=_TIMEOUT)
    proxy = urlsplit(proxy_url if "://" in proxy_url else f"//{proxy_url}")
    headers = {}
    if proxy.username:
        login = unquote(f"{proxy.username}:{proxy.password or ''}")
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    connection = kind(proxy.hostname or "", proxy.port or 80, timeout=_TIMEOUT)
    connection.set_tunnel(address.host_and_port, headers=headers)
    return connection
