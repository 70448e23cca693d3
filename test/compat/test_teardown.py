"""Ten times the objects costs the drop-in libraries at most 12 times the instructions."""

import re
import subprocess

import pytest

pytestmark = [pytest.mark.plain_build, pytest.mark.slow]

FEW, MANY = 30, 300
KINDS = ["cqs_with_events", "qps_with_events", "ids_with_events", "contexts", "one_full_context",
         "xrc_domains", "unread_requests", "accepted_requests", "unread_replies", "cm_channels"]
# The drop-in's own code, and the connection manager's.
DROP_IN = re.compile(r"(?<!_test)compat::|rdmadev::cm::|rdmadev_cm_|^ibv_|^rdma_")
# Left out, as is the device: either thread may be the one that handles a message that has arrived.
HANDLING_ARRIVALS = "compat::cm::step_now*"


def own_instructions(dump):
    total, function = 0, ""
    lines = iter(dump.splitlines())
    for line in lines:
        if line.startswith("fn="):
            function = line[3:]
        elif line.startswith("calls="):
            next(lines)  # the callee's cost
        elif re.match(r"[\d+*-]\S* \d+$", line) and DROP_IN.search(function):
            total += int(line.split()[1])
    return total


@pytest.fixture(scope="module")
def costs(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teardown")
    subprocess.run(
        [build / "apps/run/rdmadev-run", "--dev", "emu_mlx5,cable=none,ip=192.0.2.1/24", "--",
         "valgrind", "--quiet", "--tool=callgrind", "--collect-atstart=no", "--fair-sched=yes",
         "--compress-strings=no", "--callgrind-out-file=counts",
         f"--toggle-collect={HANDLING_ARRIVALS}",
         build / "test/compat/teardown", str(FEW), str(MANY)],
        cwd=folder, check=True, timeout=900)
    dumps = [path.read_text() for path in folder.glob("counts.*")]
    return {re.search(r"Client Request: (.*)", dump)[1]: own_instructions(dump) for dump in dumps}


@pytest.mark.parametrize("kind", KINDS)
def test_teardown_is_linear(costs, kind):
    few, many = costs[f"{kind} {FEW}"], costs[f"{kind} {MANY}"]
    print(f"{kind}: {few} and {many} instructions")
    assert 5 * few < many <= 12 * few
