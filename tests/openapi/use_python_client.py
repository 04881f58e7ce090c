"""Serves one customer from start to end with the client that openapi-python-client has made.

Usage: use_python_client.py URL TOKEN
"""

import json
import sys
from datetime import datetime

from runbus_client import AuthenticatedClient, models
from runbus_client.api.runs import get_run, get_run_log, publish_events, start_run
from runbus_client.api.tenants import put_tenant
from runbus_client.api.threads import export_thread, get_thread, import_thread
from runbus_client.api.tokens import create_token
from runbus_client.api.usage import get_usage
from runbus_client.api.users import change_user, erase_user

url, token = sys.argv[1:]
operator = AuthenticatedClient(url, token)

tenant = put_tenant.sync("python", client=operator, body=models.TenantSettings(max_viewers=9))
assert tenant.max_viewers == 9
made = create_token.sync(client=operator, body=models.NewToken("python", scopes=list(models.Scope)))
assert isinstance(made.created_at, datetime)
client = AuthenticatedClient(url, made.token)

message = models.InputMessage(role=models.Role.USER, content="Hello")
hello = models.RunInput(messages=[message], thread_id="t", run_id="r")
stream = start_run.sync("default", client=client, body=hello, x_runbus_user="ada")
last_data = [line for line in stream.splitlines() if line.startswith("data:")][-1]
assert models.RunFinishedEvent.from_dict(json.loads(last_data.removeprefix("data:"))).run_id == "r"
assert get_run.sync("t", "r", client=client).status is models.RunStatus.FINISHED
assert isinstance(get_run_log.sync("t", "r", client=client).events[0].event, models.RunStartedEvent)

thread = get_thread.sync("t", client=client)
assert [it.role for it in thread.messages] == [models.Role.USER, models.Role.ASSISTANT]
assert thread.messages[0].content == "Hello"

hooks = [
    models.TextHook("text", delta="Hi"),
    models.DoneHook("done", usage=[models.TokenUsage(input_tokens=30, output_tokens=12)]),
]
receipt = publish_events.sync("p", "r", client=client, body=hooks, x_runbus_user="ada")
assert receipt.next_offset == 2

cap = models.UserSettingsPatch(limits=models.UserLimitsInput(max_tokens_per_day=40))
assert change_user.sync("ada", client=client, body=cap).effective_limits.max_tokens_per_day == 40
again = models.RunInput(messages=[message])
refusal = start_run.sync("default", client=client, body=again, x_runbus_user="ada")
assert refusal.error.code == "out_of_tokens"

[row] = get_usage.sync(client=client, group_by="user").rows
assert (row.user, row.runs, row.total_tokens) == ("ada", 2, 42)

exported = export_thread.sync("t", client=client)
assert import_thread.sync(client=operator, body=exported, thread_id="moved").thread_id == "moved"

assert erase_user.sync("ada", client=client).threads == 2
assert get_thread.sync("t", client=client).error.code == "unknown_thread"
