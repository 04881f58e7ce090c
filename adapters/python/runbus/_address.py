"""Where a hub is, and the token to show it."""

import os
from urllib.parse import urlsplit

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Address:
    """A checked URL and token. Without a token, it takes the one in `RUNBUS_TOKEN`."""

    def __init__(self, url: str, token: str | None) -> None:
        parts = urlsplit(url.strip())
        if (
            parts.scheme not in ("http", "https", "ws", "wss")
            or not parts.hostname
            or parts.username
        ):
            raise ValueError("a hub's URL looks like http://127.0.0.1:8401")
        token = (token or os.environ.get("RUNBUS_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("a token holds only printable ASCII")
        self.is_secure = parts.scheme in ("https", "wss")
        self.is_local = parts.hostname in _LOOPBACK
        self.host_and_port = parts.netloc
        self.path = parts.path.rstrip("/")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
