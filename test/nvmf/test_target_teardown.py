"""Ending ten times the connections costs the target at most 12 times the instructions."""

import re
import subprocess

import pytest

pytestmark = [pytest.mark.plain_build, pytest.mark.slow]


# Only lib/nvmf counts. What the library adds depends on its timers, and test/scaling covers it.
def cost_in(dump):
    table = subprocess.run(["callgrind_annotate", "--auto=no", "--threshold=100", dump],
                           stdout=subprocess.PIPE, text=True, check=True).stdout
    counts = re.findall(r"^ *([\d,]+) \(.*?\) +\S*:nvmf::(?!test)", table, re.MULTILINE)
    return sum(int(count.replace(",", "")) for count in counts)


def test_teardown_is_linear(build, tmp_path):
    subprocess.run(["valgrind", "--quiet", "--tool=callgrind", "--instr-atstart=no",
                    "--collect-atstart=no", "--callgrind-out-file=counts",
                    build / "test/nvmf/teardown"], cwd=tmp_path, check=True)
    costs = {re.search(r"Client Request: (.*)", dump.read_text())[1]: cost_in(dump)
             for dump in tmp_path.glob("counts.*")}
    for way in ("leaving", "stopping"):
        assert 5 * costs[f"{way} 40"] < costs[f"{way} 400"] <= 12 * costs[f"{way} 40"]
