"""Instructions to post and poll a message, as callgrind counts them in test/perf/cost."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import BUILD, REPOSITORY, BenchError, output_of
from .results import Figure, Goal, Row, Table

CALLGRIND = ["valgrind", "--quiet", "--tool=callgrind", "--instr-atstart=no",
             "--compress-strings=no", "--callgrind-out-file=counts"]
# No locks, and a doorbell of one store, as ours is.
AT_THEIR_BEST = ["MLX5_SINGLE_THREADED=1", "MLX5_SHUT_UP_BF=1"]
# The guest's HCA for each family's provider.
FAMILIES = {"mlx5": "mlx5-ib:kernel", "mlx4": "mlx4-ib:kernel", "qedr": "qedr:kernel"}

Case = tuple[str, int]  # the work, and the length of a burst
Calls = dict[str, dict[str, int]]  # the instructions inside each callee of each caller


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
    for file in sorted(folder.glob("counts.*")):
        dump = file.read_text()
        name = re.search(r"Client Request: (\w+) (\d+) \w+ (\d+)", dump)
        calls = calls_in(dump)
        posts, polls = ([caller for caller in calls if part in caller]
                        for part in ("counted_post", "counted_poll"))
        if not name or not posts or not polls:
            raise BenchError(f"{file} holds no counted calls")
        post, poll = (sum(sum(calls[caller].values()) for caller in callers) / int(name[3])
                      for callers in (posts, polls))
        yield (name[1], int(name[2])), Cost(post, poll, reached_from(calls, posts + polls))


def best_costs(*command: object, folder: Path) -> dict[Case, Cost]:
    """The cheapest style of posting, with the cheapest of polling."""
    output_of(*command, folder=folder)
    best: dict[Case, Cost] = {}
    for case, cost in costs_in(folder):
        other = best.get(case, cost)
        best[case] = Cost(min(cost.post, other.post), min(cost.poll, other.poll),
                          cost.functions | other.functions)
    return best


def own_costs(family: str) -> dict[Case, Cost]:
    with tempfile.TemporaryDirectory() as folder:
        # Otherwise the first health check, whenever it comes, would count the binding of symbols.
        return best_costs("env", "LD_BIND_NOW=1", *CALLGRIND, BUILD / "test/perf/cost-rdmadev",
                          family, folder=Path(folder))


def provider_costs(family: str) -> dict[Case, Cost]:
    """Debian's provider and Linux's driver, on the emulated card in a guest."""
    with tempfile.TemporaryDirectory() as folder:
        return best_costs(REPOSITORY / "scripts/guest", f"--hca={FAMILIES[family]}", "--share",
                          folder, "--", "env", *AT_THEIR_BEST, *CALLGRIND,
                          BUILD / "test/perf/cost-libibverbs", folder=Path(folder))


def compare() -> Table:
    table = Table("instructions", "Instructions to post and poll a signalled 64-byte message")
    for family in FAMILIES:
        theirs = provider_costs(family)
        for case, ours in own_costs(family).items():
            work, burst = case
            table.rows.append(Row(
                f"{family} {'WRITE' if work == 'write' else 'SEND and its SRQ receive'}, "
                f"{'one at a time' if burst == 1 else f'bursts of {burst}'}", "each",
                Figure.of("rdmadev", [ours.total]), Figure.of(f"lib{family}", [theirs[case].total]),
                Goal(1 / 3 if (family, *case) == ("mlx5", "write", 32) else 1 / 2, at_most=True)))
    return table
