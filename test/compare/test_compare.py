"""For the same verbs, this driver gives the card the commands and WQEs that Linux does."""

import re
import subprocess
from collections import Counter

import pytest

from device_log import Reader
from reasons import needless, unexplained
from setup_log import EXPECTED, read_setup

# With the whole of UMR, Linux registers memory through a cache of keys that it made earlier.
KEYS = {"mlx5": "umr=same-page-size", "mlx4": "model=pro"}
BLUEFLAME_BAR = {"mlx5": 0, "mlx4": 2}
COLUMNS = ["commands", "mmio_writes", "mmio_write_bytes", "dma_reads", "dma_read_bytes",
           "dma_writes", "dma_write_bytes"]
REQUESTS = {
    "mlx5": {"create_mkey", "create_cq", "create_qp", "create_rmp", "create_xrc_srq", "create_xrq",
             "wqe umr", "wqe tag_matching"},
    "mlx4": {"sw2hw_mpt", "sw2hw_cq", "sw2hw_srq", "arm_srq", "wqe bind_mw", "wqe local_inval"},
}


def boot_both(guest, build, kind, keys, part, more_steps=None):
    """Runs a part of the scenario with each driver, on a card of its own."""
    # libmlx5 has short messages put into the CQE by default.
    our_keys = ",scatter_to_cqe=1" + ("" if kind.endswith("-ib") else ",ip=192.0.2.1/24")
    scenario = f"'{build}/test/compare/scenario-'{{}} --gtest_filter=*.{part}".format
    return guest.run_steps(
        {**(more_steps or {}),
         "ours": f"echo $HCA0_MAC; {scenario('rdmadev')} --dev $HCA0{our_keys}",
         "linux": f"echo $HCA1_MAC; {scenario('linux')} --dev $HCA1_IBDEV"},
        f"{kind}:vfio,log=ours.log{keys}", f"{kind}:kernel,log=linux.log{keys}")


def of_both(result, read):
    """What a method of Reader makes of Linux's log, and of ours."""
    return [read(Reader(output := result[driver].output(), mac=output.split()[0]),
                 (result.folder / f"{driver}.log").read_text()) for driver in ("linux", "ours")]


def boot_on_link(guest, build, family, link, more_keys="", part="Whole"):
    return boot_both(guest, build, family + link, f",{KEYS[family]}{more_keys}", part)


@pytest.fixture(scope="module", params=["mlx5", pytest.param("mlx4", marks=pytest.mark.long)])
def family(request):
    return request.param


@pytest.fixture(scope="module")
def boots(guest, build, family):
    return {"ethernet": boot_on_link(guest, build, family, ""),
            "infiniband": boot_on_link(guest, build, family, "-ib")}


@pytest.fixture(scope="module")
def logs(boots):
    return {link: of_both(boot, Reader.read) for link, boot in boots.items()}


@pytest.fixture(scope="module")
def at_defaults(guest, build, family):
    """The bus's part of the scenario, on a card with all its capabilities."""
    combined = f"/sys/bus/pci/devices/$HCA0/resource{BLUEFLAME_BAR[family]}_wc"
    return boot_both(guest, build, f"{family}-ib", "", "BusTransactions", {
        # An emulated CPU takes seconds to load DPDK's network drivers.
        "prepare": """mount -t tmpfs none /usr/lib/x86_64-linux-gnu/dpdk/pmds-*
            mountpoint -q /sys/kernel/debug || mount -t debugfs none /sys/kernel/debug
            cat /sys/bus/pci/devices/$HCA0/resource""",
        "info": "rdmadev-info --dev $HCA0",
        "no access": f"""chmod 0 {combined}
            setpriv --bounding-set -dac_override,-dac_read_search rdmadev-info --dev $HCA0
            chmod 600 {combined}""",
        "no mapping": f"""mount --bind /dev/null {combined}
            rdmadev-info --dev $HCA0
            umount {combined}"""})


@pytest.fixture(scope="module")
def warm_logs(at_defaults):
    """The UMRs of the last registration. Linux makes keys in the background, at any time."""
    return [{key: fields for key, fields in log.items()
             if key[0] in ("register", "deregister") and key[1:] == ("wqe umr", 7)}
            for log in of_both(at_defaults, Reader.read)]


@pytest.mark.parametrize("link", ["ethernet", "infiniband"])
def test_every_difference_has_its_reason(family, logs, link):
    assert unexplained(family, *logs[link]) == []


def test_every_reason_is_still_needed(family, logs, warm_logs):
    assert needless(family, [*logs.values(), warm_logs]) == []


def test_so_has_every_difference_in_a_warm_registration(family, warm_logs):
    assert [len(log) for log in warm_logs] == {"mlx5": [2, 2], "mlx4": [0, 0]}[family]
    assert unexplained(family, *warm_logs) == []


def documented_counts(repository, family):
    """Our side of the family's table in docs/bus.md"""
    table = (repository / "docs/bus.md").read_text().split(f"### {family}\n")[1].split("\n#")[0]
    return {row: {name: int(re.match(r" *(\d+)", cell)[1])
                  for name, cell in zip(COLUMNS, cells.split("|"), strict=True)}
            for row, cells in re.findall(r"^\| `(\S+)` \|(.*)\|$", table, re.M)}


def cost(counts):
    """BlueFlame moves a WQE's bytes from a DMA read to an MMIO write, so bytes count together."""
    total = Counter()
    for name, count in counts.items():
        total["bytes" if name.endswith("_bytes") else name] += count
    return total


def test_bus_transactions_are_as_documented_and_never_more_than_linuxs(
        repository, family, at_defaults):
    linux, ours = of_both(at_defaults, Reader.count)
    rows = list(ours)[list(ours).index("send-16-inline"):]
    for row in rows:  # for docs/bus.md
        print(f"| `{row}` |", *(f"{ours[row][name]} ({linux[row][name]}) |"
                                if ours[row][name] != linux[row][name] else f"{ours[row][name]} |"
                                for name in COLUMNS))
    assert {row: excess for row in rows if (excess := cost(ours[row]) - cost(linux[row]))} == {}
    assert documented_counts(repository, family) == {
        row: {name: ours[row][name] for name in COLUMNS} for row in rows}


def test_the_kernel_maps_the_blueflame_pages_write_combined(family, at_defaults):
    bar = at_defaults["prepare"].output().splitlines()[BLUEFLAME_BAR[family]]
    start, last = (int(word, 16) for word in bar.split()[:2])
    ranges = re.findall(r"\[mem (\w+)-(\w+)\] (\S+)", at_defaults["ours"].output())
    (uncached_end, uncached), (combined_end, combined) = (
        (int(end, 16), kind) for first, end, kind in ranges if start <= int(first, 16) <= last)
    assert (uncached, combined) == ("uncached-minus", "write-combining")
    assert uncached_end < combined_end == last + 1


@pytest.mark.parametrize("step, report", [
    ("info", "up to 256 bytes; write-combining was proved"),
    ("no access", r"no: cannot open /sys/\S+_wc: Permission denied"),
    ("no mapping", r"no: cannot map /sys/\S+_wc: No such device")])
def test_info_says_whether_blueflame_is_in_use_and_why(at_defaults, step, report):
    assert re.search(rf"blueflame:\s+{report}", at_defaults[step].output())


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
    boot = boot_on_link(guest, build, "mlx5", "-ib", ",issi=0", "SharedQueues")
    linux, ours = of_both(boot, Reader.read)
    assert ("srq-create", "create_srq", 1) in ours
    assert unexplained("mlx5", linux, ours) == []


def our_setup(build, folder, family, link):
    """With QP0, QP1 and the IP host started, and with the addresses of Linux's port."""
    port = "link=ib" if link == "infiniband" else "ip=192.0.2.2/24,mtu=1500"
    subprocess.run([build / "test/compare/scenario-rdmadev", "--gtest_filter=*.Connected", "--dev",
                    f"emu_{family},{port},mac=02:00:00:00:00:02,log={folder}/{link}"], check=True)
    return read_setup(family, (folder / link).read_text())


def test_so_has_every_difference_in_setting_up_the_port(family, boots, build, tmp_path):
    pairs = {link: (read_setup(family, (boot.folder / "linux.log").read_text()),
                    our_setup(build, tmp_path, family, link)) for link, boot in boots.items()}
    for link, (linux, ours) in pairs.items():
        parts = [{part for part, _, _ in setup} for setup in (linux, ours)]
        assert parts == [EXPECTED[family][link]] * 2
        assert unexplained(f"{family}-setup", linux, ours) == []
    assert needless(f"{family}-setup", pairs.values()) == []
