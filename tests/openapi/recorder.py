"""Calls a hub's operations by their ids, and keeps each request with its reply."""

import json
from collections.abc import Callable, Iterator
from urllib.parse import quote

import httpx
from description import Body, Description, Exchange, Json
from hub import TOKEN, Hub

NDJSON = "application/x-ndjson"
# HTTP itself defines these, so a description does not list them as parameters.
HTTP_HEADERS = ("Accept", "Connection", "Content-Encoding", "Sec-WebSocket-", "Upgrade")


class Recorder:
    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        self.exchanges: list[Exchange] = []
        self.http = httpx.Client(base_url=hub.url, timeout=60, trust_env=False)
        reply = self.http.get("/openapi.json", headers={"Authorization": f"Bearer {TOKEN}"})
        self.document = reply.raise_for_status().json()
        self._operations = Description(self.document).operations

    def __call__(
        self,
        operation_id: str,
        *path: str,
        query: dict[str, Json] | None = None,
        headers: dict[str, str] | None = None,
        body: Json = None,
        token: str | None = TOKEN,
        status: int = 200,
        until: Callable[[list[Json]], bool] = lambda _: False,
        is_malformed: bool = False,
    ) -> Json:
        """Returns the reply's JSON, items or bytes. A stream is left when `until` its items."""
        operation = self._operations[operation_id]
        names = [it["name"] for it in operation["parameters"] if it["in"] == "path"]
        in_path = dict(zip(names, path, strict=True))
        url = operation["path"].format(**{name: quote(it, "") for name, it in in_path.items()})
        sent_headers = dict(headers or {})
        if token:
            sent_headers["Authorization"] = f"Bearer {token}"
        if body is not None:
            body = body if isinstance(body, Body) else Body("application/json", json=body)
            sent_headers["Content-Type"] = body.media_type

        with self.http.stream(
            operation["method"], url, params=query, headers=sent_headers, content=encode(body)
        ) as response:
            reply = decode(response, until)
        assert response.status_code == status, f"{operation_id}: {response.status_code} {reply}"

        places = {"path": in_path, "query": query or {}, "header": headers or {}}
        parameters = {
            (place, name): value
            for place, values in places.items()
            for name, value in values.items()
            if not name.startswith(HTTP_HEADERS)
        }
        self.exchanges.append(
            Exchange(
                operation_id, parameters, body, status, dict(response.headers), reply, is_malformed
            )
        )
        return reply and (reply.items or reply.raw or reply.json)


def encode(body: Body | None) -> bytes | None:
    if body is None:
        return None
    values = [body.json] if body.items is None else body.items
    return body.raw or "".join(json.dumps(value) + "\n" for value in values).encode()


def decode(response: httpx.Response, until: Callable[[list[Json]], bool]) -> Body | None:
    media_type = response.headers.get("content-type", "").partition(";")[0]
    if not media_type:
        return None
    if media_type == "application/json":
        return Body(media_type, json=json.loads(response.read()))
    if media_type not in (NDJSON, "text/event-stream"):
        return Body(media_type, raw=response.read())
    items = []
    for line in response.iter_lines() if media_type == NDJSON else data_lines(response):
        items.append(json.loads(line))
        if until(items):
            break
    return Body(media_type, items=items)


def data_lines(response: httpx.Response) -> Iterator[str]:
    lines = response.iter_lines()
    return (line.removeprefix("data:") for line in lines if line.startswith("data:"))
