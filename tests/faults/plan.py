"""Which shifts make up each size of round."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

from . import cluster, one_node
from .one_node import LIGHT, LONG_RUNS, QUICK_FAULTS, SHORT_RUNS, SLOW_FAULTS, Work
from .shift import Shift
from .traffic import Load

ONE_NODE = "One node"
THREE_NODES = "Three nodes"
# What the parts of a long round must add up to.
LONG_FAULTS = 5_000
LONG_EVENTS = 50_000_000
# Of each series. It divides evenly into 2, 3, 4, 6, 8, 12 or 24 parts.
LONG_SHIFTS = 24

# A shift has one standby, so no list has two failovers. Those of a round take about equally long.
SHORT_CLUSTERS = [
    ["node killed", "rolling restart", "listeners cut", "short partition to the database"],
    ["node frozen past its lease", "all connections silent", "failover", "delay"],
    ["long partition from the database", "one node killed and one cut off", "database restarted"],
]
SHORT_WAITS = ["idle connections", "outside lock for seconds", "full disk past 10 s"]
FAILOVERS = ["failover", "failover while a node is frozen"]
_OTHERS = [kind for kind in cluster.FAULTS if kind not in FAILOVERS]
FULL_CLUSTERS = [[failover, *_OTHERS[at::2]] for at, failover in enumerate(FAILOVERS)]


class Size(StrEnum):
    SHORT = "short"
    FULL = "full"
    LONG = "long"


@dataclass(frozen=True)
class Series:
    """Shifts of one sort, which run one after another. Different series run side by side."""

    name: str
    shifts: int
    work: Callable[[Shift, list[str]], Awaitable[None]]
    kinds: list[str]
    # The column of the final table that its figures go to. A control has none.
    column: str | None
    niceness: int = 0

    def names(self) -> list[str]:
        return [f"{self.name}-{number + 1}" for number in range(self.shifts)]


def plan(size: Size) -> list[Series]:
    quick = list(QUICK_FAULTS)
    slow = list(SLOW_FAULTS)
    waiting = Work(LIGHT, life=0.01)
    match size:
        case Size.SHORT:
            busy = Work(SHORT_RUNS, life=0.2)
            alone = [
                _one_node("short-runs", 1, quick, busy),
                _one_node("long-runs", 1, quick, replace(busy, load=LONG_RUNS)),
                _one_node("waiting", 1, SHORT_WAITS, waiting),
            ]
            return [*_controls(), *alone, *_clusters(1, SHORT_CLUSTERS, cluster.LIGHT)]
        case Size.FULL:
            busy = Work(SHORT_RUNS, life=1, times=2)
            alone = [
                _one_node("short-runs", 2, quick, busy),
                _one_node("long-runs", 2, quick, replace(busy, load=LONG_RUNS)),
                _one_node("waiting", 2, slow, waiting),
            ]
            return [*_controls(), *alone, *_clusters(2, FULL_CLUSTERS, cluster.LOAD)]
        case Size.LONG:
            # Three series of 24 shifts of 60 faults and 700,000 events: 4,320 and 50.4M.
            busy = Work(SHORT_RUNS, life=0.5, times=5, events=700_000)
            flooding = [
                _one_node("short-runs-a", LONG_SHIFTS, quick, busy),
                _one_node("short-runs-b", LONG_SHIFTS, quick, busy),
                _one_node("long-runs", LONG_SHIFTS, quick, replace(busy, load=LONG_RUNS)),
            ]
            # They give way to the clusters, whose leases leave little of the promised time.
            alone = [replace(series, niceness=3) for series in flooding]
            alone.append(_one_node("waiting", LONG_SHIFTS, slow, replace(waiting, times=2)))
            return [*_controls(), *alone, *_clusters(LONG_SHIFTS, FULL_CLUSTERS, cluster.LOAD)]


def _one_node(name: str, shifts: int, kinds: list[str], work: Work) -> Series:
    run = partial(one_node.run_shift, work=work)
    return Series(f"one-node-{name}", shifts, run, kinds, ONE_NODE)


def _clusters(shifts: int, lists: list[list[str]], load: Load) -> list[Series]:
    work = partial(cluster.run_shift, load=load)
    return [
        Series(f"cluster-{letter}", shifts, work, kinds, THREE_NODES)
        for letter, kinds in zip("abc", lists, strict=False)
    ]


def _controls() -> list[Series]:
    """Set-ups that are known to lose something. One has only conversations, for their judge."""
    runs = partial(one_node.run_without_sync, load=replace(LIGHT, thinking_seconds=None))
    threads = partial(one_node.run_without_sync, load=replace(LIGHT, producers=0))
    unreplicated = partial(cluster.run_shift, load=None)
    return [
        Series("control-sync-off", 1, runs, ["syncing off"], None),
        Series("control-sync-off-conversations", 1, threads, ["syncing off"], None),
        Series("control-asynchronous-standby", 1, unreplicated, [cluster.UNSAFE_FAILOVER], None),
    ]
