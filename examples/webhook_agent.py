"""A webhook agent: it takes a run at once, and answers from another thread.

pip install standardwebhooks
WEBHOOK_SECRET=whsec_... python3 webhook_agent.py 9000
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any
from urllib.request import Request, urlopen

from standardwebhooks import Webhook, WebhookVerificationError

webhook = Webhook(os.environ["WEBHOOK_SECRET"])


def answer(start: dict[str, Any]) -> None:
    question = start["input"]["messages"][-1]["content"]
    hooks = [{"hook": "text", "delta": f"You asked: {question}"}, {"hook": "done"}]
    headers = {"Authorization": f"Bearer {start['callbackToken']}"}
    urlopen(Request(start["callbackUrl"] + "?offset=0", json.dumps(hooks).encode(), headers))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            post = webhook.verify(body, dict(self.headers))
        except WebhookVerificationError:
            return self.send_error(401)
        print(post["type"], flush=True)
        if post["type"] == "run.start":
            Thread(target=answer, args=[post]).start()
        self.send_response(202)
        self.end_headers()


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
