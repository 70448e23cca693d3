"""Two processes on this machine, one core each."""

import json
import re
import statistics
from dataclasses import dataclass
from pathlib import Path

from . import BUILD, PERF, output_of
from .measures import BANDWIDTH, LATENCY, RATE, UNITS, Measure, NvmeReads, Perf, Perftest, Ucx
from .placement import Sample, by_placement, take_samples
from .results import Figure, Goal, Row, Table

PINNED = "--lcores 0@{0},1@{1} --"
TEN_TIMES_THE_WORK = Goal(12, at_most=True)


@dataclass(frozen=True)
class Comparison:
    work: str
    ours: Measure
    peers: dict[Measure, Goal | None]


def ucx(figure: str, size: int, goal: Goal | None = None) -> dict[Measure, Goal | None]:
    iterations = {LATENCY: 100_000, RATE: 500_000, BANDWIDTH: 10_000}[figure]
    return {Ucx("UCX, shared memory", figure, "posix,cma", size, iterations): goal,
            Ucx("UCX, TCP", figure, "tcp", size, max(2000, iterations // 50)): None}


def wire(figure: str, size: int) -> Perf:
    return Perf("bare wire", figure, f"wire-{'lat' if figure == LATENCY else 'bw'} --size {size}")


def bulk(test: str) -> Comparison:
    return Comparison(f"64 KiB `{test}`", Perf(test, BANDWIDTH, f"{test} --size 64K"),
                      {wire(BANDWIDTH, 65536): Goal(0.45),
                       **ucx(BANDWIDTH, 65536, Goal(1))})


def on_family(family: str) -> list[Comparison]:
    def against_wire(work: str, figure: str, test: str, size: int, goal: Goal) -> Comparison:
        words = f"{test} --size {'64K' if size == 65536 else size}"
        # The wire is the same for both, so their ratios to it differ as their own figures do.
        quarter = Goal(1.25, at_most=True) if goal.at_most else Goal(0.75)
        return Comparison(f"{family}: {work} `{test}`",
                          Perf(family, figure, f"{words} --emu {family}"),
                          {wire(figure, size): goal, Perf("mlx5", figure, words): quarter,
                           **ucx(figure, size)})

    return [
        against_wire("8-byte", LATENCY, "write-lat", 8, Goal(2, at_most=True)),
        against_wire("8-byte", RATE, "write-bw", 8, Goal(1 / 3)),
        against_wire("64 KiB", BANDWIDTH, "write-bw", 65536, Goal(0.45)),
        Comparison(f"{family}: 4 KiB `reg-bw`",
                   Perf(family, RATE, f"reg-bw --size 4K --emu {family}"),
                   {Perf("4 KiB `write-bw`", RATE, f"write-bw --size 4K --emu {family}"):
                    Goal(0.5)})]


def two_engines(figure: str, label: str, size: str) -> Comparison:
    words = f"write-bw --size {size} --dev emu_mlx5,ip=192.0.2.1/24"
    return Comparison(f"{label} `write-bw` looped back, two engines",
                      Perf("two engines", figure, f"{PINNED} {words},engines=2 --lcores 2"),
                      {Perf("one engine", figure, words): None})


WRITE_LATENCY = Perf("no idle QPs", LATENCY, "write-lat --size 8")
PAGE_WRITES = Perf("4 KiB `write-bw`", RATE, "write-bw --size 4K")
COMPARISONS = {
    "latency": [Comparison("8-byte `write-lat`", WRITE_LATENCY,
                           {wire(LATENCY, 8): Goal(2, at_most=True), **ucx(LATENCY, 8)})],
    "rate": [Comparison("8-byte `write-bw`", Perf("write-bw", RATE, "write-bw --size 8"),
                        {wire(RATE, 8): Goal(1 / 3), **ucx(RATE, 8)})],
    "bandwidth": [bulk("write-bw"), bulk("read-bw")],
    "qps": [Comparison("8-byte `write-bw`, 10,000 QPs",
                       Perf("10,000 QPs", RATE, "write-bw --size 8 --qps 10000"),
                       {Perf("16 QPs", RATE, "write-bw --size 8 --qps 16"): Goal(0.5),
                        **ucx(RATE, 8)}),
            Comparison("`write-lat`, 10,000 idle QPs",
                       Perf("idle QPs", LATENCY, "write-lat --size 8 --idle-qps 10000"),
                       {WRITE_LATENCY: Goal(1.1, at_most=True), **ucx(LATENCY, 8)})],
    "registration": [Comparison("4 KiB `reg-bw`", Perf("reg-bw", RATE, "reg-bw --size 4K"),
                                {PAGE_WRITES: Goal(0.5)})],
    "mlx4": on_family("mlx4"),
    "qedr": on_family("qedr"),
    "engines": [two_engines(RATE, "8-byte", "8"), two_engines(BANDWIDTH, "64 KiB", "64K")],
    "launcher": [Comparison("64 KiB `ib_write_bw` under `rdmadev-run`", Perftest(),
                            {Perf("write-bw", BANDWIDTH, "write-bw --size 64K"): Goal(0.8)})],
    "nvme": [Comparison("4 KiB NVMe random reads", NvmeReads(), {PAGE_WRITES: Goal(0.55)})],
}


def processor_name() -> str:
    return str(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0])


def tabulate(comparisons: list[Comparison], samples: list[Sample]) -> list[Table]:
    """Both placements show the goals, but only the near one must meet them."""
    tables = []
    for placement, group in by_placement(samples).items():
        table = Table(placement, placement.title(), counts=placement == "near")
        tables.append(table)
        if not group:
            table.unmeasured.append("anything, since the CPUs never stayed in this placement")
            continue
        crossing = statistics.median(ns for sample in group for ns in sample.crossing_ns)
        table.title += f", where a cache line crosses in {crossing:.0f} ns ({processor_name()})"
        for comparison in comparisons:
            for peer, goal in comparison.peers.items():
                ours, theirs = ([sample.value for sample in group if sample.measure == measure]
                                for measure in (comparison.ours, peer))
                if ours and theirs:
                    table.rows.append(Row(comparison.work, UNITS[peer.figure],
                                          Figure.of("rdmadev", ours), Figure.of(peer.name, theirs),
                                          goal))
                elif goal:
                    table.unmeasured.append(f"{comparison.work} against {peer.name}, for lack of "
                                            "samples in this placement; raise --seconds")
    return tables


def end_to_end(names: list[str], seconds: float, cpus: list[int]) -> list[Table]:
    comparisons = [comparison for name in names for comparison in COMPARISONS[name]]
    measures = {measure: None for one in comparisons for measure in (one.ours, *one.peers)}
    return tabulate(comparisons, take_samples(list(measures), seconds, cpus))


def scaling() -> Table:
    table = Table("scaling", "Registering memory")
    for pages in ("contiguous", "scattered"):
        times = json.loads(output_of(BUILD / "test/perf/registration-bench",
                                     f"emu_mlx5,iova={pages}"))
        mebibytes = times["small_bytes"] >> 20
        table.rows.append(Row(f"{10 * mebibytes} MiB at {pages} I/O addresses", "µs",
                              Figure.of("rdmadev", [times["large_us"]]),
                              Figure.of(f"{mebibytes} MiB", [times["small_us"]]),
                              TEN_TIMES_THE_WORK))
    return table


def connections() -> Table:
    def milliseconds(count: int) -> float:
        report = json.loads(output_of(PERF, "connect-rate", "--iters", count, "--json"))
        return 1e3 * float(report["seconds"])

    many, few = zip(*[(milliseconds(10_000), milliseconds(1000)) for _ in range(3)])
    return Table("connections", "Making connections",
                 [Row("10,000, by `connect-rate`", "ms", Figure.of("rdmadev", list(many)),
                      Figure.of("1,000", list(few)), TEN_TIMES_THE_WORK)])
