"""The checks that need a hub's answers can fail: late recovery, refusals, and undone deletions."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from .balancer import Answer, Balancer
from .driver import Driver
from .judge import Damage, History, Violation
from .node import Node
from .recovery import PROMISED_SECONDS, await_service
from .stats import Stats


def sound_node():
    node = Node("node0", [], "", None, None)
    node.in_rotation.set()
    node.require_alive = lambda: None
    node.mark_stable()
    return node


def recover(ready=200, trial="finished", is_moving=True, forwards=True):
    """Checks a make-believe hub, of whose time a fifth of a second is left."""
    history = History("r")
    history.offer(0, [b"{}"])

    async def ask_once(*_):
        # What a run had sent before the cause went away shows nothing about the time after.
        history.show(0, [b"{}"] * (1 + is_moving))
        return Answer(ready, {})

    async def drive(run):
        if run.route and not forwards:
            await asyncio.Future()
        return SimpleNamespace(status=trial)

    async def check():
        under_way = {asyncio.Future(): SimpleNamespace(name="r", history=history)}
        traffic = SimpleNamespace(
            balancer=SimpleNamespace(nodes=[sound_node()], ask_once=ask_once),
            driver=SimpleNamespace(under_way=under_way, drive=drive),
            new_run=lambda *_: SimpleNamespace(route=[]),
        )
        return await await_service(traffic, time.monotonic() - PROMISED_SECONDS + 0.2)

    return asyncio.run(check())


def test_recovery_is_timed_from_when_the_cause_went_away():
    assert recover() > PROMISED_SECONDS - 0.2


@pytest.mark.parametrize(
    ("hub", "evidence"),
    [
        ({"ready": 503}, "node0 is not ready"),
        ({"trial": "failed"}, "finishes no run"),
        ({"forwards": False}, "takes no events for a run"),
        ({"is_moving": False}, "run r stands still"),
    ],
)
def test_a_hub_that_is_not_back_in_time_is_found(hub, evidence):
    with pytest.raises(Violation, match=evidence) as found:
        recover(**hub)
    assert found.value.damage == Damage.RECOVERY


def test_in_a_rolling_restart_only_the_draining_node_may_refuse_and_it_may_lose_no_run():
    node = sound_node()
    since = time.monotonic()
    balancer = Balancer([node], None, {}, None)
    assert balancer.may_retry(node, 503, "shutting_down")
    assert not balancer.may_retry(node, 503, "overloaded")
    balancer.expects_no_refusals = True
    assert not balancer.may_retry(node, 503, "shutting_down")
    node.mark_disrupted(may_lose_runs=False)
    assert balancer.may_retry(node, 503, "shutting_down")
    node.mark_stable()
    assert not node.may_have_lost_runs_since(since)


def delete(*answers):
    script = list(answers)

    async def ask(*_):
        return script.pop(0)

    return asyncio.run(Driver(SimpleNamespace(ask=ask), {}, None, Stats()).delete("acme", "t"))


def test_a_deletion_may_be_answered_by_its_retry():
    assert delete(Answer(404, {}, attempts=2), Answer(404, {})) == 2


@pytest.mark.parametrize(
    "answers",
    [[Answer(204, {}), Answer(200, {})], [Answer(404, {})]],
    ids=["the thread is back", "it was gone before"],
)
def test_a_thread_is_there_until_its_deletion_and_gone_after_it(answers):
    with pytest.raises(Violation) as found:
        delete(*answers)
    assert found.value.damage == Damage.LOSS
