"""Ten times the objects costs at most 12 times the instructions. Run with -s to see the figures."""

import os
import re
import subprocess

import pytest

pytestmark = [pytest.mark.plain_build, pytest.mark.slow]

MOST_SRQS = {"qedr": 8192}
# Otherwise malloc puts off merging small free blocks, and one phase pays for those of the others.
NO_FAST_BINS = {"GLIBC_TUNABLES": "glibc.malloc.mxfast=0"}


@pytest.mark.parametrize("few", [100, pytest.param(1000, marks=pytest.mark.long)])
@pytest.mark.parametrize("family", ["mlx5", "mlx4", "qedr"])
def test_the_cost_is_linear(build, tmp_path, family, few):
    few = min(few, MOST_SRQS.get(family, 10 * few) // 10)
    many = 10 * few
    subprocess.run(["valgrind", "--quiet", "--tool=callgrind", "--instr-atstart=no",
                    "--callgrind-out-file=counts", build / "test/scaling/scaling",
                    f"emu_{family}", str(few), str(many)], cwd=tmp_path, check=True,
                   timeout=1800, env=os.environ | NO_FAST_BINS)
    costs = {few: {}, many: {}}
    for dump in tmp_path.glob("counts.*"):
        text = dump.read_text()
        count, phase = re.search(r"Client Request: (\d+): (.*)", text).groups()
        costs[int(count)][phase] = int(re.search(r"^totals: (\d+)", text, re.MULTILINE)[1])

    assert len(costs[few]) >= 15
    ratios = {phase: costs[many][phase] / cost for phase, cost in sorted(costs[few].items())}
    for phase, ratio in ratios.items():
        print(f"{family}: {phase}: {costs[many][phase] // many} each, {ratio:.2f} times")
    assert not {phase: ratio for phase, ratio in ratios.items() if ratio > 12}
