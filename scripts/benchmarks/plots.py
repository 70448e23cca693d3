"""Latency and bandwidth against size, on each link and beside UCX."""

from dataclasses import replace
from pathlib import Path

from . import BenchError, output_of
from .comparisons import Reading, ucx
from .goals import Work
from .placement import Sample, by_placement, median_crossing_ns
from .programs import BANDWIDTH, LATENCY, Program

SIZES = [8, 128, 1 << 10, 8 << 10, 64 << 10, 1 << 20]
# The figure, its label, the test, and the corner that the curves leave free for the legend.
PLOTS = {"latency": (LATENCY, "Half a round trip, µs", "send-lat", "top left"),
         "bandwidth": (BANDWIDTH, "GB/s", "write-bw", "bottom right")}
STYLE = """
set encoding utf8
set terminal svg size 560,340 font "sans-serif,12" background "white"
set logscale xy
set xlabel "Bytes in a message"
set xtics ({tics})
set xrange [{first}:{last}]
set grid
"""


def curves(plot: str) -> list[list[Reading]]:
    figure, _, test, _ = PLOTS[plot]
    ours = [[replace(Work("", figure, test, size).native(link=link), name=f"{test}, {link}")
             for size in SIZES] for link in ("fabric", "memif")]
    return [*ours, [ucx(figure, size) for size in SIZES]]


def programs() -> list[Program]:
    return [program for plot in PLOTS for curve in curves(plot) for point in curve
            for program in point.programs]


def draw(folder: Path, samples: list[Sample]) -> None:
    """Writes latency.svg and bandwidth.svg, in the placement that has the most points."""
    group = max(by_placement(samples).values(),
                key=lambda group: len({sample.program for sample in group} & set(programs())))
    if not group:
        raise BenchError("the CPUs moved during every sample")
    crossing = median_crossing_ns(group)
    tics = ", ".join(f'"{size if size < 1024 else f"{size >> 10}K"}" {size}' for size in SIZES)
    folder.mkdir(parents=True, exist_ok=True)
    for plot, (_, label, _, corner) in PLOTS.items():
        script = [STYLE.format(tics=tics, first=SIZES[0], last=SIZES[-1]), f'set ylabel "{label}"',
                  f"set key {corner}",
                  f'set title "Emulated mlx5; a cache line crosses in {crossing:.0f} ns"',
                  "plot " + ", ".join(
                      f'"-" with linespoints lw 2 pt 7 ps 0.5 title "{curve[0].name}"'
                      for curve in curves(plot))]
        for curve in curves(plot):
            script += [f"{size} {figure.median}" for size, point in zip(SIZES, curve)
                       if (figure := point.among(group))]
            script.append("e")
        (folder / f"{plot}.svg").write_text(output_of("gnuplot", given="\n".join(script) + "\n"))
