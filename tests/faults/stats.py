"""The figures of a round."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Stats:
    faults: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    # The longest that each thing took, in seconds.
    slowest: dict[str, float] = field(default_factory=dict)

    def time(self, what: str, seconds: float) -> None:
        self.slowest[what] = max(seconds, self.slowest.get(what, 0))

    def add(self, other: "Stats") -> None:
        self.faults += other.faults
        self.counts += other.counts
        for what, seconds in other.slowest.items():
            self.time(what, seconds)

    def rows(self) -> dict[str, str]:
        return {
            "Faults": f"{self.faults.total():,}",
            **{f"Faults: {kind}": f"{count:,}" for kind, count in sorted(self.faults.items())},
            **{what: f"{count:,}" for what, count in sorted(self.counts.items())},
            **{what: f"{seconds:.1f} s" for what, seconds in sorted(self.slowest.items())},
        }


def table(columns: dict[str, Stats]) -> str:
    """Formats the figures as a Markdown table."""
    cells = [stats.rows() for stats in columns.values()]
    names = sorted({name for column in cells for name in column})
    rows = [
        ["", *columns],
        *([name, *(column.get(name, "") for column in cells)] for name in names),
    ]
    width = max(map(len, names))
    lines = [
        f"| {name:{width}} | {' | '.join(figure.rjust(11) for figure in figures)} |"
        for name, *figures in rows
    ]
    lines.insert(1, f"| {'-' * width} |" + f" {'-' * 10}: |" * len(columns))
    return "\n".join(lines)
