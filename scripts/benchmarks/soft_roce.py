"""rdmadev, the bare wire and Soft-RoCE, taking turns in one guest with two parallel CPUs."""

import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

from . import REPOSITORY, output_of
from .programs import BANDWIDTH, LATENCY, RATE, UNITS
from .results import Figure, Goal, Row, Table

ROUNDS = 5
GOAL = 5
# Soft-RoCE loops back inside the kernel, which is its shortest path, at its largest MTU.
SET_UP = """
ip link set "$HCA0_NETDEV" mtu 9000
perftest() {
  out=$1; shift
  taskset -c 1 "$@" >/dev/null &
  until ss -Hltn | grep -q .; do kill -0 $!; sleep 0.05; done
  taskset -c 0 "$@" --out_json --out_json_file="$out" 127.0.0.1 >/dev/null
  wait $!
}
"""
COMMON = "-F -x 1 -m 4096"
OUR_OPTIONS = "--via memif --duration 0.5 --timeout 120 --json"
# Our test, its size, their test, their figure, and the factor that gives it our unit.
CASES = {
    LATENCY: ("8-byte `write-lat`", "write-lat", 8, "ib_write_lat -I 8 -n 1000", "t_typical", 1),
    RATE: ("8-byte `write-bw`", "write-bw", 8, "ib_write_bw -I 8 -l 32 -Q 32 -n 6400",
           "MsgRate", 1),
    BANDWIDTH: ("64 KiB `write-bw`", "write-bw", 65536, "ib_write_bw -n 200", "MsgRate", 65536e-3),
}


def our_figure(name: str, files: Iterable[Path], figure: str) -> Figure:
    return Figure.of(name, [json.loads(file.read_text())[figure] for file in files])


def their_figure(report: str, key: str) -> float:
    """Their report only looks like JSON."""
    line = next(line for line in report.splitlines() if key in line)
    return float(line.partition(":")[2].strip(' ,"'))


def compare() -> Table:
    table = Table("guest", "In a guest on emulated CPUs, on memif")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        steps = "".join(
            f"rdmadev-perf {test} --size {size} {OUR_OPTIONS} >ours.{figure}.{turn}\n"
            f"rdmadev-perf {test.replace('write', 'wire')} --size {size} {OUR_OPTIONS} "
            f">wire.{figure}.{turn}\n"
            f"perftest theirs.{figure}.{turn} {their_test} -s {size} {COMMON}\n"
            for turn in range(ROUNDS) for figure, (_, test, size, their_test, *_) in CASES.items())
        output_of(REPOSITORY / "scripts/guest", "--hca=rxe", "--parallel", "--share", folder, "--",
                  "sh", "-ec", SET_UP + steps, folder=folder)
        for figure, (work, *_, key, factor) in CASES.items():
            ours = our_figure("rdmadev", folder.glob(f"ours.{figure}.*"), figure)
            bare = our_figure("bare memif", folder.glob(f"wire.{figure}.*"), figure)
            theirs = [their_figure(file.read_text(), key) * factor
                      for file in folder.glob(f"theirs.{figure}.*")]
            goal = Goal(1 / GOAL, at_most=True) if figure == LATENCY else Goal(GOAL)
            table.rows += [Row(work, UNITS[figure], ours, Figure.of("Soft-RoCE", theirs), goal),
                           Row(work, UNITS[figure], ours, bare)]
    return table
