"""A channel against a model of the hub, over a connection that loses what is in flight."""

import random

import pytest
from runbus import RunEnded
from runbus._channel import MAX_UNREAD, MAX_WINDOWS, Channel, Limits

WINDOW = 60


def fits(items, limit):
    return len(items) == 1 or sum(map(len, items)) + len(items) <= limit


@pytest.mark.parametrize("use_reserve", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_every_item_arrives_once_and_the_window_holds(seed, use_reserve):
    rng = random.Random(seed)
    woken = []
    channel = Channel("r", Limits(WINDOW, 100), woken.append)
    wanted = [f"{number}{'x' * rng.choice([0, 9, 80])}".encode() for number in range(200)]
    offered = 0
    acknowledged = 0
    in_flight = []
    taken = []
    ended = False
    for _ in range(100_000):
        match rng.choices(["offer", "send", "deliver", "ack", "drop"], [9, 3, 3, 3, 1])[0]:
            case "offer" if offered == len(wanted):
                channel.end()
            case "offer":
                offered += channel.offer(wanted[offered], use_reserve=use_reserve) is None
            case "send" if woken:
                in_flight += filter(None, [woken.pop().take()])
            case "deliver" if in_flight:
                batch = in_flight.pop(0)
                assert batch.offset <= len(taken)
                taken += batch.lines.splitlines()[len(taken) - batch.offset :]
                ended = batch.is_last
            case "ack":
                acknowledged = rng.randint(acknowledged, len(taken))
                channel.acknowledge(acknowledged)
            case "drop":
                in_flight.clear()
                channel.rewind()
        sent = max([len(taken), *(batch.next_offset for batch in in_flight)])
        assert fits(wanted[acknowledged:sent], WINDOW)
        assert fits(wanted[acknowledged:offered], WINDOW * MAX_WINDOWS if use_reserve else WINDOW)
        assert len(woken) <= 1
        if ended:
            break
    assert (taken, ended) == (wanted, True)


def test_a_stop_wakes_whoever_waits_for_room():
    channel = Channel("r", Limits(4, 100), lambda _: None)
    assert channel.offer(b"1234") is None
    room = channel.offer(b"5")
    channel.stop()
    assert room.done() and channel.cancelled.done()
    with pytest.raises(RunEnded):
        channel.offer(b"5")


def test_a_stop_after_the_agents_own_ending_is_no_cancel():
    channel = Channel("r", Limits(WINDOW, 100), lambda _: None)
    channel.offer(b"done", last=True)
    channel.stop()
    assert not channel.cancelled.done()


def test_steering_that_piles_up_fails_the_run():
    channel = Channel("r", Limits(WINDOW, 100), lambda _: None)
    for _ in range(MAX_UNREAD):
        channel.steer({})
    assert channel.take() is None
    channel.steer({})
    assert b"steering_unread" in channel.take().lines and channel.cancelled.done()
