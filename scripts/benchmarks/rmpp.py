"""RMPP against plain datagrams of a MAD's size, and against itself."""

import json

from . import PERF, output_of
from .results import Figure, Goal, Row, Table

SIZE = 64 << 20
SEGMENT_DATA = 216
ROUNDS = 5


def seconds_each(words: str) -> float:
    report = json.loads(output_of(PERF, *words.split(), "--json"))
    return float(report["seconds"] / report["iters"])


def compare() -> Table:
    runs = [f"rmpp-bw --size {SIZE} --iters 2", f"rmpp-bw --size {SIZE // 10} --iters 20",
            f"rmpp-bw --size {SIZE} --iters 2 --faults drop=0.01",
            "send-bw --ud --size 256 --iters 600000"]
    # They take turns, so that all meet the same placements of the cores.
    large, small, lossy, datagram = zip(*([seconds_each(run) for run in runs]
                                          for _ in range(ROUNDS)))

    def milliseconds(name: str, times: tuple[float, ...]) -> Figure:
        return Figure.of(name, [1e3 * time for time in times])

    table = Table("rmpp", "RMPP, between two processes on a fabric")
    table.rows += [
        Row("Segments of 64 MiB", "M/s",
            Figure.of("rdmadev", [SIZE / SEGMENT_DATA / time / 1e6 for time in large]),
            Figure.of("256-byte `send-bw --ud`", [1e-6 / time for time in datagram]), Goal(0.25)),
        Row("64 MiB", "ms", milliseconds("rdmadev", large), milliseconds("6.4 MiB", small),
            Goal(12, at_most=True)),
        Row("64 MiB at 1% loss", "ms", milliseconds("rdmadev", lossy),
            milliseconds("no loss", large))]
    return table
