"""What the fast path costs, counted by callgrind, against what test/perf/cost has on record.

After a change that is meant to move the counts, run scripts/tools/record_instructions.py.
"""

import importlib
import re
import subprocess

import pytest

FORBIDDEN = re.compile(r"mutex|(?<![bc])lock|alloc|operator new|syscall|clock_gettime|sched_yield")
# A few times a second, qedr looks for dropped doorbells, if nobody has the device's lock.
HOUSEKEEPING = re.compile(r"pthread_mutex_(try|un)lock|clock_gettime")
# On a slow machine, both counts of a row may hold a look at the card's health.
HEALTH_CHECK = 12


@pytest.mark.slow
@pytest.mark.plain_build
@pytest.mark.parametrize("family", ["mlx5", "mlx4", "qedr"])
def test_post_and_poll_cost(repository, monkeypatch, family):
    monkeypatch.syspath_prepend(repository / "scripts")
    instructions = importlib.import_module("benchmarks.instructions")
    costs = instructions.own_costs(family)
    recorded = instructions.recorded_costs(family)
    assert costs.keys() == recorded.keys()
    is_recorded_with = subprocess.check_output(["c++", "-dumpversion"], text=True).strip() == "12"
    leeway = 1.03 if is_recorded_with else 1.2
    assert not {case: round(cost.total) for case, cost in costs.items()
                if not 10 < cost.total <= recorded[case] * leeway + HEALTH_CHECK}
    ran = {name for case, cost in costs.items() if case.style == "native"
           for name in cost.functions}
    assert "rdmadev_poll" in ran
    assert not [name for name in ran if FORBIDDEN.search(name.partition("(")[0])
                and not (family == "qedr" and HOUSEKEEPING.search(name))]
