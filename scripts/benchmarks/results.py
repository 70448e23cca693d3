"""Comparisons, and their tables."""

import statistics
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Figure:
    name: str
    median: float
    low: float
    high: float
    samples: int

    @staticmethod
    def of(name: str, values: list[float]) -> "Figure":
        return Figure(name, statistics.median(values), min(values), max(values), len(values))

    def __str__(self) -> str:
        spread = f" ({short(self.low)}–{short(self.high)}, n={self.samples})"
        return short(self.median) + spread * (self.samples > 1)


@dataclass(frozen=True)
class Goal:
    ratio: float
    at_most: bool = False
    far: float | None = None  # the ratio to reach in the far placement, if any

    def when_far(self) -> "Goal | None":
        return Goal(self.far, self.at_most) if self.far else None

    def __str__(self) -> str:
        return f"{'≤' if self.at_most else '≥'} {short(self.ratio)}"


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    ours: Figure
    peer: Figure
    goal: Goal | None = None
    link: str = ""

    @property
    def ratio(self) -> float:
        return self.ours.median / self.peer.median

    @property
    def met(self) -> bool | None:
        if self.goal is None:
            return None
        return self.ratio <= self.goal.ratio if self.goal.at_most else self.ratio >= self.goal.ratio


@dataclass
class Table:
    key: str
    title: str
    rows: list[Row] = field(default_factory=list)
    unmeasured: list[str] = field(default_factory=list)  # each with its cause
    counts: bool = True  # towards the exit status

    def is_good(self) -> bool:
        return not self.counts or (not self.unmeasured
                                   and all(row.met is not False for row in self.rows))

    def as_json(self) -> dict[str, Any]:
        rows = [asdict(row) | {"ratio": row.ratio, "met": row.met} for row in self.rows]
        return {"title": self.title, "rows": rows, "unmeasured": self.unmeasured}

    def __str__(self) -> str:
        cells = [["Work", "Link", "Unit", "rdmadev", "Peer", "Its figure", "Ratio", "Goal"]]
        previous = None
        for row in self.rows:
            own = [row.work, row.link, row.unit, str(row.ours)]
            goal = f"{row.goal}: {'met' if row.met else 'MISSED'}" if row.goal else ""
            cells.append([*([""] * len(own) if own == previous else own),
                          row.peer.name, str(row.peer), short(row.ratio), goal])
            previous = own
        notes = [f"\nNot measured: {note}." for note in self.unmeasured]
        return "\n".join([f"{self.title}:\n", *([markdown(cells)] if self.rows else []), *notes])


def markdown(rows: list[list[str]]) -> str:
    """The first row is the heading. Cells are padded, so that it reads in a terminal too, and
    empty columns are left out."""
    columns = [column for column in zip(*rows) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = list(zip(*columns))
    lines.insert(1, tuple("-" * width for width in widths))
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def short(value: float) -> str:
    return f"{value:.3g}" if value < 999 else f"{value:,.0f}"
