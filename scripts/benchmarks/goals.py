"""What the emulated card aims for, between two processes with a core each."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from . import output_of
from .comparisons import Comparison, Reading, reading, size_name, ucx
from .programs import (BANDWIDTH, LATENCY, RATE, TAIL, EventPingPong, NvmeReads, Perf, Perftest,
                       PingPong)
from .results import Goal

AT_MOST_TWICE = Goal(2, at_most=True)
LISTS_OF_32 = "-l 32 -Q 32 -t 256"
SENDS_IN_LISTS = f"{LISTS_OF_32} -I 8 -r 2048 --recv_post_list 32"


@dataclass(frozen=True)
class Work:
    """The same traffic from rdmadev-perf and from perftest."""
    name: str
    figure: str
    test: str
    size: int
    options: str = ""
    perftest_options: str = ""

    def native(self, family: str = "mlx5", link: str = "fabric") -> Reading:
        return reading("`rdmadev-perf`", self.figure, Perf(
            f"{self.test} --size {self.size} {self.options} --emu {family} --via {link}"))

    def stock(self) -> Reading:
        return reading("perftest", self.figure, Perftest(
            f"ib_{self.test.replace('-', '_')}", self.size, self.perftest_options))


def bulk(operation: str, size: int) -> Work:
    return Work(f"{size_name(size)} {operation}", BANDWIDTH, f"{operation.lower()}-bw", size)


BULK = [bulk(operation, size) for size in (64 << 10, 1 << 20)
        for operation in ("WRITE", "READ", "SEND")]
WRITE_RATE = Work("8-byte WRITE rate", RATE, "write-bw", 8, "", f"{LISTS_OF_32} -I 8")
UD_RATE = Work("8-byte UD rate", RATE, "send-bw", 8, "--ud", f"{SENDS_IN_LISTS} -c UD")
SEND_RATE = Work("8-byte SEND rate", RATE, "send-bw", 8, "", SENDS_IN_LISTS)
READ_RATE = Work("8-byte READ rate", RATE, "read-bw", 8, "", LISTS_OF_32)
OTHER_RATES = [SEND_RATE, READ_RATE, UD_RATE]
PAGE_WRITES = Work("4 KiB WRITEs", RATE, "write-bw", 4096)
SEND_LATENCY = Work("8-byte SEND latency", LATENCY, "send-lat", 8)
WRITE_LATENCY = Work("8-byte WRITE latency", LATENCY, "write-lat", 8)
UNIX_SOCKET = reading("Unix socket", LATENCY, PingPong("socket"))


def against_ucx(work: Work, goal: Goal | None) -> Iterator[Comparison]:
    for ours in (work.native(), work.stock()):
        yield Comparison(work.name, "fabric", ours, {ucx(work.figure, work.size): goal})


def bandwidth() -> Iterator[Comparison]:
    for work in BULK:
        yield from against_ucx(work, Goal(2.5, far=1))


def rates() -> Iterator[Comparison]:
    writes = list(against_ucx(WRITE_RATE, Goal(1)))
    yield from writes
    for work in OTHER_RATES:
        for comparison, write in zip(against_ucx(work, None), writes):
            yield replace(comparison, peers={**comparison.peers,
                                             replace(write.ours, name="WRITE's rate"): Goal(0.7)})


def latency() -> Iterator[Comparison]:
    return against_ucx(SEND_LATENCY, AT_MOST_TWICE)


def waiting() -> Iterator[Comparison]:
    """Programs whose ends do not poll."""
    write_lat = WRITE_LATENCY.stock()
    yield Comparison("`ib_write_lat`, which watches memory", "fabric", write_lat,
                     {ucx(LATENCY, 8, "tcp"): AT_MOST_TWICE})
    yield Comparison("`ib_write_lat`'s 99th percentile", "fabric", replace(write_lat, figure=TAIL),
                     {replace(write_lat, name="its median"): Goal(5, at_most=True)})
    peers: dict[Reading, Goal | None] = {UNIX_SOCKET: AT_MOST_TWICE}
    yield Comparison("`ibv_rc_pingpong -e`, round trip", "fabric",
                     reading("stock", LATENCY, EventPingPong()), peers)
    for wait in ("memory", "epoll"):
        yield Comparison(f"Round trip, waiting by {wait}", "fabric",
                         reading("`ping-pong`", LATENCY, PingPong(wait)), peers)


def on_family(family: str) -> Iterator[Comparison]:
    def against_mlx5(work: str, ours: Reading, mlx5: Reading) -> Comparison:
        quarter = Goal(1.25, at_most=True) if ours.figure == LATENCY else Goal(0.75)
        return Comparison(f"{family}: {work}", "fabric", ours,
                          {replace(mlx5, name="mlx5"): quarter})

    for work in [*BULK, WRITE_RATE, *OTHER_RATES, SEND_LATENCY]:
        # qedr has no UD QPs.
        if (family, work) != ("qedr", UD_RATE):
            yield against_mlx5(work.name, work.native(family), work.native())
    yield against_mlx5("`ib_write_lat`",
                       reading("perftest", LATENCY, Perftest("ib_write_lat", 8, family=family)),
                       WRITE_LATENCY.stock())
    yield against_mlx5("`ibv_rc_pingpong -e`", reading("stock", LATENCY, EventPingPong(family)),
                       reading("stock", LATENCY, EventPingPong()))


def wire(figure: str, size: int) -> Reading:
    test = "wire-lat" if figure == LATENCY else "wire-bw"
    return reading("bare memif", figure, Perf(f"{test} --size {size}"))


def memif(other_build: Path | None) -> Iterator[Comparison]:
    """True RoCE packets, with their ICRC. They must be no slower than another build's, as far as
    samples that vary by a tenth can tell."""
    if other_build and not (other_build / "apps/perf/rdmadev-perf").exists():
        print(f"{other_build} has no rdmadev-perf to compare memif with", file=sys.stderr)
        other_build = None
    # A build from before --via always uses memif.
    via = "--via memif" * bool(other_build and "--via" in output_of(
        other_build / "apps/perf/rdmadev-perf", "--help"))
    for work in (BULK[0], BULK[1], WRITE_RATE, WRITE_LATENCY):
        peers: dict[Reading, Goal | None] = {wire(work.figure, work.size): None,
                                             ucx(work.figure, work.size): None}
        if other_build:
            earlier = Perf(f"{work.test} --size {work.size} {via}", other_build)
            peers[reading("the other build", work.figure, earlier)] = (
                Goal(1.1, at_most=True) if work.figure == LATENCY else Goal(0.9))
        yield Comparison(work.name, "memif", work.native(link="memif"), peers)


def nvme(other_build: Path | None) -> Iterator[Comparison]:
    peers: dict[Reading, Goal | None] = {replace(PAGE_WRITES.native(), name=PAGE_WRITES.name): None}
    if other_build:
        peers[reading("the other build, on its default link", RATE,
                      NvmeReads(other_build))] = Goal(2)
    yield Comparison("4 KiB NVMe random reads", "fabric",
                     reading("`rdmadev-nvmf`", RATE, NvmeReads()), peers)
