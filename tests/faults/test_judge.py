"""The judge passes a whole run, and names each kind of damage."""

import json

import pytest

from .judge import Damage, History, View, Violation

STARTED = b'{"type":"RUN_STARTED"}'
OPENED = b'{"type":"TEXT_MESSAGE_START"}'
A, B, C = (b'{"type":"TEXT_MESSAGE_CONTENT","delta":"%b"}' % text for text in (b"a", b"b", b"c"))
CLOSED = b'{"type":"TEXT_MESSAGE_END"}'
FINISHED = b'{"type":"RUN_FINISHED"}'
FAILED = b'{"type":"RUN_ERROR","code":"hub_restarted"}'
CANCELLED = b'{"type":"RUN_FINISHED","outcome":{"type":"cancelled"}}'
SENT = [STARTED, OPENED, A, B, C, CLOSED, FINISHED]


def frames(events, ids=None):
    pairs = zip(ids or range(1, len(events) + 1), events, strict=True)
    return b"".join(b"id: %d\ndata: %b\n\n" % pair for pair in pairs)


def history_of(acknowledged=0, allowed_endings=(), is_verbatim=True):
    history = History("r", is_verbatim=is_verbatim)
    history.offer(0, SENT)
    history.acknowledge(acknowledged)
    history.allowed_endings.update(allowed_endings)
    return history


def verdict_on(history, log, text=None):
    View(history).receive(frames(log))
    if text is None:
        text = "".join(json.loads(event).get("delta", "") for event in log)
    verdict = history.verdict()
    history.confirm_text(text)
    return verdict


def damage_in(action, *arguments):
    with pytest.raises(Violation) as caught:
        action(*arguments)
    return caught.value.damage


@pytest.mark.parametrize(
    ("log", "acknowledged", "status"),
    [
        (SENT, 7, "finished"),
        ([STARTED, OPENED, A, FAILED], 3, "failed"),
        ([STARTED, OPENED, A, B, CLOSED, CANCELLED], 3, "cancelled"),
        ([b'{"type":"RUN_STARTED","runId":"r"}', FAILED], 0, "failed"),
    ],
)
def test_a_whole_run_passes(log, acknowledged, status):
    verdict = verdict_on(history_of(acknowledged, {"failed", "cancelled"}), log)
    assert (verdict.status, verdict.events) == (status, len(log))


@pytest.mark.parametrize("is_verbatim", [True, False])
@pytest.mark.parametrize(
    ("log", "damage"),
    [
        ([STARTED, OPENED, A, FAILED], Damage.LOSS),
        ([STARTED, OPENED, A, CLOSED, FAILED], Damage.LOSS),
        ([STARTED, OPENED, A, B, B, C, CLOSED, FINISHED], Damage.DOUBLE),
        ([STARTED, OPENED, A, B, OPENED, C, CLOSED, FINISHED], Damage.DOUBLE),
        ([STARTED, OPENED, A, C, CLOSED, FINISHED], Damage.GAP),
        ([STARTED, OPENED, B, A, C, CLOSED, FINISHED], Damage.GAP),
        ([STARTED, OPENED, A, B.replace(b'"b"', b'"x"'), C, CLOSED, FINISHED], Damage.CHANGE),
        (SENT[:-1], Damage.ENDING),
        ([*SENT, FAILED], Damage.ENDING),
        ([STARTED, OPENED, A, B, FAILED, C], Damage.ENDING),
        ([STARTED, OPENED, A, B, CLOSED, FINISHED], Damage.ENDING),
        ([STARTED, OPENED, A, B, CLOSED, CANCELLED], Damage.ENDING),
    ],
)
def test_a_damaged_log_is_named(log, damage, is_verbatim):
    assert damage_in(verdict_on, history_of(4, {"failed"}, is_verbatim), log) == damage


def test_a_run_that_asks_a_question_is_interrupted():
    log = [STARTED, b'{"type":"RUN_FINISHED","outcome":{"type":"interrupt"}}']
    history = History("r")
    history.offer(0, log)
    assert verdict_on(history, log).status == "interrupted"


def test_a_failure_needs_an_excuse():
    assert damage_in(verdict_on, history_of(), [STARTED, FAILED]) == Damage.ENDING


def test_a_reported_ending_must_stand():
    history = history_of(allowed_endings={"failed", "cancelled"})
    history.reported = "cancelled"
    assert damage_in(verdict_on, history, [STARTED, FAILED]) == Damage.ENDING


def test_the_same_json_in_other_bytes_is_a_change_except_for_hooks():
    log = [event.replace(b"}", b" }") for event in SENT]
    assert damage_in(verdict_on, history_of(), log) == Damage.CHANGE
    assert verdict_on(history_of(is_verbatim=False), log).status == "finished"


def test_a_torn_event_is_a_change():
    assert damage_in(verdict_on, history_of(), [STARTED, A[:9], FINISHED], "") == Damage.CHANGE


def test_the_thread_must_agree_with_the_log():
    assert damage_in(verdict_on, history_of(), SENT, "ab") == Damage.CHANGE


def test_any_attempt_may_be_kept_but_not_one_after_another_was_shown():
    retried = B.replace(b'"b"', b'"b again"')
    log = [*SENT[:3], retried, *SENT[4:]]
    unseen = history_of()
    seen = history_of()
    View(seen).receive(frames(SENT[:4]))
    for history in (unseen, seen):
        history.offer(3, [retried])
    assert verdict_on(unseen, log).events == len(log)
    assert damage_in(verdict_on, seen, log) == Damage.CHANGE


def test_a_viewer_may_get_its_bytes_in_any_pieces_and_resume_in_a_frame():
    history = history_of(7)
    view = View(history)
    for byte in frames(SENT[:3]) + b": keep-alive\n\nid: 4\nda":
        view.receive(bytes([byte]))
    view.reconnect()
    view.receive(frames(SENT[3:], range(4, 8)))
    view.end()
    assert history.shown == SENT


@pytest.mark.parametrize(
    ("stream", "damage"),
    [
        (frames(SENT[:3], [1, 2, 2]), Damage.DOUBLE),
        (frames(SENT[:3], [1, 2, 4]), Damage.GAP),
        (frames(SENT[:1], [2]), Damage.GAP),
        (b"\0\0\0\n\n", Damage.CHANGE),
    ],
)
def test_a_viewer_must_get_each_id_in_turn(stream, damage):
    assert damage_in(View(history_of()).receive, stream) == damage


@pytest.mark.parametrize("stream", [b"", frames(SENT[:-1]), frames(SENT) + b"id: 8"])
def test_a_stream_ends_cleanly_only_at_a_terminal_event(stream):
    view = View(history_of())
    view.receive(stream)
    assert damage_in(view.end) == Damage.ENDING


def test_a_stream_must_reach_what_another_viewer_saw():
    history = history_of()
    View(history).receive(frames(SENT))
    late = View(history)
    late.receive(frames(SENT[:3]))
    assert damage_in(late.end) == Damage.LOSS


@pytest.mark.parametrize(
    ("log", "damage"),
    [
        (SENT[1:], Damage.LOSS),
        ([*SENT, A], Damage.DOUBLE),
        ([STARTED, OPENED, A, A, C, CLOSED, FINISHED], Damage.CHANGE),
    ],
)
def test_a_judged_run_must_stay_as_it_was(log, damage):
    verdict = verdict_on(history_of(), SENT)
    same = History("r")
    other = History("r")
    View(same).receive(frames(SENT))
    View(other).receive(frames(log))
    same.confirm(verdict)
    assert damage_in(other.confirm, verdict) == damage
