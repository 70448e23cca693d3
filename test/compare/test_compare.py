"""For the same verbs, this driver gives the card the commands and WQEs that Linux does."""

import subprocess

import pytest

from device_log import Reader
from reasons import needless, unexplained
from setup_log import EXPECTED, read_setup

# With the whole of UMR, Linux registers memory through a cache of keys that it made earlier.
KEYS = {"mlx5": "umr=same-page-size", "mlx4": "model=pro"}
REQUESTS = {
    "mlx5": {"create_mkey", "create_cq", "create_qp", "create_rmp", "create_xrc_srq", "create_xrq",
             "wqe umr", "wqe tag_matching"},
    "mlx4": {"sw2hw_mpt", "sw2hw_cq", "sw2hw_srq", "arm_srq", "wqe bind_mw", "wqe local_inval"},
}


def boot_both(guest, build, family, link, more_keys="", part="Whole"):
    kind, address = family + link, "" if link else ",ip=192.0.2.1/24"
    keys = KEYS[family] + more_keys
    scenario = f"'{build}/test/compare/scenario-'{{}} --gtest_filter=*.{part}".format
    return guest.run_steps(
        {"ours": f"echo $HCA0_MAC; {scenario('rdmadev')} --dev $HCA0{address}",
         "linux": f"echo $HCA1_MAC; {scenario('linux')} --dev $HCA1_IBDEV"},
        f"{kind}:vfio,log=ours.log,{keys}", f"{kind}:kernel,log=linux.log,{keys}")


def read_both(result):
    return [Reader(output := result[driver].output(), mac=output.split()[0])
            .read((result.folder / f"{driver}.log").read_text()) for driver in ("linux", "ours")]


@pytest.fixture(scope="module", params=["mlx5", pytest.param("mlx4", marks=pytest.mark.long)])
def family(request):
    return request.param


@pytest.fixture(scope="module")
def boots(guest, build, family):
    return {"ethernet": boot_both(guest, build, family, ""),
            "infiniband": boot_both(guest, build, family, "-ib")}


@pytest.fixture(scope="module")
def logs(boots):
    return {link: read_both(boot) for link, boot in boots.items()}


@pytest.mark.parametrize("link", ["ethernet", "infiniband"])
def test_every_difference_has_its_reason(family, logs, link):
    assert unexplained(family, *logs[link]) == []


def test_every_reason_is_still_needed(family, logs):
    assert needless(family, logs.values()) == []


def test_the_scenario_reaches_every_kind_of_request(family, logs):
    issued = {record for _, ours in logs.values() for _, record, _ in ours}
    assert issued >= REQUESTS[family] | {
        "modify_cq", "rst2init_qp", "init2rtr_qp", "rtr2rts_qp", "rts2rts_qp", "wqe receive",
        "wqe send", "wqe send_imm", "wqe send_inval", "wqe rdma_write", "wqe rdma_write_imm",
        "wqe rdma_read", "wqe atomic_cs", "wqe atomic_fa"}


def test_a_changed_field_and_a_missing_request_are_noticed(family, logs):
    linux, ours = logs["ethernet"]
    changed = dict(ours)
    key = ("rc-connect", "rtr2rts_qp", 1)
    field = next(name for name in ours[key] if name.endswith(".retry_count"))
    changed[key] = ours[key] | {field: "0x6"}
    del changed["rc-read", "wqe rdma_read", 1]
    assert set(unexplained(family, linux, changed)) - set(unexplained(family, linux, ours)) == {
        ("rc-connect", "rtr2rts_qp", field, "0x7", "0x6"),
        ("rc-read", "wqe rdma_read", "issued", "yes", "no")}


def test_so_has_every_difference_under_issi_0(guest, build):
    linux, ours = read_both(boot_both(guest, build, "mlx5", "-ib", ",issi=0", "SharedQueues"))
    assert ("srq-create", "create_srq", 1) in ours
    assert unexplained("mlx5", linux, ours) == []


def our_setup(build, folder, link):
    """With QP0, QP1 and the IP host started, and with the addresses of Linux's port."""
    port = "link=ib" if link == "infiniband" else "ip=192.0.2.2/24,mtu=1500"
    subprocess.run([build / "test/compare/scenario-rdmadev", "--gtest_filter=*.Connected", "--dev",
                    f"emu_mlx5,{port},mac=02:00:00:00:00:02,log={folder}/{link}"], check=True)
    return read_setup((folder / link).read_text())


@pytest.mark.parametrize("family", ["mlx5"], indirect=True)
def test_so_has_every_difference_in_setting_up_the_port(boots, build, tmp_path):
    pairs = {link: (read_setup((boot.folder / "linux.log").read_text()),
                    our_setup(build, tmp_path, link)) for link, boot in boots.items()}
    for link, (linux, ours) in pairs.items():
        assert {step for step, _, _ in ours} == {step for step, _, _ in linux} == EXPECTED[link]
        assert unexplained("mlx5-setup", linux, ours) == []
    assert needless("mlx5-setup", pairs.values()) == []
