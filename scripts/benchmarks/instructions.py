"""Instructions to post and poll a message, as callgrind counts them in test/perf/cost."""

import re
import shlex
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from . import BUILD, REPOSITORY, BenchError, output_of
from .results import Figure, Goal, Row, Table

CALLGRIND = ["valgrind", "--quiet", "--tool=callgrind", "--instr-atstart=no",
             "--compress-strings=no", "--callgrind-out-file=counts"]
# No locks, and a doorbell of one store, as ours is.
AT_THEIR_BEST = ["MLX5_SINGLE_THREADED=1", "MLX5_SHUT_UP_BF=1"]
# The guest's HCA for each family's provider.
FAMILIES = {"mlx5": "mlx5-ib:kernel", "mlx4": "mlx4-ib:kernel", "qedr": "qedr:kernel"}
BURSTS = (1, 4, 32)

Calls = dict[str, dict[str, int]]  # the instructions inside each callee of each caller


class Case(NamedTuple):
    shape: str  # of test/perf/cost/scenario.hpp
    burst: int
    style: str  # native, classic or extended


@dataclass(frozen=True)
class Cost:
    post: float
    poll: float
    functions: frozenset[str]  # all that ran for it

    @property
    def total(self) -> float:
        return self.post + self.poll


def calls_in(dump: str) -> Calls:
    calls: Calls = defaultdict(lambda: defaultdict(int))
    caller = callee = ""
    lines = iter(dump.splitlines())
    for line in lines:
        key, _, value = line.partition("=")
        if key == "fn":
            caller = value
        elif key == "cfn":
            callee = value
        elif key == "calls":
            calls[caller][callee] += int(next(lines).split()[1])
    return calls


def reached_from(calls: Calls, roots: list[str]) -> frozenset[str]:
    reached: set[str] = set()
    waiting = list(roots)
    while waiting:
        new = set(calls[waiting.pop()]) - reached
        reached |= new
        waiting += new
    return frozenset(reached)


def costs_in(folder: Path) -> Iterator[tuple[Case, Cost]]:
    """Each case is counted twice, and the lesser count stands."""
    least: dict[Case, Cost] = {}
    for file in sorted(folder.glob("counts.*"), key=lambda file: int(file.suffix[1:])):
        dump = file.read_text()
        name = re.search(r"Client Request: (\S+) (\d+) (\w+) (\d+)", dump)
        calls = calls_in(dump)
        posts, polls = ([caller for caller in calls if part in caller]
                        for part in ("counted_post", "counted_poll"))
        if not name or not polls:
            raise BenchError(f"{file} holds no counted calls")
        post, poll = (sum(sum(calls[caller].values()) for caller in callers) / int(name[4])
                      for callers in (posts, polls))
        case = Case(name[1], int(name[2]), name[3])
        cost = Cost(post, poll, reached_from(calls, posts + polls))
        least[case] = min(cost, least.get(case, cost), key=lambda each: each.total)
    return iter(least.items())


def own_costs(family: str) -> dict[Case, Cost]:
    """The native interface and the drop-in, on the MMIO path."""
    costs: dict[Case, Cost] = {}
    for program in ("cost-rdmadev", "cost-drop-in"):
        with tempfile.TemporaryDirectory() as folder:
            # Otherwise the first health check, whenever it comes, would count binding symbols.
            output_of("env", "LD_BIND_NOW=1", f"RDMADEV_RUN_DEVICE={family}", *CALLGRIND,
                      BUILD / "test/perf" / program, family, folder=Path(folder))
            costs.update(costs_in(Path(folder)))
    return costs


def record_of(family: str) -> Path:
    return REPOSITORY / f"test/perf/cost/{family}.txt"


def record_costs(family: str) -> None:
    lines: dict[str, str] = defaultdict(str)
    for case, cost in own_costs(family).items():
        lines[f"{case.style:9}{case.shape:20}"] += f"{cost.total:6.0f}"
    record_of(family).write_text(
        f"# Instructions for each message, with GCC 12, in bursts of {BURSTS}\n"
        + "".join(f"{name}{counts}\n" for name, counts in lines.items()))


def recorded_costs(family: str) -> dict[Case, int]:
    rows = map(str.split, record_of(family).read_text().splitlines()[1:])
    return {Case(shape, burst, style): int(count)
            for style, shape, *counts in rows for burst, count in zip(BURSTS, counts)}


def conda_forge_libraries() -> Path:
    prefix = BUILD / "conda-forge-rdma-core"
    if not (prefix / "lib/libibverbs.so.1").exists():
        output_of("micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
                  "--override-channels", "--channel", "conda-forge", "rdma-core=65")
    return prefix / "lib"


def cheaper(one: Cost, other: Cost) -> Cost:
    return Cost(min(one.post, other.post), min(one.poll, other.poll), frozenset())


def provider_costs(family: str) -> dict[Case, Cost]:
    """The cheaper of Debian's provider and conda-forge's, on Linux's driver in a guest. The style
    "native" has the cheapest way to post with the cheapest way to poll."""
    # Linux offers XRC on a FastLinQ, but the emulated one has none.
    count = shlex.join([*AT_THEIR_BEST, *CALLGRIND, str(BUILD / "test/perf/cost-libibverbs"),
                        *(["xrc"] if family == "qedr" else [])])
    libraries = {"debian": "", "conda-forge": str(conda_forge_libraries())}
    script = " && ".join(
        f"mkdir {name} && env -C {name} LD_LIBRARY_PATH={shlex.quote(path)} {count}"
        for name, path in libraries.items())
    best: dict[Case, Cost] = {}
    with tempfile.TemporaryDirectory() as folder:
        output_of(REPOSITORY / "scripts/guest", f"--hca={FAMILIES[family]}", "--share", folder,
                  "--timeout=1800", "--", "sh", "-c", script, folder=Path(folder), seconds=1900)
        for name in libraries:
            for case, cost in costs_in(Path(folder, name)):
                for key in (case, case._replace(style="native")):
                    best[key] = cheaper(cost, best.get(key, cost))
    return best


def goal_of(family: str, case: Case) -> Goal:
    if family != "mlx5":
        return Goal(1 / 2 if case.style == "native" and case.burst == 32 else 1, at_most=True)
    return Goal(2 / 3 if case.style != "native" else 1 / 3 if case.burst == 32 else 1 / 2,
                at_most=True)


def headline(table: Table) -> str:
    """For the README: the range over all of mlx5's rows, for each interface."""
    def span_of(style: str) -> str:
        ratios = sorted(row.ratio for row in table.rows if row.work.startswith(f"mlx5 {style}:"))
        return f"{ratios[0]:.0%} to {ratios[-1]:.0%} (median {statistics.median(ratios):.0%})"

    return ("- On mlx5, over [every shape of request](docs/performance.md#the-driver), posting and "
            f"polling take\n  {span_of('native')} of libmlx5's instructions natively. Under "
            f"`rdmadev-run` they take\n  {span_of('classic')} with the classic calls, and "
            f"{span_of('extended')} with the extended ones.\n")


def write_headline(table: Table) -> None:
    page = REPOSITORY / "README.md"
    place = re.compile(r"^- On mlx5, over \[every shape.*\n(  .*\n)*", re.M)
    text, count = place.subn(lambda _: headline(table), page.read_text())
    if count != 1:
        raise BenchError(f"{page} has no line on instructions to replace")
    page.write_text(text)


def compare() -> Table:
    table = Table("instructions", "Instructions to post and poll a message")
    for family in FAMILIES:
        theirs = provider_costs(family)
        for case, ours in own_costs(family).items():
            # A provider that has no extended calls is compared by its classic ones.
            if peer := theirs.get(case, theirs.get(case._replace(style="classic"))):
                table.rows.append(Row(
                    f"{family} {case.style}: {case.shape}, bursts of {case.burst}", "each",
                    Figure.of("rdmadev", [ours.total]), Figure.of(f"lib{family}", [peer.total]),
                    goal_of(family, case)))
    return table
