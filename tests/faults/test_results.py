"""The parts of a long round cover it, and add up to a pass only if all of them are there."""

from pathlib import Path

import pytest

from . import cluster, one_node
from .plan import ONE_NODE, Size, plan
from .results import Results
from .round import Round
from .stats import ACKNOWLEDGED


def part(number, faults=1_000, events=10_000_000, seed=1):
    chosen = Round(Path("runbus"), Size.LONG, seed, (number, 5)).chosen()
    results = Results([name for _, names in chosen for name in names], rounds=[f"long, {seed}"])
    stats = results.columns[ONE_NODE]
    stats.faults["kill -9"] = faults
    stats.counts[ACKNOWLEDGED] = events
    stats.time_recovery("kill -9", number)
    return results


def add_up(parts, directory):
    total = Results()
    for results in parts:
        results.save(directory / "part.json")
        total.add(Results.load(directory / "part.json"))
    return total


def test_all_parts_make_a_long_round(tmp_path):
    total = add_up(map(part, [1, 2, 5, 3, 4]), tmp_path)
    assert total.shortfalls() == []
    assert "| One node: kill -9 |       5,000 |       5.0 s |" in total.summary()


@pytest.mark.parametrize(
    ("rest", "shortfall"),
    [
        ([], "have not passed"),
        ([part(5), part(5)], "counted twice"),
        ([part(5, faults=999)], "4,999 faults"),
        ([part(5, events=9_999_999)], "49,999,999 acknowledged events"),
        ([part(5, seed=2)], "one seed"),
        ([part(5), Results(failed=["control-sync-off-1"])], "control-sync-off-1 failed"),
    ],
)
def test_anything_less_is_no_long_round(rest, shortfall, tmp_path):
    total = add_up([*map(part, [1, 2, 3, 4]), *rest], tmp_path)
    assert shortfall in " ".join(total.shortfalls())


@pytest.mark.parametrize("size", [Size.FULL, Size.LONG])
def test_a_round_that_is_not_short_has_every_kind_of_fault(size):
    kinds = {kind for series in plan(size) if series.column for kind in series.kinds}
    assert kinds == {*one_node.FAULTS, *cluster.FAULTS}
