"""What a round, or a part of one, has found. It is kept as JSON, so that parts can be added up."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from .plan import LONG_EVENTS, LONG_FAULTS, ONE_NODE, THREE_NODES, Size, plan
from .stats import ACKNOWLEDGED, Stats, tables


def _no_figures() -> dict[str, Stats]:
    return {ONE_NODE: Stats(), THREE_NODES: Stats()}


@dataclass
class Results:
    # The names of shifts.
    passed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    columns: dict[str, Stats] = field(default_factory=_no_figures)
    # How each part was run, such as "long, seed 7, binary 3f2a9c01".
    rounds: list[str] = field(default_factory=list)
    seconds: float = 0

    @classmethod
    def load(cls, path: Path) -> "Results":
        fields = json.loads(path.read_text())
        columns = {name: Stats.from_json(stats) for name, stats in fields["columns"].items()}
        return cls(**{**fields, "columns": columns})

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(self, default=vars, indent=2) + "\n")

    def add(self, other: "Results") -> None:
        self.passed += other.passed
        self.failed += other.failed
        self.rounds += [each for each in other.rounds if each not in self.rounds]
        self.seconds += other.seconds
        for name, stats in other.columns.items():
            self.columns[name].add(stats)

    def summary(self) -> str:
        return (
            f"\n{tables(self.columns)}\n\n{len(self.passed)} shifts passed and {len(self.failed)}"
            f" failed, in {self.seconds:.0f} s ({'; '.join(self.rounds)})."
        )

    def shortfalls(self) -> list[str]:
        """Says what keeps these results from being one whole long round that has passed."""
        lacks = [f"{name} failed" for name in self.failed]
        if len(self.rounds) != 1 or not self.rounds[0].startswith(Size.LONG):
            lacks.append("the parts are not all of a long round, with one seed and one binary")
        for series in plan(Size.LONG):
            counts = [self.passed.count(name) for name in series.names()]
            if 0 in counts:
                lacks.append(f"{counts.count(0)} shifts of {series.name} have not passed")
            if series.column and max(counts) > 1:
                lacks.append(f"shifts of {series.name} are counted twice")
        faults = sum(stats.faults.total() for stats in self.columns.values())
        events = sum(stats.counts[ACKNOWLEDGED] for stats in self.columns.values())
        if faults < LONG_FAULTS:
            lacks.append(f"{faults:,} faults are fewer than {LONG_FAULTS:,}")
        if events < LONG_EVENTS:
            lacks.append(f"{events:,} acknowledged events are fewer than {LONG_EVENTS:,}")
        return lacks
