"""Sets figures of ours beside their peers', within each placement of the CPUs."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from .placement import Sample, by_placement, median_crossing_ns, processor_name
from .programs import LATENCY, TAIL, UNITS, Program, Ucx, ucx_programs
from .results import Figure, Goal, Row, Table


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


def programs_of(comparisons: Iterable[Comparison]) -> list[Program]:
    return [program for comparison in comparisons
            for one in (comparison.ours, *comparison.peers) for program in one.programs]


def size_name(size: int) -> str:
    return (f"{size >> 20} MiB" if size >= 1 << 20 else f"{size >> 10} KiB" if size >= 1024
            else f"{size}-byte")


def tabulate(comparisons: list[Comparison], samples: list[Sample]) -> list[Table]:
    tables: list[Table] = []
    for placement, group in by_placement(samples).items():
        table = Table(placement, placement.title())
        tables.append(table)
        # Some machines have no far placement.
        if not group:
            table.counts = placement == "near"
            table.unmeasured.append("anything, since the CPUs never stayed in this placement")
            continue
        crossing = median_crossing_ns(group)
        table.title += f", where a cache line crosses in {crossing:.0f} ns ({processor_name()})"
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
