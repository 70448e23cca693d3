"""What the fast path costs, counted by callgrind. Run with -s to see the figures."""

import importlib
import re
import subprocess

import pytest

FORBIDDEN = re.compile(r"mutex|(?<![bc])lock|alloc|operator new|syscall|clock_gettime|sched_yield")
# A few times a second, qedr looks for dropped doorbells, if nobody has the device's lock.
HOUSEKEEPING = re.compile(r"pthread_mutex_(try|un)lock|clock_gettime")
# With GCC 12: within the goals of docs/performance.md, and close enough to show a regression.
LIMITS = {"mlx5": {("write", 32): 65, ("write", 1): 165, ("send", 32): 135, ("send", 1): 290},
          "mlx4": {("write", 32): 80, ("write", 1): 165, ("send", 32): 165, ("send", 1): 283},
          "qedr": {("write", 32): 145, ("write", 1): 190, ("send", 32): 225, ("send", 1): 300}}


@pytest.mark.plain_build
@pytest.mark.parametrize("family", LIMITS)
def test_post_and_poll_cost(repository, monkeypatch, family):
    monkeypatch.syspath_prepend(repository / "scripts")
    costs = importlib.import_module("benchmarks.instructions").own_costs(family)
    is_tuned_for = subprocess.check_output(["c++", "-dumpversion"], text=True).strip() == "12"
    leeway = 1 if is_tuned_for else 1.1
    for case, limit in LIMITS[family].items():
        cost = costs[case]
        print(f"{family} {case}: {cost.post:.1f} to post and {cost.poll:.1f} to poll")
        assert 10 < cost.post and 5 < cost.poll and cost.total <= limit * leeway
        assert "rdmadev_poll" in cost.functions
        assert not [name for name in cost.functions if FORBIDDEN.search(name.partition("(")[0])
                    and not (family == "qedr" and HOUSEKEEPING.search(name))]
