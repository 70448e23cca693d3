"""Programs that give figures in a fraction of a second, with one end on each of two CPUs."""

import functools
import json
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from . import BUILD, REPOSITORY, conda_forge, output_of

SAMPLE_SECONDS = 0.08
PATIENCE_SECONDS = 20

LATENCY, TAIL, RATE, BANDWIDTH = "p50_us", "p99_us", "mmsg_per_s", "gbyte_per_s"
CONNECTIONS = "connections_per_s"
UNITS = {LATENCY: "µs", TAIL: "µs", RATE: "M/s", BANDWIDTH: "GB/s", CONNECTIONS: "1/s"}

Figures = dict[str, float]

# The name of a fabric comes from the shell's process ID.
LAUNCHER = f"{shlex.quote(str(BUILD / 'apps/run/rdmadev-run'))} --fabric bench$$"
LISTENS = "ss -Hltn | grep -q ."


class Program(Protocol):
    def run(self, cpus: list[int]) -> Figures: ...


def in_own_network(script: str) -> str:
    """Servers listen on every address, so they get a network that has only loopback."""
    return output_of("timeout", PATIENCE_SECONDS, "unshare", "-rn", "sh", "-ec",
                     f"ip link set lo up\n{script}")


def keep_busy(cpus: list[int]) -> str:
    """Shell lines that give each CPU a loop, which runs only when nothing else would. A hypervisor
    may move a CPU that halts, as perftest's do before it starts to measure."""
    loops = "".join(f"taskset -c {cpu} chrt --idle 0 sh -c 'while :; do :; done' >&- 2>&- &\n"
                    'loops="$loops $!"\n' for cpu in cpus)
    return f"{loops}trap 'kill $loops' EXIT"


def client_and_server(cpus: list[int], command: str, reporter: str = "client",
                      sleeps: bool = False) -> str:
    """The client gets the server's address as its last argument. Gives one end's output.
    If the programs sleep while they measure, waking a halted CPU is part of the result."""
    server, client = (">/dev/null" * (end != reporter) for end in ("server", "client"))
    return in_own_network(f"""
        {"" if sleeps else keep_busy(cpus)}
        taskset -c {cpus[1]} {command} {server} &
        until {LISTENS}; do kill -0 $!; sleep 0.01; done
        taskset -c {cpus[0]} {command} 127.0.0.1 {client} || {{ kill $!; exit 1; }}
        wait $!""")


def speed(mmsg_per_s: float, size: int) -> Figures:
    return {RATE: mmsg_per_s, BANDWIDTH: mmsg_per_s * size / 1e3}


def messages_in_a_sample(size: int, most: int) -> int:
    return max(8, min(most, (1 << 30) // size))


@dataclass(frozen=True)
class Perf:
    words: str  # {0} and {1} stand for the CPUs
    build: Path = BUILD

    def run(self, cpus: list[int]) -> Figures:
        length = [] if "--iters" in self.words else ["--duration", SAMPLE_SECONDS]
        report = output_of(self.build / "apps/perf/rdmadev-perf", *self.words.format(*cpus).split(),
                           *length, "--json", seconds=PATIENCE_SECONDS)
        return {key: value for key, value in json.loads(report).items() if key in UNITS}


@dataclass(frozen=True)
class NvmeReads:
    """On its default link, which is a fabric, and in release 6dbdd8d memif."""
    build: Path = BUILD

    def run(self, cpus: list[int]) -> Figures:
        report = output_of(self.build / "apps/nvmf/rdmadev-nvmf", "bench", "--rw", "randread",
                           "--bs", 4096, "--depth", 64, "--duration", SAMPLE_SECONDS, "--json",
                           seconds=PATIENCE_SECONDS)
        return {RATE: json.loads(report)["iops"] / 1e6}


@dataclass(frozen=True)
class Perftest:
    """One of Debian's ib_* programs under rdmadev-run."""
    test: str
    size: int
    options: str = ""
    family: str = "mlx5"

    def run(self, cpus: list[int]) -> Figures:
        is_latency = self.test.endswith("_lat")
        # Datagrams may be lost, so the receiver counts them, for a time and not up to a number.
        is_lossy = "-c UD" in self.options
        count = 20_000 if is_latency else messages_in_a_sample(self.size, 800_000)
        length = "-D 1 -f 0" if is_lossy else "" if "-n " in self.options else f"-n {count}"
        report = client_and_server(
            cpus, f"{LAUNCHER} --dev emu_{self.family} -- {self.test} -F -s {self.size} "
            f"{length} {self.options} {'' if is_latency else '--noPeak'}",
            "server" if is_lossy else "client", sleeps=self.test == "ib_write_lat")
        row = [float(cell) for cell in re.findall(rf"(?m)^ {self.size} +\d.*", report)[0].split()]
        return {LATENCY: row[4], TAIL: row[7]} if is_latency else speed(row[4], self.size)


@dataclass(frozen=True)
class EventPingPong:
    """Debian's ibv_rc_pingpong -e under rdmadev-run. It gives only the mean round trip."""
    family: str = "mlx5"

    def run(self, cpus: list[int]) -> Figures:
        report = client_and_server(
            cpus, f"{LAUNCHER} --dev emu_{self.family} -- ibv_rc_pingpong -g 0 -e -s 8 -n 5000",
            sleeps=True)
        return {LATENCY: float(re.findall(r"([\d.]+) usec/iter", report)[0])}


@dataclass(frozen=True)
class PingPong:
    """test/perf/ping_pong.cpp, which times round trips."""
    wait: str

    def run(self, cpus: list[int]) -> Figures:
        program = shlex.quote(str(BUILD / "test/perf/ping-pong"))
        report = in_own_network(f"{LAUNCHER} -- {program} {self.wait} 5000 {cpus[0]} {cpus[1]}")
        return dict(json.loads(report))


@dataclass(frozen=True)
class CmTime:
    """Debian's cmtime under rdmadev-run. Its time for each step of connecting is added up."""
    connections: int

    def run(self, cpus: list[int]) -> Figures:
        server, client = (f"taskset -c {cpu} {LAUNCHER} --address {member}"
                          for member, cpu in enumerate(cpus, 1))
        report = in_own_network(f"""
            log=$(mktemp)
            {server} --verbose -- cmtime -c {self.connections} >"$log" 2>&1 &
            trap 'kill $!; rm "$log"' EXIT
            until grep -q 'listening on port' "$log"; do kill -0 $!; sleep 0.01; done
            {client} -- cmtime -c {self.connections} -s 192.0.2.1""")
        steps = re.findall(r"(?m)^(?:create|resolve|connect).*?: +([\d.]+)", report)
        return {CONNECTIONS: 1e3 * self.connections / sum(map(float, steps))}


@dataclass(frozen=True)
class Ucx:
    program: str
    test: str
    transports: str
    size: int

    def run(self, cpus: list[int]) -> Figures:
        most = 2000 if self.transports == "tcp" else 500_000 if "_bw" in self.test else 100_000
        count = messages_in_a_sample(2 * self.size, most)
        report = client_and_server(
            cpus, f"env UCX_TLS={self.transports} {shlex.quote(self.program)} -t {self.test} "
            f"-s {self.size} -f -v -n {count} -w {count // 10}", sleeps=self.transports == "tcp")
        heading, values = (line.split(",") for line in report.split()[-2:])
        row = dict(zip(heading, values))
        return {LATENCY: float(row["50.0_percentile_lat"]),
                **speed(float(row["overall_mr"]) / 1e6, self.size)}


@functools.cache
def ucx_programs() -> list[str]:
    """Debian's, and conda-forge's where micromamba can install it."""
    if shutil.which("micromamba") is None:
        return ["ucx_perftest"]
    prefix = conda_forge("conda-forge", "rdma-core=65", "ucx=1.22")
    return ["ucx_perftest", str(prefix / "bin/ucx_perftest")]


@functools.cache
def mpi_program() -> Path:
    program = BUILD / "test/perf/mpi-speed"
    output_of("mpicc.openmpi", "-O2", REPOSITORY / "test/mpi/speed.c", "-o", program)
    return program


@dataclass(frozen=True)
class Mpi:
    """test/mpi/speed.c on Debian's Open MPI and UCX, over RDMA or over shared memory."""
    operation: str
    size: int
    over_rdma: bool

    def run(self, cpus: list[int]) -> Figures:
        ranks = " : ".join(f"-n 1 taskset -c {cpu} {shlex.quote(str(mpi_program()))} "
                           f"{self.operation} {self.size}" for cpu in cpus)
        start, transports = ((f"{LAUNCHER} --sysfs --require-traffic --", "rc") if self.over_rdma
                             else ("", "posix,cma"))
        return {LATENCY: float(in_own_network(
            f"UCX_TLS={transports},self {start} mpirun.openmpi --allow-run-as-root --bind-to none "
            "--mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any "
            + ranks).split()[-1])}
