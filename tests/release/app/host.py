"""A user's program: a worker answers one turn, a publisher adds one, and it prints the thread."""

import json
import urllib.request

import runbus


def agent(run: runbus.Run) -> None:
    run.text(f"You asked: {run.prompt}")


def call(hub: runbus.Hub, path: str, body: object = None) -> bytes:
    request = urllib.request.Request(
        hub.url + path,
        data=json.dumps(body).encode() if body else None,
        headers={"Authorization": f"Bearer {hub.token}", "Content-Type": "application/json"},
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request) as response:
        return response.read()


with runbus.Hub(listen="127.0.0.1:0") as hub:
    with runbus.Worker(agent, hub.url, token=hub.token):
        call(hub, "/", {"threadId": "chat", "messages": [{"role": "user", "content": "Hello"}]})

    with runbus.Publisher(hub.url, token=hub.token) as publisher:
        with publisher.begin("chat", "News?") as run:
            run.text("None.")
        run.wait()

    for message in json.loads(call(hub, "/v1/threads/chat"))["messages"]:
        print(f"{message['role']}: {message['content']}")
