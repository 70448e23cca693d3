"""With the same firmware file and verbs, this driver writes Linux's registers and ramrods."""

import pytest

from qedr_log import Log
from reasons import needless, unexplained

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def logs(guest, build):
    scenario = f"'{build}/test/compare/scenario-'{{}} --gtest_filter=*.Connected".format
    result = guest.run_steps(
        {"ours": f"{scenario('rdmadev')} --dev $HCA0,ip=192.0.2.1/24",
         "linux": f"{scenario('linux')} --dev $HCA1_IBDEV; modprobe -r qedr qede"},
        "qedr:vfio,log=ours.log", "qedr:kernel,log=linux.log")
    return [Log((result.folder / f"{driver}.log").read_text(), result[driver].output())
            for driver in ("linux", "ours")]


def test_every_difference_has_its_reason(logs):
    assert unexplained("qedr", *(log.records for log in logs)) == []


def test_every_reason_is_still_needed(logs):
    assert needless("qedr", [[log.records for log in logs]]) == []


def test_what_loads_the_firmware_is_written_in_the_same_order(logs):
    linux, ours = (log.records["load", "registers", 1] for log in logs)
    alike = {name for name, history in ours.items() if linux.get(name) == history}
    assert len(alike) > 500_000
    orders = [log.order_of(alike) for log in logs]
    assert next((pair for pair in zip(*orders) if pair[0] != pair[1]), None) is None


def test_a_changed_register_and_a_missing_ramrod_are_noticed(logs):
    linux, ours = (log.records for log in logs)
    changed = dict(ours)
    changed["load", "registers", 1] = ours["load", "registers", 1] | {"0x100508": "=0"}
    del changed["srq-limit", "ramrod modify_srq", 1]
    assert set(unexplained("qedr", linux, changed)) - set(unexplained("qedr", linux, ours)) == {
        ("load", "registers", "0x100508", "=1", "=0"),
        ("srq-limit", "ramrod modify_srq", "issued", "yes", "no")}
