"""Samples, sorted by how far apart the two CPUs were.

A hypervisor may move virtual CPUs closer or further apart every few seconds, which changes every
figure severalfold. So samples are short and take turns, the time for a cache line to cross between
the CPUs is taken before and after each, and only like is compared with like.
"""

import mmap
import os
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from . import BenchError
from .programs import Figures, Program

# A crossing takes less than this between cores that share a cache, and more otherwise. The time
# depends on the processor, so --near-ns replaces it.
NEAR_NS = 130


@dataclass(frozen=True)
class Sample:
    program: Program
    figures: Figures
    crossing_ns: tuple[float, float]  # before and after
    near_ns: float = NEAR_NS

    @property
    def placement(self) -> str | None:
        """None if the CPUs moved meanwhile."""
        before, after = (placement_of(ns, self.near_ns) for ns in self.crossing_ns)
        return before if before == after else None


def placement_of(crossing: float, near_ns: float) -> str:
    return "near" if crossing <= near_ns else "far"


def bounce(line: mmap.mmap, awaited: int, deadline: float) -> float:
    """Passes the line back 200 times, and gives the time of one crossing in nanoseconds."""
    start = time.perf_counter_ns()
    for _ in range(200):
        spins = 0
        while line[0] != awaited:
            spins += 1
            if spins > 10000 and time.monotonic() > deadline:
                raise TimeoutError
        line[0] = 1 - awaited
    return (time.perf_counter_ns() - start) / 400


def crossing_ns(cpus: list[int]) -> float:
    """The interpreter adds the same few tens of nanoseconds to every placement."""
    line = mmap.mmap(-1, 1)
    deadline = time.monotonic() + 5
    child = os.fork()
    try:
        os.sched_setaffinity(0, {cpus[child == 0]})
        return statistics.median([bounce(line, child == 0, deadline) for _ in range(15)])
    except TimeoutError:
        raise BenchError(f"CPUs {cpus} are busy with other work") from None
    finally:
        if child == 0:
            os._exit(0)
        os.waitpid(child, 0)
        os.sched_setaffinity(0, cpus)


def take_samples(programs: Iterable[Program], seconds: float, cpus: list[int],
                 near_ns: float = NEAR_NS) -> list[Sample]:
    """Runs each at least once, and then whichever has the fewest samples in the present placement.
    One that fails twice is left out from then on."""
    samples: list[Sample] = []
    runs = Counter(dict.fromkeys(programs, 0))
    failures: Counter[Program] = Counter()
    placed: Counter[tuple[Program, str | None]] = Counter()
    end = time.monotonic() + seconds
    before = crossing_ns(cpus)
    while due := [program for program in runs if failures[program] < 2
                  and (runs[program] == 0 or time.monotonic() < end)]:
        present = placement_of(before, near_ns)
        program = min(due, key=lambda one: (placed[one, present], runs[one]))
        runs[program] += 1
        try:
            figures = program.run(cpus)
        except (BenchError, LookupError, ValueError) as error:
            print(f"bench: {program}: {error!r}", file=sys.stderr)
            failures[program] += 1
            continue
        after = crossing_ns(cpus)
        samples.append(Sample(program, figures, (before, after), near_ns))
        placed[program, samples[-1].placement] += 1
        before = after
    return samples


def by_placement(samples: list[Sample]) -> dict[str, list[Sample]]:
    return {placement: [sample for sample in samples if sample.placement == placement]
            for placement in ("near", "far")}


def median_crossing_ns(samples: list[Sample]) -> float:
    return statistics.median(ns for sample in samples for ns in sample.crossing_ns)


def processor_name() -> str:
    return str(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0])
