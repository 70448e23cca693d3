"""Programs that give a figure in a fraction of a second: ours, the bare wire and UCX."""

import json
import shlex
from dataclasses import dataclass
from typing import Protocol

from . import BUILD, PERF, output_of

SAMPLE_SECONDS = 0.08

LATENCY, RATE, BANDWIDTH = "p50_us", "mmsg_per_s", "gbyte_per_s"
UNITS = {LATENCY: "µs", RATE: "M/s", BANDWIDTH: "GB/s"}


class Measure(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def figure(self) -> str: ...

    def take(self, cpus: list[int]) -> float: ...


@dataclass(frozen=True)
class Perf:
    name: str
    figure: str
    words: str  # {0} and {1} stand for the CPUs

    def take(self, cpus: list[int]) -> float:
        words = self.words.format(*cpus).split()
        report = output_of(PERF, *words, "--duration", SAMPLE_SECONDS, "--json")
        return float(json.loads(report)[self.figure])


@dataclass(frozen=True)
class NvmeReads:
    name: str = "rdmadev-nvmf"
    figure: str = RATE

    def take(self, cpus: list[int]) -> float:
        report = output_of(BUILD / "apps/nvmf/rdmadev-nvmf", "bench", "--rw", "randread",
                           "--bs", 4096, "--depth", 64, "--duration", SAMPLE_SECONDS, "--json")
        return float(json.loads(report)["iops"]) / 1e6


@dataclass(frozen=True)
class Perftest:
    """Debian's ib_write_bw under rdmadev-run, at 64 KiB."""
    name: str = "ib_write_bw"
    figure: str = BANDWIDTH

    def take(self, cpus: list[int]) -> float:
        server, client = (f"taskset -c {cpu} {shlex.quote(str(BUILD / 'apps/run/rdmadev-run'))} "
                          "--fabric bench$$ -- ib_write_bw -s 65536 -n 15000 -F --report_gbits"
                          for cpu in cpus)
        report = output_of("unshare", "-rn", "sh", "-ec", f"""
            ip link set lo up
            {server} >/dev/null &
            until ss -ltnH | grep -q .; do kill -0 $!; sleep 0.01; done
            {client} 127.0.0.1
            wait $!""")
        return float(report.splitlines()[-2].split()[3]) / 8


@dataclass(frozen=True)
class Ucx:
    name: str
    figure: str
    transports: str
    size: int
    iterations: int

    def take(self, cpus: list[int]) -> float:
        test = "tag_lat" if self.figure == LATENCY else "tag_bw"
        client = (f"ucx_perftest 127.0.0.1 -c {cpus[0]} -t {test} -s {self.size} -f -v "
                  f"-n {self.iterations} -w {self.iterations // 10}")
        # Its server listens on every address, so both ends get a network of their own.
        script = (f"ip link set lo up && export UCX_TLS={shlex.quote(self.transports)} || exit; "
                  f"timeout 60 ucx_perftest -c {cpus[1]} >/dev/null & "
                  f'until ss -Hltn | grep -q .; do kill -0 $! || exit; sleep 0.01; done; {client}')
        heading, values = output_of("unshare", "-rn", "sh", "-c", script).split()[-2:]
        row = dict(zip(heading.split(","), map(float, values.split(","))))
        if self.figure == LATENCY:
            return row["50.0_percentile_lat"]
        return row["overall_mr"] * (1e-6 if self.figure == RATE else self.size * 1e-9)
