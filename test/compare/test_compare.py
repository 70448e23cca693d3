"""For the same verbs, this driver gives the card the commands and WQEs that Linux does."""

import re
import tomllib
from pathlib import Path

import pytest

from device_log import Reader, differences

KNOWN = tomllib.loads((Path(__file__).parent / "differences.toml").read_text())["difference"]
LINKS = {"mlx5": ",ip=192.0.2.1/24", "mlx5-ib": ""}
# With the whole of UMR, Linux registers memory through a cache of keys that it made earlier.
UMR = "umr=same-page-size"


def run_both(guest, build, kind):
    programs = build / "test/compare"
    result = guest.run_steps(
        {"ours": f"echo $HCA0_MAC; '{programs}/scenario-rdmadev' --dev $HCA0{LINKS[kind]}",
         "linux": f"echo $HCA1_MAC; '{programs}/scenario-linux' --dev $HCA1_IBDEV"},
        f"{kind}:vfio,log=ours.log,{UMR}", f"{kind}:kernel,log=linux.log,{UMR}")
    return [Reader(output := result[driver].output(), mac=output.split()[0])
            .read((result.folder / f"{driver}.log").read_text()) for driver in ("linux", "ours")]


@pytest.fixture(scope="module")
def logs(guest, build):
    return {kind: run_both(guest, build, kind) for kind in LINKS}


def explains(known, difference):
    step, _, field, linux, ours = difference
    parts = {"step": step, "field": field, "linux": linux, "ours": ours}
    return all(re.fullmatch(known.get(name, ".*"), text) for name, text in parts.items())


def unexplained(linux, ours):
    return sorted(difference for difference in differences(linux, ours)
                  if not any(explains(known, difference) for known in KNOWN))


@pytest.mark.parametrize("kind", LINKS)
def test_every_difference_has_its_reason(logs, kind):
    assert unexplained(*logs[kind]) == []


def test_every_reason_is_still_needed(logs):
    found = [difference for pair in logs.values() for difference in differences(*pair)]
    assert [known["field"] for known in KNOWN
            if not any(explains(known, difference) for difference in found)] == []


def test_the_scenario_reaches_every_kind_of_request(logs):
    issued = {record for _, ours in logs.values() for _, record, _ in ours}
    assert issued >= {
        "create_mkey", "create_cq", "modify_cq", "create_qp", "rst2init_qp", "init2rtr_qp",
        "rtr2rts_qp", "rts2rts_qp", "create_rmp", "create_xrc_srq", "create_xrq", "wqe receive",
        "wqe send", "wqe send_imm", "wqe send_inval", "wqe rdma_write", "wqe rdma_write_imm",
        "wqe rdma_read", "wqe atomic_cs", "wqe atomic_fa", "wqe umr", "wqe tag_matching"}


def test_a_changed_field_and_a_missing_request_are_noticed(logs):
    linux, ours = logs["mlx5"]
    changed = dict(ours)
    key = ("rc-connect", "rtr2rts_qp", 1)
    changed[key] = ours[key] | {"qpc.retry_count": "0x6"}
    del changed["rc-read", "wqe rdma_read", 1]
    assert set(unexplained(linux, changed)) - set(unexplained(linux, ours)) == {
        ("rc-connect", "rtr2rts_qp", "qpc.retry_count", "0x7", "0x6"),
        ("rc-read", "wqe rdma_read", "issued", "yes", "no")}
