"""Samples, sorted by how far apart the two CPUs were.

A hypervisor may move virtual CPUs closer or further apart every few seconds, which changes every
figure severalfold. So samples are short and take turns, the time for a cache line to cross between
the CPUs is taken before and after each, and only like is compared with like.
"""

import mmap
import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from . import BenchError
from .measures import Measure

# A crossing takes less than this between cores that share a cache, and well over it otherwise.
NEAR_NS = 160


@dataclass(frozen=True)
class Sample:
    measure: Measure
    value: float
    crossing_ns: tuple[float, float]  # before and after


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


def take_samples(measures: Sequence[Measure], seconds: float, cpus: list[int]) -> list[Sample]:
    """Each in turn, and at least once."""
    samples: list[Sample] = []
    end = time.monotonic() + seconds
    before = crossing_ns(cpus)
    while len(samples) < len(measures) or time.monotonic() < end:
        measure = measures[len(samples) % len(measures)]
        value = measure.take(cpus)
        after = crossing_ns(cpus)
        samples.append(Sample(measure, value, (before, after)))
        before = after
    return samples


def by_placement(samples: list[Sample]) -> dict[str, list[Sample]]:
    """A sample during which the CPUs moved is left out."""
    return {"near": [sample for sample in samples if max(sample.crossing_ns) <= NEAR_NS],
            "far": [sample for sample in samples if min(sample.crossing_ns) > NEAR_NS]}
