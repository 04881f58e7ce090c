"""The figures of a round."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

ACKNOWLEDGED = "Events acknowledged"


@dataclass
class Stats:
    faults: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    # The longest that each thing took, in seconds.
    slowest: dict[str, float] = field(default_factory=dict)
    # For each kind of fault, the longest time from its cause going away until service was back.
    recoveries: dict[str, float] = field(default_factory=dict)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Stats":
        counters = {name: Counter(fields[name]) for name in ("faults", "counts")}
        return cls(**{**fields, **counters})

    def time(self, what: str, seconds: float) -> None:
        self.slowest[what] = max(seconds, self.slowest.get(what, 0))

    def time_recovery(self, kind: str, seconds: float) -> None:
        self.recoveries[kind] = max(seconds, self.recoveries.get(kind, 0))
        self.time("Longest until service was back", seconds)

    def add(self, other: "Stats") -> None:
        self.faults += other.faults
        self.counts += other.counts
        for what, seconds in other.slowest.items():
            self.time(what, seconds)
        for kind, seconds in other.recoveries.items():
            self.time_recovery(kind, seconds)

    def rows(self) -> dict[str, str]:
        return {
            "Faults": f"{self.faults.total():,}",
            **{what: f"{count:,}" for what, count in self.counts.items()},
            **{what: f"{seconds:.1f} s" for what, seconds in self.slowest.items()},
        }


def tables(columns: dict[str, Stats]) -> str:
    """Formats the figures as two Markdown tables: each kind of fault, and the totals."""
    faults = [
        [f"{column}: {kind}", f"{count:,}", f"{stats.recoveries[kind]:.1f} s"]
        for column, stats in columns.items()
        for kind, count in sorted(stats.faults.items())
    ]
    cells = [stats.rows() for stats in columns.values()]
    names = sorted({name for column in cells for name in column})
    totals = [[name, *(column.get(name, "") for column in cells)] for name in names]
    kinds = _table([["Fault", "Count", "Back within"], *faults])
    return f"{kinds}\n\n{_table([['', *columns], *totals])}"


def _table(rows: list[list[str]]) -> str:
    width = max(len(row[0]) for row in rows)
    lines = [
        f"| {name:{width}} | {' | '.join(figure.rjust(11) for figure in figures)} |"
        for name, *figures in rows
    ]
    lines.insert(1, f"| {'-' * width} |" + f" {'-' * 10}: |" * (len(rows[0]) - 1))
    return "\n".join(lines)
