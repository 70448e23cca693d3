"""rdmadev-perf and perftest on Soft-RoCE, taking turns in one guest with two parallel CPUs."""

import json
import tempfile
from pathlib import Path

from . import REPOSITORY, output_of
from .measures import BANDWIDTH, LATENCY, RATE, UNITS
from .results import Figure, Goal, Row, Table

ROUNDS = 3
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
# Our test, theirs, their figure, and the factor that gives it our unit.
CASES = {
    LATENCY: ("8-byte `write-lat`", "write-lat --size 8", "ib_write_lat -s 8 -I 8 -n 1000",
              "t_typical", 1),
    RATE: ("8-byte `write-bw`", "write-bw --size 8", "ib_write_bw -s 8 -I 8 -l 32 -Q 32 -n 6400",
           "MsgRate", 1),
    BANDWIDTH: ("64 KiB `write-bw`", "write-bw --size 64K", "ib_write_bw -s 65536 -n 200",
                "MsgRate", 65536e-3),
}


def their_figure(report: str, key: str) -> float:
    """Their report only looks like JSON."""
    line = next(line for line in report.splitlines() if key in line)
    return float(line.partition(":")[2].strip(' ,"'))


def compare() -> Table:
    table = Table("guest", "In a guest on emulated CPUs")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        steps = "".join(
            f"rdmadev-perf {ours} --duration 0.5 --timeout 120 --json >ours.{figure}.{turn}\n"
            f"perftest theirs.{figure}.{turn} {theirs} {COMMON}\n"
            for turn in range(ROUNDS) for figure, (_, ours, theirs, *_) in CASES.items())
        output_of(REPOSITORY / "scripts/guest", "--hca=rxe", "--parallel", "--share", folder, "--",
                  "sh", "-ec", SET_UP + steps, folder=folder)
        for figure, (work, _, _, key, factor) in CASES.items():
            ours = [json.loads(file.read_text())[figure]
                    for file in folder.glob(f"ours.{figure}.*")]
            theirs = [their_figure(file.read_text(), key) * factor
                      for file in folder.glob(f"theirs.{figure}.*")]
            goal = Goal(1 / GOAL, at_most=True) if figure == LATENCY else Goal(GOAL)
            table.rows.append(Row(work, UNITS[figure], Figure.of("rdmadev", ours),
                                  Figure.of("Soft-RoCE", theirs), goal))
    return table
