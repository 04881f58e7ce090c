"""Calls every operation of a hub. Later stops read what earlier ones have left."""

import json
import re
import time

import samples
from description import Body, Json
from recorder import NDJSON, Recorder, encode
from samples import hook, said, script

ADA = {"X-Runbus-User": "ada"}
SECRET = "a secret of at least thirty-two bytes"
# The threads that `start_runs` and `publish` leave. Each has a run `r`.
THREADS = ["hooks", "failed", "asked", "answered", "cancelled", "events", "defects", "published"]


def take(call: Recorder) -> None:
    start_runs(call)
    publish(call)
    read_runs(call)
    read_threads(call)
    follow_link(call)
    watch_feed(call)
    use_other_frontends(call)
    manage_tenants(call)
    sign_in(call)
    read_about_hub(call)
    get_refused(call)
    manage_users(call)
    move_and_delete_threads(call)
    drain(call)


def has_text(events: list[Json]) -> bool:
    return events[-1].get("type") == "TEXT_MESSAGE_CONTENT"


def start_endless_run(call: Recorder, thread: str) -> None:
    working = script(thread, [hook("text", delta="Working")], waits=True)
    call("startRun", "scripted", body=working, until=has_text)


def start_runs(call: Recorder) -> None:
    headers = {
        **ADA,
        "X-Runbus-Project": "weather",
        "X-Runbus-Seen": "none",
        "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        "tracestate": "acme=1",
    }
    full = script("hooks", samples.HOOKS, **samples.FULL_INPUT)
    call("startRun", "scripted", body=full, headers=headers, query={"mergeMs": 5})
    call("startRun", "scripted", body=script("failed", samples.FAILURE), headers=ADA)
    for thread in ["asked", "answered"]:
        call("startRun", "scripted", body=script(thread, samples.QUESTION))
    answer = {"interruptId": "i1", "status": "resolved", "payload": {"approved": True}}
    paid = [hook("tool_result", content="paid", id="c1"), hook("done")]
    call("startRun", "scripted", body=script("answered", paid, resume=[answer]))

    start_endless_run(call, "cancelled")
    call("startRun", "scripted", body=script("cancelled", [], runId="second"), status=409)
    call("watchThread", "cancelled", until=has_text)
    call("getRunTrace", "cancelled", "r")
    call("steerRun", "cancelled", "r", body={"content": "Hurry"})
    call("cancelRun", "cancelled", "r")
    call("steerRun", "cancelled", "r", body={"content": "Too late"}, status=409)

    for text in ["Hello", "Hello again"]:
        edit = {"threadId": "branched", "messages": [said(text)], "context": {"city": "Oslo"}}
        call("startDefaultRun", body=edit, query={"project": "greetings"})
    call("startDefaultRun", body=samples.INPUT_OF_NULLS)
    hello = {"messages": [{"role": "user", "content": "Hello"}]}
    call("startDefaultRun", body=hello, headers={"Accept": "application/vnd.ag-ui.event+proto"})
    key = call("createToken", body={}, status=201)["token"]
    call(
        "relayRun",
        body=hello,
        headers={"X-Runbus-Upstream": call.hub.url, "X-Runbus-Upstream-Key": key},
    )


def publish(call: Recorder) -> None:
    call("publishEvents", "events", "r", body=Body(NDJSON, items=samples.EVENTS))
    call("publishEvents", "defects", "r", body=samples.DEFECTS, query={"project": "defects"})
    call("publishEvents", "published", "r", body=samples.HOOKS[:-1], query={"offset": 0})
    call("publishEvents", "published", "r", body=hook("done"), query={"offset": 99}, status=409)
    call("publishEvents", "published", "r", body=samples.FAILURE[-1])
    call("publishEvents", "published-question", "r", body=samples.QUESTION)
    call("publishEvents", "published-result", "r", body=samples.HOOKS[-1])


def read_runs(call: Recorder) -> None:
    for thread in THREADS:
        for operation in ["getRunInput", "getRunTrace", "getRunSnapshot", "listRunApprovals"]:
            call(operation, thread, "r")
        call("watchRun", thread, "r")
        call("getRunLog", thread, "r")
        last = str(call("getRun", thread, "r")["lastSeq"])
        call("watchRun", thread, "r", headers={"Last-Event-ID": last}, status=204)
    call("getRun", "failed", "r", headers=ADA)
    call("watchRun", "hooks", "r", query={"after": 999}, status=409)
    ticket = call("createTicket", "hooks")["ticket"]
    call("watchRun", "hooks", "r", query={"ticket": ticket, "after": 3}, token=None)
    call("getRunLog", "hooks", "r", query={"after": 1, "limit": 2})
    call("getRunSnapshot", "hooks", "r", query={"seq": 3, "last": 1, "messageId": "u1"})
    call("listRuns", query={"status": "failed", "since": "2020-01-01", "threadId": "failed"})
    cursor = call("listRuns", query={"limit": 2})["nextCursor"]
    call("listRuns", query={"cursor": cursor})
    call("listApprovals")
    call("listApprovals", query={"past": True})


def read_threads(call: Recorder) -> None:
    for thread in [*THREADS, "branched"]:
        for operation in ["getThread", "watchThread", "listMessages", "listNodes", "exportThread"]:
            call(operation, thread)
    call("getThread", "hooks", headers=ADA)
    call("exportThread", "hooks", headers=ADA)
    call("watchThread", "hooks", query={"follow": True}, until=lambda events: len(events) > 2)
    first = call("listNodes", "branched", query={"limit": 1})["nodes"][0]["node"]
    change = {"name": "Greetings", "metadata": {"team": "a", "old": None}, "head": first}
    call("changeThread", "branched", body=change)
    call("listThreads", query={"limit": 3, "archived": "all"})
    call("listThreads", query={"metadata.team": "a"})
    call("listThreads", query={"search": "Oslo"})
    call("listProjects")


def follow_link(call: Recorder) -> None:
    photo = {"type": "data", "mimeType": "image/png", "value": "QUJD" * 25_000}
    message = {"role": "user", "content": [{"type": "image", "source": photo}]}
    call("startRun", "scripted", body=script("photo", [hook("done")], messages=[message]))
    link = re.search(r'/v1/values/([^/]+)/([^"]+)', json.dumps(call("watchThread", "photo")))
    call("getValue", link[1], link[2], token=None)
    call("getValue", link[1], "unknown", token=None, status=404)


def watch_feed(call: Recorder) -> None:
    call("watchFigures", until=bool)
    call("watchFigures", headers=ADA, until=bool)
    watches = [
        {"key": "thread", "threadId": "hooks"},
        {"key": "run", "threadId": "defects", "runId": "r", "after": "1", "quiet": False},
        {"key": "missing", "threadId": "missing"},
    ]
    awaited = {"revision", "thread", "frames", "type", "trace", "ended", "error"}
    call("watchFeed", body={"watches": watches}, until=lambda seen: awaited <= set().union(*seen))


def use_other_frontends(call: Recorder) -> None:
    call(
        "startHomeAssistantRun",
        "scripted",
        body=script("home", samples.HOOKS, **samples.FULL_INPUT),
    )
    call("startHomeAssistantRun", "scripted", body=script("home-failed", samples.FAILURE))

    run = script("copilot", samples.HOOKS)
    call("copilotkitGetInfo")
    for operation in ["copilotkitRun", "copilotkitConnect", "copilotkitSuggest"]:
        call(operation, "scripted", body=run)
    for operation in ["copilotkitGetMessages", "copilotkitGetEvents", "copilotkitGetState"]:
        call(operation, "copilot")
    start_endless_run(call, "stopped")
    call("copilotkitStop", "scripted", "stopped", body={"runId": "r"})
    call("copilotkitStop", "scripted", "stopped", body={})
    call("copilotkitChangeThread", "copilot", body={"name": "Weather"})
    call("copilotkitArchiveThread", "copilot")
    call("copilotkitListThreads", query={"includeArchived": True})
    call("copilotkitListThreads", query={"agentId": "scripted", "limit": 1})

    call("copilotkitCall", body={"method": "info"})
    target = {"agentId": "scripted", "threadId": "copilot"}
    call("copilotkitCall", body={"method": "agent/connect", "params": target, "body": run})
    call("copilotkitCall", body={"method": "agent/stop", "params": target, "body": {"runId": "r"}})
    for method, path, body in [
        ("GET", "/threads", None),
        ("GET", "/threads/copilot/messages", None),
        ("GET", "/threads/copilot/events", None),
        ("GET", "/threads/copilot/state", None),
        ("PATCH", "/threads/copilot", {"name": "Oslo"}),
        ("DELETE", "/threads/stopped", None),
    ]:
        params = {"httpMethod": method, "path": path}
        call("copilotkitCall", body={"method": "resource/request", "params": params, "body": body})
    call("copilotkitDeleteThread", "copilot")
    call("copilotkitGetState", "copilot", status=404)


def manage_tenants(call: Recorder) -> None:
    settings = {
        "agents": ["default"],
        "maxViewers": 10,
        "webhook": {"url": call.hub.webhook_url, "secret": ["whsec_" + "QUJD" * 11]},
        "eachUser": {"maxConcurrentRuns": 2},
        "jwt": {"secret": SECRET, "issuer": ["a", "b"], "scopes": {"run": "chat"}},
    }
    call("putTenant", "acme", body=settings)
    patch = {"maxViewers": None, "suspended": None, "eachUser": None, "jwt": {"audience": "app"}}
    call("changeTenant", "acme", body=patch)
    call("getTenant", "acme")
    call("listTenants")
    call("listThreads", headers={"X-Runbus-As-Tenant": "acme"})
    wanted = {"name": "backend", "scopes": ["read"], "expiresAt": "2999-01-01T00:00:00Z"}
    made = call("createToken", body={"tenant": "acme", "agents": ["default"], **wanted}, status=201)
    call("createToken", body={"scopes": ["worker"], "serves": ["*"]}, status=201)
    call("listTokens")
    call("listTenants", token=made["token"], status=403)
    call("revokeToken", made["id"], status=204)

    call("putTenant", "slow", body={"maxRequestsPerMinute": 1})
    token = call("createToken", body={"tenant": "slow"}, status=201)["token"]
    call("listAgents", token=token)
    call("listAgents", token=token, status=429)
    call("eraseTenant", "slow", status=204)


def sign_in(call: Recorder) -> None:
    call("getIdentity")
    call("getIdentity", headers=ADA)
    call("signIn")
    for status in [200, 401]:
        call("signInWithLink", body={"code": call.hub.sign_in_code}, token=None, status=status)
    call("signOut", status=204)


def read_about_hub(call: Recorder) -> None:
    for operation in ["listAgents", "getTotals", "getOverview", "getMetrics", "getOpenapi"]:
        call(operation)
    call("getCapabilities", "scripted")
    call("getUsage")
    call("getUsage", query={"groupBy": "tenant,day,user,agent,model", "orderBy": "tokens"})
    call("getUsage", query={"groupBy": "user", "format": "csv"})
    for operation in ["getHealth", "getReadiness", "getConsole"]:
        call(operation, token=None)
    call("getConsoleFile", "app", "main.js", token=None)
    call("getConsoleFile", "app", "missing.js", token=None, status=404)
    call("redirectFromRoot", token=None, status=302)
    call("redirectToConsole", token=None, status=308)
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    }
    call("startRun", "worker", body={"messages": []}, status=503)
    call("connectWorker", "worker", headers=upgrade, status=101)


def get_refused(call: Recorder) -> None:
    call("listThreads", query={"tpyo": 1}, status=400, is_malformed=True)
    call("listThreads", token=None, status=401)
    call("getThread", "missing", status=404)
    call("publishEvents", "large", "r", body=hook("text", delta="a " * 50_000), status=413)
    call("createToken", body={}, headers={"Content-Encoding": "br"}, status=415)


def manage_users(call: Recorder) -> None:
    limits = {"maxTokensPerDay": 1, "maxRunStartsPerMinute": 5}
    call("putUser", "ada", body={"limits": limits})
    call("startDefaultRun", body={"messages": []}, headers=ADA, status=429)
    call("changeUser", "ada", body={"blocked": None, "limits": {"maxTokensPerDay": None}})
    call("changeUser", "bob", body={"blocked": True, "limits": None})
    call("listUsers", query={"limit": 1})
    call("getUser", "ada")
    call("eraseUser", "ada")


def move_and_delete_threads(call: Recorder) -> None:
    exported = Body(NDJSON, items=call("exportThread", "answered"))
    call("importThread", body=exported, query={"threadId": "copy"}, status=201)
    call("importThread", body=exported, status=409)
    as_bytes = Body("application/octet-stream", raw=encode(exported))
    call("importThread", body=as_bytes, query={"threadId": "second-copy"}, status=201)
    call("deleteThread", "copy", status=204)
    call("deleteProject", "greetings", status=204)


def drain(call: Recorder) -> None:
    start_endless_run(call, "last")
    call.hub.process.terminate()
    while call.http.get("/ready").is_success:
        time.sleep(0.01)
    call("getReadiness", token=None, status=503)
    call.hub.process.kill()
