"""Latency and bandwidth against size, beside the bare wire."""

import statistics
from pathlib import Path

from . import BenchError, output_of
from .measures import BANDWIDTH, LATENCY, Perf
from .placement import by_placement, take_samples

SIZES = [8, 64, 512, 4096, 32768, 262144]
PLOTS = {
    "latency": (LATENCY, "Half a round trip, µs", ["wire-lat", "write-lat", "send-lat"]),
    "bandwidth": (BANDWIDTH, "GB/s", ["wire-bw", "write-bw", "read-bw"]),
}
STYLE = """
set encoding utf8
set terminal svg size 560,340 font "sans-serif,12" background "white"
set logscale xy
set xlabel "Bytes in a message"
set xtics ({tics})
set xrange [{first}:{last}]
set grid
set key top left
"""


def draw(folder: Path, seconds: float, cpus: list[int]) -> None:
    """Writes latency.svg and bandwidth.svg, in the placement that has the most points."""
    measures = {(test, size): Perf(test, figure, f"{test} --size {size}")
                for size in SIZES for figure, _, tests in PLOTS.values() for test in tests}
    groups = by_placement(take_samples(list(measures.values()), seconds, cpus))
    if not any(groups.values()):
        raise BenchError("the CPUs moved during every sample")
    placement = max(groups, key=lambda name: len({sample.measure for sample in groups[name]}))
    crossing = statistics.median(sample.crossing_ns[0] for sample in groups[placement])
    tics = ", ".join(f'"{size if size < 1024 else f"{size >> 10}K"}" {size}' for size in SIZES)
    folder.mkdir(parents=True, exist_ok=True)
    for name, (_, label, tests) in PLOTS.items():
        script = [STYLE.format(tics=tics, first=SIZES[0], last=SIZES[-1]), f'set ylabel "{label}"',
                  f'set title "Emulated mlx5 on memif; a cache line crosses in {crossing:.0f} ns"',
                  "plot " + ", ".join(f'"-" with linespoints lw 2 pt 7 ps 0.5 title "{test}"'
                                      for test in tests)]
        for test in tests:
            for size in SIZES:
                values = [sample.value for sample in groups[placement]
                          if sample.measure == measures[test, size]]
                script += [f"{size} {statistics.median(values)}"] if values else []
            script.append("e")
        (folder / f"{name}.svg").write_text(output_of("gnuplot", given="\n".join(script) + "\n"))
