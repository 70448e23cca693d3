"""Wider measurements, which look for the next gap to mend."""

from collections.abc import Iterator
from dataclasses import replace

from .comparisons import Comparison, Reading, reading, size_name, ucx
from .goals import PAGE_WRITES, SEND_LATENCY, WRITE_LATENCY, WRITE_RATE, Work, against_ucx, bulk
from .programs import BANDWIDTH, CONNECTIONS, LATENCY, CmTime, Mpi, Perf, Perftest
from .results import Goal


def variant(work: Work, name: str, options: str, peer_name: str,
            goal: Goal | None = None) -> Comparison:
    """The work with more options, against the same without them."""
    return Comparison(f"{work.name}, {name}", "fabric", replace(work, options=options).native(),
                      {replace(work.native(), name=peer_name): goal})


def sizes() -> Iterator[Comparison]:
    """The largest is more than the cache holds."""
    for size in (1, 256, 4 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20):
        for operation in ("WRITE", "READ", "SEND"):
            work = bulk(operation, size)
            yield Comparison(work.name, "fabric", work.native(), {ucx(BANDWIDTH, size): None})
    yield Comparison("64 KiB WRITE from 1,024 buffers", "fabric",
                     reading("perftest", BANDWIDTH,
                             Perftest("ib_write_bw", 64 << 10, "-q 1024 -t 2 -Q 1 -n 16")),
                     {replace(bulk("WRITE", 64 << 10).stock(), name="one buffer"): None})


def qps() -> Iterator[Comparison]:
    for count in (16, 1000, 10_000):
        yield variant(WRITE_RATE, f"{count:,} QPs", f"--qps {count}", "one QP", Goal(0.5))
    yield variant(WRITE_LATENCY, "10,000 idle QPs", "--idle-qps 10000", "none",
                  Goal(1.1, at_most=True))


def duplex() -> Iterator[Comparison]:
    for work in (WRITE_RATE, bulk("WRITE", 64 << 10), bulk("READ", 64 << 10)):
        yield variant(work, "both directions", "--bidir", "one direction")


def atomics() -> Iterator[Comparison]:
    read = Work("", LATENCY, "read-lat", 8).native()
    for comparison in against_ucx(Work("Fetch-and-add latency", LATENCY, "atomic-lat", 8), None):
        yield replace(comparison, peers={replace(read, name="READ"): None})


def keys() -> Iterator[Comparison]:
    """Fast registration and memory windows, once for each message."""
    for family, test, goal in [("mlx5", "reg-bw", Goal(0.5)), ("mlx4", "reg-bw", Goal(0.5)),
                               ("qedr", "reg-bw", Goal(0.5)), ("mlx5", "bind-bw", None),
                               ("mlx4", "bind-bw", None)]:
        yield Comparison(f"{family}: 4 KiB `{test}`", "fabric",
                         replace(PAGE_WRITES, test=test).native(family),
                         {replace(PAGE_WRITES.native(family), name=PAGE_WRITES.name): goal})


def tags() -> Iterator[Comparison]:
    yield Comparison("8-byte tagged latency", "fabric",
                     replace(SEND_LATENCY, test="tag-lat").native(),
                     {ucx(LATENCY, 8): None, replace(SEND_LATENCY.native(), name="SEND"): None})


def loss() -> Iterator[Comparison]:
    for work in (WRITE_RATE, bulk("WRITE", 64 << 10), bulk("READ", 64 << 10)):
        for share in (0.001, 0.01):
            yield variant(work, f"{share:.1%} loss", f"--faults drop={share}", "no loss")


def engines() -> Iterator[Comparison]:
    for work in (WRITE_RATE, bulk("WRITE", 64 << 10)):
        words = f"write-bw --size {work.size} --dev emu_mlx5,ip=192.0.2.1/24"
        both = Perf(f"--lcores 0@{{0}},1@{{1}} -- {words},engines=2 --lcores 2")
        yield Comparison(f"{work.name}, two engines", "loopback",
                         reading("`rdmadev-perf`", work.figure, both),
                         {reading("one engine", work.figure, Perf(words)): None})


def connecting() -> Iterator[Comparison]:
    def native(link: str) -> Reading:
        return reading(f"`connect-rate` on {link}", CONNECTIONS,
                       Perf(f"connect-rate --iters 1000 --via {link}"))

    yield Comparison("1,000 connections", "fabric", native("fabric"), {native("memif"): None})
    yield Comparison("1,000 connections", "fabric", reading("`cmtime`", CONNECTIONS, CmTime(1000)),
                     {native("fabric"): None})


def mpi() -> Iterator[Comparison]:
    for operation in ("ping-pong", "allreduce"):
        for size in (8, 4 << 10, 64 << 10, 1 << 20):
            yield Comparison(
                f"{size_name(size)} {operation}", "fabric",
                reading("Open MPI", LATENCY, Mpi(operation, size, over_rdma=True)),
                {reading("UCX, shared memory", LATENCY, Mpi(operation, size, over_rdma=False)):
                 None})


SWEEPS = {sweep.__name__: sweep for sweep in (sizes, qps, duplex, atomics, keys, tags, loss,
                                              engines, connecting, mpi)}
