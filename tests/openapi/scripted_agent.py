"""An agent that sends the items in `forwardedProps.items`. With `waits`, it then works on."""

import json
import sys

script = json.loads(input())["forwardedProps"]
for item in script["items"]:
    print(json.dumps(item), flush=True)
if script.get("waits"):
    sys.stdin.read()
