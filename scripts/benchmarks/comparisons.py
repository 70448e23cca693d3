"""Sets figures of ours beside their peers', within each placement of the CPUs."""

import re
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .placement import Sample, by_placement
from .programs import LATENCY, TAIL, UNITS, Program, Ucx, ucx_programs
from .results import Figure, Goal, Row, Table, markdown, short

NATIVE, STOCK = "native", "stock"


@dataclass(frozen=True)
class Reading:
    """One figure of a program. Of several programs, it is that of the best."""
    name: str
    figure: str
    programs: tuple[Program, ...]

    def among(self, samples: list[Sample]) -> Figure | None:
        """None unless each program has a sample."""
        values = [[sample.figures[self.figure] for sample in samples if sample.program == program]
                  for program in self.programs]
        best = min if self.figure in (LATENCY, TAIL) else max
        return Figure.of(self.name, best(values, key=statistics.median)) if all(values) else None


def reading(name: str, figure: str, program: Program) -> Reading:
    return Reading(name, figure, (program,))


def ucx(figure: str, size: int, transports: str = "posix,cma", test: str = "") -> Reading:
    test = test or ("tag_lat" if figure == LATENCY else "tag_bw")
    return Reading("UCX, TCP" if transports == "tcp" else "UCX, shared memory", figure,
                   tuple(Ucx(program, test, transports, size) for program in ucx_programs()))


@dataclass(frozen=True)
class Comparison:
    work: str
    link: str
    ours: Reading
    peers: dict[Reading, Goal | None]
    # Where the manual shows it, beside its first peer: NATIVE, STOCK, or None for nowhere.
    column: str | None = None


@dataclass
class PlacementTable(Table):
    summary: str = ""

    def for_manual(self) -> str:
        return f"{self.title}:\n\n{self.summary}"


def programs_of(comparisons: Iterable[Comparison]) -> list[Program]:
    return [program for comparison in comparisons
            for one in (comparison.ours, *comparison.peers) for program in one.programs]


def size_name(size: int) -> str:
    return (f"{size >> 20} MiB" if size >= 1 << 20 else f"{size >> 10} KiB" if size >= 1024
            else f"{size}-byte")


def processor_name() -> str:
    return str(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0])


def summary_of(comparisons: list[Comparison], samples: list[Sample]) -> str:
    """A row for each work and link, with each figure of ours as a multiple of the peer's."""
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for comparison in comparisons:
        peer = next(iter(comparison.peers))
        ours, theirs = comparison.ours.among(samples), peer.among(samples)
        if comparison.column and ours and theirs:
            row = rows.setdefault((comparison.work, comparison.link), {
                "unit": UNITS[peer.figure], NATIVE: "", STOCK: "", "peer": peer.name,
                "figure": short(theirs.median)})
            row[comparison.column] = f"{short(ours.median)} ({ours.median / theirs.median:.2g}×)"
    heading = ["Work", "Link", "Unit", "Native", "`rdmadev-run`", "Peer", "Its figure"]
    return markdown([heading, *([*key, *row.values()] for key, row in rows.items())])


def tabulate(comparisons: list[Comparison], samples: list[Sample]) -> list[Table]:
    tables: list[Table] = []
    for placement, group in by_placement(samples).items():
        table = PlacementTable(placement, placement.title())
        tables.append(table)
        # Some machines have no far placement.
        if not group:
            table.counts = placement == "near"
            table.unmeasured.append("anything, since the CPUs never stayed in this placement")
            continue
        crossing = statistics.median(ns for sample in group for ns in sample.crossing_ns)
        table.title += f", where a cache line crosses in {crossing:.0f} ns ({processor_name()})"
        table.summary = summary_of(comparisons, group)
        for comparison in comparisons:
            work = f"{comparison.work}, {comparison.ours.name}"
            for peer, near_goal in comparison.peers.items():
                goal = near_goal if placement == "near" else near_goal and near_goal.when_far()
                ours, theirs = comparison.ours.among(group), peer.among(group)
                if ours and theirs:
                    table.rows.append(
                        Row(work, UNITS[peer.figure], ours, theirs, goal, comparison.link))
                elif goal:
                    table.unmeasured.append(f"{work} against {peer.name}, for lack of samples in "
                                            "this placement; raise --seconds")
    return tables
