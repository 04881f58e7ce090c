"""The judge of a follower passes a stream that tells the whole thread, and no other."""

import json

import pytest

from .following import Following
from .judge import Damage
from .test_judge import damage_in
from .test_tree import A1, A2, A3, EDITED, FAILED_AT_ONCE, FOREIGN, U1, U2, edited_thread

FIRST, SECOND, THIRD = (exchange.log for exchange in edited_thread().exchanges)


def snapshot(*messages):
    """The frames of one step, of which only the last has an id."""
    event = {"type": "MESSAGES_SNAPSHOT", "messages": messages}
    return [b'{"type":"RUN_STARTED"}', json.dumps(event).encode()]


def opening(run, *messages):
    event = {"type": "RUN_STARTED", "runId": run, "input": {"messages": messages}}
    return json.dumps(event).encode()


TURN_1 = [snapshot(U1), *FIRST]
TURN_2 = [opening("r2", U2), *SECOND[1:]]
TURN_3 = [snapshot(U1, A1, EDITED), *THIRD[1:]]


def stream(steps):
    parts = []
    for number, step in enumerate(steps):
        *unnumbered, last = step if isinstance(step, list) else [step]
        parts += [b"data: %b\n\n" % event for event in unnumbered]
        parts.append(b"id: opaque-%d\ndata: %b\n\n" % (number, last))
    return b"".join(parts)


def has_all(steps):
    following = Following(edited_thread())
    following.receive(stream(steps))
    return following.judge()


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([*TURN_1, *TURN_2, *TURN_3], id="from the start"),
        pytest.param([snapshot(U1, A1, EDITED, A3)], id="joining at the end"),
        pytest.param(
            [snapshot(U1, A1, U2, {**A2, "content": "a"}), *SECOND[3:], *TURN_3],
            id="joining in a message",
        ),
        pytest.param([*TURN_1, *TURN_3], id="passing over a branch that was left"),
    ],
)
def test_a_whole_stream_passes(steps):
    assert has_all(steps)


def test_a_stream_that_stops_early_has_not_caught_up():
    assert not has_all([*TURN_1, *TURN_2, *TURN_3[:-1]])


@pytest.mark.parametrize(
    ("steps", "damage"),
    [
        pytest.param([*TURN_1[:3], *TURN_1[4:]], Damage.GAP, id="an event is missed"),
        pytest.param([*TURN_1[:-1], *TURN_2], Damage.CHANGE, id="an ending is missed"),
        pytest.param([*TURN_1, *TURN_2[1:]], Damage.GAP, id="a start is missed"),
        pytest.param([*TURN_1[:4], *TURN_1[3:]], Damage.DOUBLE, id="an event is repeated"),
        pytest.param([*TURN_1, *FIRST], Damage.DOUBLE, id="a run is repeated"),
        pytest.param([*TURN_1, opening("r2")], Damage.CHANGE, id="the user's message is missed"),
        pytest.param([*TURN_1, opening("r2", U2, U2)], Damage.CHANGE, id="it comes twice"),
        pytest.param([*TURN_1, snapshot(U1, A1, U2, A2)], Damage.CHANGE, id="a run is passed over"),
        pytest.param([snapshot(U1, U2)], Damage.CHANGE, id="a snapshot lacks a message"),
        pytest.param([*TURN_1, *TURN_3, snapshot(U1, A1)], Damage.CHANGE, id="it goes back"),
        pytest.param([snapshot(U1, FOREIGN)], Damage.LEAK, id="it has another tenant's words"),
    ],
)
def test_a_damaged_stream_is_named(steps, damage):
    assert damage_in(has_all, steps) == damage


@pytest.mark.parametrize("answer", ["q", None])
def test_only_a_run_whose_answer_was_not_used_may_be_left_out(answer):
    tree = edited_thread()
    tree.add("r4", tree.path, FAILED_AT_ONCE, answer)
    following = Following(tree)
    following.receive(stream([*TURN_1, *TURN_2, *TURN_3]))
    assert following.judge() == bool(answer)


def test_snapshots_that_were_cut_off_before_their_id_do_not_count():
    following = Following(edited_thread())
    following.receive(stream([*TURN_1, *TURN_2]) + b": keep-alive\n\ndata: {}\n\ndata: {")
    assert following.last_id == f"opaque-{len(TURN_1 + TURN_2) - 1}"
    following.reconnect()
    following.receive(stream(TURN_3))
    assert following.judge()
