"""Ten times the work should take ten times as long."""

import json

from . import BUILD, PERF, output_of
from .results import Figure, Goal, Row, Table

TEN_TIMES_THE_WORK = Goal(12, at_most=True)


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
    return Table("connections", "Making connections, on a fabric",
                 [Row("10,000, by `connect-rate`", "ms", Figure.of("rdmadev", list(many)),
                      Figure.of("1,000", list(few)), TEN_TIMES_THE_WORK)])
